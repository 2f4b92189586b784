"""Who is tested, and who is left alone."""

import json

import pytest

from gate.config.cluster import parse
from gate.model.cluster import NodeState, Reservation
from gate.model.errors import GateError
from gate.model.sweep import SweepSettings
from gate.store.fleet import holds, open_database
from gate.store.fleet.drains import note_drains
from gate.store.fleet.nodes import Status
from gate.store.fleet.outcomes import Failures
from gate.sweep import plan

NOW, DAY = 1_800_000_000.0, 86400
PROFILE = '[profiles.p]\nnodes = "n[1-8]"\nports = [{ address = "14:00.0", rail = "0" }]\n'
REASON = "gate:pcie.acs mlx5_0 at=0000:14:00.0 by=prolog id={} v=1"
FAILING = {
    "check": "pcie.acs",
    "severity": "fail",
    "device": "x",
    "name": "x",
    "observed": "",
    "expected": "",
}


class Fleet:
    def __init__(self, database):
        self.database, self.reservations, self.tables = database, [], ""
        self.states = {f"n{n}": NodeState(f"n{n}", "idle") for n in range(1, 10)}

    def set(self, node, state, reason=None, since=NOW - 600):
        base, *flags = state.split("+")
        self.states[node] = NodeState(node, base, tuple(flags), reason, since=since)
        note_drains(self.database, self.states, since)

    def drain(self, node, id="a", since=NOW - 600):
        self.set(node, "idle+drain", REASON.format(id), since)

    def outcome(self, node, result, when, sweep=1):
        self.database.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?, NULL)", (node, sweep, when, result))

    def doubt(self, node, when):
        row = (node, when, "id", "epilog", "1", "warn", "none", 1, "{}")
        self.database.execute(f"INSERT INTO records VALUES ({','.join('?' * 9)})", row)

    def fetched(self, node, findings, when=NOW):
        status = json.dumps({"check": {"findings": findings}, "boot": "b"})
        self.database.execute(
            "REPLACE INTO nodes VALUES (?, ?, ?, NULL, NULL, ?)", (node, when, when, status)
        )

    def plan(self, kind="patrol", named=(), now=NOW):
        config = parse(PROFILE + self.tables, "gate.toml")
        self.planned = plan.make_plan(self.database, config, self.states, self.reservations, kind, named, now)
        return self.planned.profiles["p"]

    def drained(self, *argv, **how):
        return [target.state.name for target in self.plan(*argv, **how).drained]


@pytest.fixture
def fleet(tmp_path):
    with open_database(str(tmp_path / "fleet.db"), write=True) as database:
        yield Fleet(database)


@pytest.mark.parametrize(
    "state",
    [
        *("allocated", "mixed", "idle+completing", "idle+planned", "idle+reserved", "idle+powered_down"),
        *("idle+cloud+powering_up", "idle+not_responding", "down", "idle+reboot_requested", "idle+novel"),
    ],
)
def test_a_node_that_is_not_plainly_idle_is_left_alone(fleet, state):
    fleet.set("n1", state)
    fleet.doubt("n1", NOW)
    share = fleet.plan()
    assert (share.first, sorted(share.idle)) == ([], [f"n{n}" for n in range(2, 9)])


def test_a_node_that_a_power_cycle_has_left_down_is_told_its_way_back(fleet):
    fleet.set("n1", "down+drain", REASON.format("a"))
    assert fleet.drained() == fleet.drained("nodes", ["n1"]) == []
    ((node, result, why, _),) = fleet.planned.skipped
    assert (node, result) == ("n1", "untested") and "ReturnToService=2" in why


@pytest.mark.parametrize("state", ["mixed+drain", "idle+completing+drain", "idle+drain+reboot_requested"])
def test_a_drained_node_waits_for_its_jobs_and_is_never_revived(fleet, state):
    fleet.set("n1", state, REASON.format("a"))
    assert fleet.drained() == fleet.drained("nodes", ["n1"]) == []
    assert [each.node for each in fleet.planned.waiting] == ["n1"]


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ("idle+drain+powered_down", "SuspendExcStates"),
        ("idle+drain+invalid_reg", "restart slurmd"),
        ("idle+drain+reserved", "it is in reservation theirs"),
    ],
)
def test_what_only_the_site_can_lift_is_named(fleet, state, words):
    fleet.set("n1", state, REASON.format("a"))
    fleet.reservations = [Reservation("theirs", "n1", NOW)]
    assert fleet.drained() == fleet.drained("nodes", ["n1"]) == []
    ((node, result, why, _),) = fleet.planned.skipped
    assert (node, result, words in why, fleet.planned.obstacles) == ("n1", "untested", True, {"n1"})


def test_rows_from_a_clock_that_was_a_year_ahead_hold_nothing_back(fleet):
    ahead = NOW + 365 * DAY
    fleet.drain("n1")
    fleet.outcome("n1", "failed", ahead)
    fleet.fetched("n1", [FAILING], ahead)
    for sweep in (2, 3):
        fleet.outcome("n1", "resumed", ahead, sweep)
    fleet.outcome("n2", "passed", ahead)
    fleet.doubt("n2", NOW - 60)
    fleet.doubt("n3", ahead)
    assert (fleet.drained("drained"), fleet.plan("drained").first) == (["n1"], ["n2"])


@pytest.mark.parametrize(("before", "tested"), [(REASON.format("a"), ["n1"]), ("fan 3", [])])
def test_a_replaced_reason_goes_by_the_last_that_was_seen(fleet, before, tested):
    fleet.set("n1", "idle+drain", before)
    fleet.fetched("n1", [])
    fleet.set("n1", "idle+drain", "reboot issued")
    assert fleet.drained("drained") == tested
    fleet.set("n1", "idle")
    fleet.set("n1", "idle+drain", "reboot issued")
    assert fleet.drained("drained") == []


def test_a_node_whose_errors_the_cap_put_off_is_a_suspect(fleet):
    for node, origin in (("n1", "event"), ("n2", "path")):
        row = (node, NOW - 60, "id", "epilog", "1", "fail", "capped", 0, "{}")
        fleet.database.execute(f"INSERT INTO records VALUES ({','.join('?' * 9)})", row)
        status = {"faults": [{"origin": origin, "acted": False, "since": NOW - 60}]}
        fleet.database.execute("INSERT INTO nodes (node, status) VALUES (?, ?)", (node, json.dumps(status)))
    assert fleet.plan("drained").first == ["n1"]


def test_a_reservation_that_starts_during_the_test_counts_and_a_marker_does_not(fleet):
    fleet.drain("n1")
    fleet.drain("n2")
    fleet.reservations = [
        Reservation("soon", "n[1,3]", NOW + 60),
        Reservation("gate-pause-1", "n[1-8]", NOW * 2),
    ]
    assert (fleet.drained(), "n3" in fleet.plan().idle) == (["n2"], False)


def test_a_persons_node_is_tested_only_by_name(fleet):
    fleet.set("n1", "idle+drain", REASON.format("a") + " (leave it to me)")
    fleet.drain("n2")
    assert fleet.drained() == ["n2"]
    assert [(each.state.name, each.reason) for each in fleet.plan("nodes", ["n1"]).drained] == [("n1", None)]


def test_the_least_recently_tested_come_first(fleet):
    for sweep, node in enumerate(["n5", "n1", "n8", "n2", "n7", "n3", "n6"], 1):
        fleet.outcome(node, "passed", NOW - DAY + sweep, sweep)
    fleet.outcome("n5", "untested", NOW, 9)
    assert fleet.plan().idle == ["n4", "n5", "n1", "n8", "n2", "n7", "n3", "n6"]


def test_partners_rotate_from_night_to_night(fleet):
    pairs = set()
    for night in range(7):
        idle = fleet.plan().idle
        pairs |= set(map(frozenset, zip(idle[::2], idle[1::2])))
        body = json.dumps({"night": fleet.planned.night})
        fleet.database.execute("INSERT INTO sweeps VALUES (NULL, 'patrol', ?, ?, ?)", (night, night, body))
    assert len(pairs) == 28


def test_a_suspect_is_one_until_it_has_been_tested(fleet):
    for node, tested in (("n1", NOW - 2 * DAY), ("n2", NOW - 3600)):
        fleet.doubt(node, NOW - DAY)
        fleet.outcome(node, "passed", tested)
    fleet.outcome("n3", "suspect", NOW - DAY)
    assert (fleet.plan().first, fleet.plan("drained").first) == (["n1", "n3"], ["n1"])


def test_fetched_checks_that_fail_spare_the_fence_unless_old_or_curable(fleet):
    fleet.drain("n1")
    fleet.fetched("n1", [FAILING])
    assert fleet.drained("drained") == []
    assert fleet.drained("nodes", ["n1"]) == fleet.drained("drained", now=NOW + DAY) == ["n1"]
    fleet.tables = '[sweep.remedies]\n"pcie.acs" = "/bin/true"'
    assert fleet.drained("drained") == ["n1"]


def test_only_the_timer_backs_off_and_only_within_one_drain(fleet):
    fleet.drain("n1")
    fleet.outcome("n1", "failed", NOW - 60)
    assert fleet.drained("drained") == []
    assert (
        fleet.drained("drained", now=NOW + 1800)
        == fleet.drained()
        == fleet.drained("nodes", ["n1"])
        == ["n1"]
    )
    fleet.drain("n1", "b", NOW - 30)
    assert fleet.drained("drained") == ["n1"]


def test_the_back_off_doubles_up_to_a_day_and_ends_at_a_sign_of_repair():
    rules, well = SweepSettings(), Status([], "b")
    waits = [plan.back_off(Failures(times, 0, False, "b"), well, rules) for times in (1, 2, 3, 5000)]
    assert waits == [1800, 3600, 7200, DAY]
    assert plan.back_off(Failures(3, NOW, True, "b"), well, rules) == 0
    assert plan.back_off(Failures(3, NOW, False, "a"), well, rules) == 0


@pytest.mark.parametrize(("first", "held"), [(NOW - 6 * DAY, True), (NOW - 8 * DAY, False)])
def test_a_third_drain_in_seven_days_is_held_however_long_it_waits(fleet, first, held):
    for id, since in (("a", first), ("b", NOW - DAY), ("c", NOW - 600)):
        fleet.drain("n1", id, since)
    assert fleet.drained() == fleet.drained(now=NOW + 30 * DAY) == ([] if held else ["n1"])


def test_a_release_covers_one_drain(fleet):
    for number in range(3):
        fleet.drain("n1", number, NOW - 900 + number)
    holds.hold(fleet.database, "n1", "why", NOW - 800)
    assert holds.release(fleet.database, "n1", NOW - 700)
    assert fleet.drained() == ["n1"]
    fleet.drain("n1", "again")
    assert fleet.drained() == []


@pytest.mark.parametrize(
    ("hook", "action", "earlier", "resumed", "ours"),
    [
        ("epilog", "failed-hook", 20, 0, True),
        ("epilog", "failed-hook", DAY, 0, False),
        ("epilog", "failed-hook", 20, NOW - 10, False),
        ("prolog", "drained", 20, 0, False),
        ("epilog", "drained", 600, 0, False),
        ("epilog", "none", 0, 0, False),
    ],
)
def test_slurms_reason_is_ours_only_right_after_our_hooks_record(hook, action, earlier, resumed, ours):
    state = NodeState("n1", "idle", ("drain",), "Epilog error", since=NOW)
    record = {"time": NOW - earlier, "hook": hook, "action": action, "reason": REASON.format("a")}
    assert plan.hook_failure(state, [record], resumed) == (REASON.format("a") if ours else None)


@pytest.mark.parametrize(
    ("share", "idle", "width"), [("25%", 4, 2), ("25%", 100, 24), ("25%", 10**4, 128), (7, 99, 6)]
)
def test_the_share_is_whole_pairs(share, idle, width):
    assert plan.width(share, idle, SweepSettings()) == width


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('budgte = "1h"', 'sweep.budgte: unknown key; did you mean "budget"'),
        ('remedies = { "pcie.asc" = "/bin/true" }', 'did you mean "pcie.acs"'),
        ('remedies = { "pcie.acs" = "gate acs clear" }', "expected a program and its arguments"),
        ('skip = ["bandwidth"]', "is not one of latency"),
        ('tools = { ib_write_bw = "ib_write_bw" }', "an absolute path"),
    ],
)
def test_a_mistake_in_the_table_is_named(line, words):
    with pytest.raises(GateError, match=words):
        parse(f"[sweep]\n{line}", "gate.toml")
