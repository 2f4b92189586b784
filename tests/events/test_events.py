"""on_event, from the real hooks and the real sweep on the model of Slurm."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gate.events import delivery, publisher
from gate.fabric.finding import FabricFinding
from gate.fabric.map import FabricMap
from gate.model.finding import Finding
from gate.model.health import Result
from gate.model.remedy import Attempt
from gate.report.views import history
from gate.scheduler.slurm import Slurm
from gate.store.fleet import attempts, maps, open_database
from gate.store.fleet.sweeps import History
from gate.sweep.blamed import drain_blamed
from gate.sweep.run import release
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL, job
from tests.lab.listener import Listener
from tests.lab.rebooting import SHIPPED_REMEDIES, install_nvidia_smi
from tests.sweep.test_switches import LEAF, Cabled


class Heard(Cabled):
    def __init__(self, folder, monkeypatch):
        self.listener = Listener(folder)
        super().__init__(folder, monkeypatch)

    def configure(self, sweep="", off=False, **settings):
        tables = f'[fleet]\ncapture_days = 0\n[fabric]\nread = false\n[sweep]\nskip = ["latency", "all-rails"]\n{sweep}'
        listens = {} if off else {"on_event": self.listener.command}
        self.fleet.configure(tables, **{"max_drained": 6, "link_grace": 0, **listens, **settings})

    def publish(self):
        """As a sweep does, without its fetch and its tests."""
        publisher.Publisher(str(self.database), self.setup.load(), Slurm(self.model), notes := []).publish()
        assert notes == []
        return self.listener.new()

    def swept(self, *argv):
        self.sweep(*argv or ["drained"])
        return self.listener.new()

    def drain_as_gate(self, node, id, check="pcie.width"):
        self.drain(node, f"gate:{check} mlx5_0 rail=0 got=x8 want=x16 by=prolog id={id} v=1")

    def come_and_go(self, node):
        """A drain that a person ends before any sweep has seen it."""
        self.drain_by_fault(node)
        self.tree(node).resume()


def deliver_here(argv, seconds):
    """Saves the start of a process. tests/slurm/test_events.py has the real one."""
    delivery.deliver(argv[3], float(argv[4]), argv[5:])
    return Result(0, "", "")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "run", deliver_here)
    monkeypatch.setattr(history, "ended_jobs", lambda _, since, now: ([], now, "the model has no accounting"))
    return Heard(tmp_path, monkeypatch)


def test_a_drains_events_come_once_in_order_and_share_an_id(lab):
    lab.configure("hold_drains = 2")
    lab.drain_by_fault("n1")
    assert lab.swept() == ["drained n1", "resumed n1"]
    lab.drain_by_fault("n1")
    assert (lab.swept(), lab.swept()) == (["drained n1", "held n1"], [])
    lab.resume("n1")
    assert (lab.swept(), lab.swept()) == (["resumed n1"], [])

    events = lab.listener.all()
    ids = [event["id"] for event in events]
    assert ids[0] == ids[1] != ids[2] == ids[3] == ids[4]
    assert [event["seq"] for event in events] == [1, 2, 3, 4, 5]
    assert {event["check"] for event in events} == {"pcie.width"}
    assert (
        "mlx5_" in events[0]["text"]
        and "proven gone" in events[1]["text"]
        and "release n1" in events[3]["text"]
    )
    assert {drain["id"] for drain in json.loads(lab.report("--since", "1d", "--json"))["drains"]} == set(ids)


def test_a_released_node_needs_no_second_repair(lab):
    lab.configure("hold_drains = 2")
    lab.come_and_go("n1")
    lab.drain_by_fault("n1")
    assert "held n1" in lab.swept() and "has been released" not in lab.report("n1")
    release(lab.setup, ["n1"])
    assert "the node has passed, and has been released" in lab.report()


def test_when_it_is_switched_on_it_hears_what_stands_and_no_history(lab):
    lab.configure(off=True)
    lab.come_and_go("n1")  # which no sweep has fetched yet
    lab.drain_as_gate("n2", "a")
    lab.drain_as_gate("n3", "b")
    lab.report("n2")
    lab.resume("n2")
    lab.configure()
    assert lab.publish() == ["drained n3"]
    lab.report("n1")
    assert lab.publish() == []

    lab.configure(off=True)
    lab.publish()
    lab.come_and_go("n4")
    lab.resume("n3")
    lab.report("n4")
    lab.configure()
    assert lab.publish() == ["resumed n3"]


def test_a_drain_whose_record_comes_late_is_told_whole_and_marked_if_overtaken(lab):
    lab.publish()
    lab.come_and_go("n1")
    lab.come_and_go("n2")
    lab.drain_by_fault("n2")
    assert lab.publish() == ["drained n2"]
    lab.report("n[1-2]")
    assert (lab.publish(), lab.publish()) == (["drained n1", "drained n2", "resumed n2", "resumed n1"], [])
    assert [event["late"] for event in lab.listener.all()] == [False, False, True, True, False]


def test_a_node_is_not_resumed_while_a_person_or_a_fence_has_it(lab):
    for node in ("n1", "n2"):
        lab.drain_as_gate(node, "a")
    lab.drain("n3", "fan")
    assert lab.publish() == ["drained n1", "drained n2"]
    lab.drain("n1", "ticket 12")
    lab.query("INSERT INTO fences VALUES ('n2', 'r', 'reason', 0, NULL)")
    lab.resume("n2")
    assert lab.publish() == []
    lab.resume("n1")
    assert lab.publish() == ["resumed n1"]


def test_one_drain_after_another_and_the_same_one_again(lab):
    lab.drain_as_gate("n1", "a")
    lab.publish()
    lab.drain_as_gate("n1", "b")
    assert lab.publish() == ["resumed n1", "drained n1"]
    lab.resume("n1")
    lab.publish()
    lab.drain_as_gate("n1", "b")
    assert (lab.publish(), lab.publish()) == (["drained n1"], [])
    assert [event["id"] for event in lab.listener.all()] == ["n1-a", "n1-a", "n1-b", "n1-b", "n1-b"]


def test_sweeps_at_once_tell_each_change_once(lab):
    def publish(_):
        publisher.Publisher(str(lab.database), config, Slurm(lab.model), []).publish()

    config = lab.setup.load()
    for node in lab.nodes:
        lab.drain_as_gate(node, "a")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, range(4)))
    assert lab.listener.new() == [f"drained {node}" for node in lab.nodes]


@pytest.mark.parametrize(
    ("script", "deadline", "why"),
    [("echo no route >&2; exit 1", 60, "no route"), ("sleep 60", 0.2, "no answer within")],
)
def test_a_program_that_fails_or_hangs_gets_its_events_later_and_holds_up_no_repair(
    lab, script, deadline, why
):
    lab.configure(on_event_deadline=deadline)
    lab.listener.first(script)
    lab.drain_by_fault("n1")
    assert (lab.swept(), lab.drained(), lab.document["problems"]) == ([], {}, [])
    assert [row["tries"] for row in lab.query("SELECT tries FROM events")] == [1, 0]
    (note,) = lab.document["notes"]
    assert all("on_event fails, and 2 events wait" in text and why in text for text in (note, lab.report()))

    lab.configure()
    lab.listener.first("")
    assert lab.publish() == ["drained n1", "resumed n1"]
    assert "on_event" not in lab.report()


def test_a_switchs_outage_is_one_event_and_the_return_of_its_nodes_another(lab):
    lab.configure(max_drained=2)
    with lab.down(*LEAF):
        assert lab.swept() == ["fabric n1 n2 n3"]
        lab.query("UPDATE link_losses SET earliest = earliest - 60, latest = latest - 60, judged = 0")
        assert lab.swept() == []
    assert lab.swept() == ["resumed n1 n2"]
    outage, back = lab.listener.all()
    assert (outage["drained"], back["id"], back["open"]) == (["n1", "n2"], outage["id"], 0)
    assert "leaf-a0" in outage["text"]
    assert back["text"] == "n[1-2]: resumed by a sweep: link.state proven gone"


def test_drains_of_one_rail_at_one_time_are_one_event_without_a_map(lab):
    for node in ("n1", "n2", "n4"):
        lab.drain_as_gate(node, "a", "link.state")
    lab.drain_as_gate("n5", "a%0A")
    assert lab.publish() == ["drained n1 n2 n4", "drained n5"]
    assert lab.listener.all()[-1]["id"] == r"n5-a\n"
    lab.resume("n2")
    assert lab.publish() == ["resumed n2"] and lab.listener.all()[-1]["open"] == 2


def test_a_fault_that_the_cap_leaves_in_service_is_told_once(lab):
    lab.configure(max_drained=1, cap_retry=0)
    with (
        faults.narrow(lab.tree("n1"), RAIL),
        faults.narrow(lab.tree("n2"), RAIL),
        faults.narrow(lab.tree("n3"), RAIL),
    ):
        for node in ("n1", "n2", "n3"):
            lab.tree(node).prolog(job())
        assert lab.swept() == ["drained n1", "capped n2 n3"]
        lab.tree("n2").prolog(job())
        assert lab.swept() == []


def test_a_node_that_patrols_blame_under_a_full_cap_is_told_once(lab):
    lab.configure(max_drained=1)
    lab.drain_as_gate("n6", "a", "link.bandwidth")
    slow = Finding("link.bandwidth", RAIL, "mlx5_0", "100", "360", rail="0")
    for expected in (["drained n6", "capped n2"], []):
        testbed = SimpleNamespace(slurm=Slurm(lab.model), history=History(str(lab.database), "patrol"))
        context = SimpleNamespace(config=lab.setup.load(), testbed=testbed)
        testbed.history.conclude(
            [drain_blamed(context, "n2", [SimpleNamespace(rail="0", why="slow")], slow, None)]
        )
        assert lab.publish() == expected


def test_a_reset_that_cures_needs_no_person(lab):
    lab.configure(SHIPPED_REMEDIES)
    install_nvidia_smi(lab)
    lab.record_nvml("n1")
    lab.healthcheck("n1")
    faults.xid(lab.tree("n1"), GPU, 119)
    lab.healthcheck("n1")
    assert lab.swept() == ["drained n1", "remedy n1", "resumed n1"]
    assert "1 of the gate's 1 ended drain needed no person" in lab.report("--since", "1h")


def test_each_step_of_a_remedy_and_the_call_for_a_person(lab):
    def add(step):
        with open_database(str(lab.database), write=True) as database, database:
            return attempts.add(
                database, Attempt("n1", "a", "gpu.xid", step, time.time(), text=f"the {step}")
            )

    def fail(attempt):
        with open_database(str(lab.database), write=True) as database, database:
            attempts.finish(database, attempt, "failed", "it broke", time.time())

    lab.drain_as_gate("n1", "a", "gpu.xid")
    lab.publish()
    reset = add("reset")
    assert lab.publish() == []
    fail(reset)
    reboot = add("reboot")
    assert lab.publish() == ["remedy n1"] * 2
    fail(reboot)
    add("person")
    assert (lab.publish(), lab.publish()) == (["held n1"], [])
    assert {event["id"] for event in lab.listener.all()} == {"n1-a"} and "it broke" in lab.listener.all()[1][
        "text"
    ]


def test_a_finding_in_the_map_is_told_when_it_arises(lab):
    def read(*findings):
        with open_database(str(lab.database), write=True) as database:
            maps.keep_map(database, FabricMap("ibnetdiscover", {}, [], []), now := time.time())
            maps.keep_findings(database, maps.Reading(now, list(findings), []), told=True)
        return lab.publish()

    def found(check, node):
        return FabricFinding(check, "leaf-b\n1", "leaf-a1", "Swap the cables.", nodes=(node,), rail="1")

    crossed = [found("fabric.crossed", node) for node in ("n1", "n2")]
    assert (read(*crossed), read(*crossed), read(), read(crossed[0])) == (
        ["fabric n1 n2"],
        [],
        [],
        ["fabric n1"],
    )
    lab.drain("n3", "fan")
    assert read(found("fabric.rail", "n3"), found("fabric.rail", "n4")) == ["fabric n4"]
    assert all(event["text"].isprintable() for event in lab.listener.all())


def test_the_program_gets_nothing_of_the_sweeps_environment_but_its_proxy(lab, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {**os.environ, "KUBECONFIG": "/an/admins", "no_proxy": "chat"})
    lab.listener.first(f'echo "$KUBECONFIG,$no_proxy" > {tmp_path}/seen')
    lab.drain_as_gate("n1", "a")
    lab.publish()
    assert (tmp_path / "seen").read_text() == ",chat\n"


def test_a_sites_check_is_told_with_its_own_step_and_is_not_called_gone_while_it_warns(lab):
    check = '[[site_checks]]\nname = "scratch"\ncommand = "/bin/false"\ncritical = [1]'
    check += '\nrepair = ["Remount it on NODE"]'
    lab.configure(f'{check}\n[levels]\n"site.scratch" = "fail"')
    lab.healthcheck("n1")
    assert lab.swept() == ["drained n1"]
    lab.configure(f'{check}\n[levels]\n"site.scratch" = "warn"')
    assert lab.swept("nodes", "n1") == ["resumed n1"]
    drained, resumed = (event["text"] for event in lab.listener.all())
    assert drained.endswith("Next: Remount it on n1")
    assert "site.scratch is still there, but only warns" in resumed and "proven gone" not in resumed
