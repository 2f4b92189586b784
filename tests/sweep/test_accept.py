"""gate-sweep accept on the fake testbed: whom it passes, whom it fails, and what it says it has left out."""

import itertools
import time
from types import SimpleNamespace

import pytest

from gate.scheduler.commands import SlurmError
from gate.store.fleet import acceptances, open_database, sweeps
from gate.sweep import accept
from gate.testbed import batch_stages, batch_tests, watch
from gate.testbed.batch_tests import BatchTests
from gate.testbed.full_ladder import FullLadder
from gate.testbed.remote import AgentError, AgentLost
from tests.lab import faults
from tests.lab.gated import RAIL
from tests.lab.testbed import FakeAgent, FakeCluster, FakeTestbed

QUICK = '[sweep]\nskip = ["latency", "all-rails"]\n'
SLOW_RAIL = "bandwidth on rail 1 (mlx5_1): 190 Gb/s, expected 360"


PLAN = FullLadder._in_full


def only_sizes(monkeypatch, *sizes):
    """Leaves out the other message sizes, which are most of a run's time."""

    def plan(*given):
        return (each for each in PLAN(*given) if each[0].name.partition("@")[2] in ("", *sizes))

    monkeypatch.setattr(FullLadder, "_in_full", plan)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Its nodes give no versions, which take longer to read than all of their tests."""
    lab = FakeCluster(tmp_path, monkeypatch, size=5)
    lab.configure(QUICK)
    monkeypatch.setattr("gate.probes.perftest._HEAD_START", 0)
    monkeypatch.setattr(watch.NodeWatch, "_read_versions", lambda *_: None)
    only_sizes(monkeypatch)
    return lab


def results(lab, *nodes, **how):
    return {node: result for node, (result, _) in lab.accept(*nodes, **how).items()}


def row(lab, node):
    return next(each for each in lab.document["nodes"] if each["node"] == node)


def not_tested(lab, node):
    return {each["what"]: each["why"] for each in row(lab, node)["not_tested"]}


def figure(lab, node, step, place="rail 1"):
    return next(f for f in row(lab, node)["figures"] if (f["step"], f["place"]) == (step, place))


def test_idle_drained_and_reserved_nodes_pass_and_stay_as_they_were(lab, monkeypatch):
    monkeypatch.setattr(FullLadder, "_in_full", PLAN)
    lab.drain_by_fault("n1")
    lab.drain("n2", "new, ticket 7")
    lab.reserve("burn-in", "n[2-3]")
    before = lab.drained()
    assert results(lab, "n1", "n2", "n3", reservation="burn-in") == dict.fromkeys(lab.nodes[:3], "passed")
    assert (lab.drained(), lab.leftovers()) == (before, ["burn-in"])
    assert not [call for call in lab.writes() if "burn-in" in call]
    assert not_tested(lab, "n1")["gpu-copy"] == "nvbandwidth is not installed"
    assert not_tested(lab, "n1")["latency"] == "skip under [sweep] leaves it out"
    sizes = {
        test["body"].partition('"message_bytes": ')[2].split(",")[0]
        for test in lab.query("SELECT * FROM tests")
    }
    assert sizes == {"", "4096", "65536", "1048576", "8388608"}
    with open_database(str(lab.database)) as database:
        assert not sweeps.last_ends(database)  # else the doctor would miss that no sweep runs
    assert lab.sweep("drained")["n1"][0] == "resumed"


def test_a_slow_node_fails_and_its_partners_do_not(lab, monkeypatch):
    only_sizes(monkeypatch, "64KiB")
    lab.behave("n2", devices={"mlx5_1": {"gbps": 190}})
    assert results(lab, *lab.nodes[:4]) == {"n1": "passed", "n2": "failed", "n3": "passed", "n4": "passed"}
    assert row(lab, "n2")["failures"] == [f"{SLOW_RAIL} (with n1, n4)"]
    assert [figure(lab, node, "bandwidth")["value"] for node in ("n1", "n2")] == [390, 190]
    assert not lab.drained()
    assert lab.query("SELECT node FROM outcomes WHERE result = 'suspect'") == [{"node": "n2"}]


def test_the_batch_judges_what_the_marks_let_through_and_then_serves_as_the_fleet(lab, monkeypatch):
    only_sizes(monkeypatch, "4KiB")
    lab.behave("n3", small_gbps=250)
    assert results(lab, "n1", "n2", "n3") == {"n1": "passed", "n2": "passed", "n3": "failed"}
    assert row(lab, "n3")["why"].startswith(
        "bandwidth@4KiB on rail 0 (mlx5_0): 250 Gb/s, expected 312, going by its batch"
    )
    assert figure(lab, "n3", "bandwidth@4KiB")["fleet"] is None
    lab.behave("n4", small_gbps=250)
    assert "going by the profile's nodes in service" in lab.accept("n4")["n4"][1]
    held = figure(lab, "n4", "bandwidth@4KiB")
    assert (held["value"], held["batch"], held["fleet"], held["verdict"]) == (250, None, 390, "bad")


def test_a_latency_far_above_the_fleets_warns(lab):
    lab.configure('[sweep]\nskip = ["all-rails"]')
    lab.accept("n1", "n2")
    assert not row(lab, "n1")["warnings"]
    for node in ("n3", "n4"):
        lab.behave(node, latency_us=4.5)
    assert results(lab, "n3", "n4") == {"n3": "passed", "n4": "passed"}
    assert row(lab, "n3")["warnings"][0].startswith("latency is more than twice that of the profile's nodes")


def test_two_nodes_borrow_others_only_to_tell_which_of_them_is_slow(lab):
    assert results(lab, "n1", "n2") == {"n1": "passed", "n2": "passed"}
    assert row(lab, "n1")["partners"] == ["n2"]
    lab.behave("n2", devices={"mlx5_1": {"gbps": 190}})
    assert results(lab, "n1", "n2") == {"n1": "passed", "n2": "failed"}
    lab.drain("n[3-5]", "away")
    assert lab.accept("n1", "n2")["n1"] == ("failed", f"{SLOW_RAIL} (with n2); no partner passed it either")


def test_a_lone_node_is_not_failed_for_its_borrowed_partner(lab):
    lab.behave("n2", devices={"mlx5_1": {"gbps": 190}})
    assert results(lab, "n1") == {"n1": "passed"}
    assert not lab.leftovers()


def test_a_node_without_any_partner_passes_only_if_its_rails_reach_each_other(lab):
    lab.configure()
    lab.drain("n[2-5]", "away")
    why = "bandwidth was not tested on rail 0, 1: profile gpu2 has no idle node for a partner"
    assert lab.accept("n1") == {"n1": ("untested", why)}
    lab.behave("n1", routed=True)
    assert results(lab, "n1") == {"n1": "passed"}
    assert "no idle node" in not_tested(lab, "n1")["all-rails"]


def test_each_node_that_cannot_pass_says_why(lab):
    lab.fleet.profile = lab.fleet.profile.replace("n[1-5]", "n[1-4]")
    lab.configure(QUICK)
    faults.narrow(lab.tree("n1"), RAIL)
    faults.xid(lab.tree("n2"), lab.gpus[0], 79)
    lab.model.nodes["n3"].base = "allocated"
    lab.reserve("course", "n4")
    said = lab.accept(*lab.nodes)
    assert said["n1"][0] == "failed" and "x8, expected x16. Power-cycle" in said["n1"][1]
    assert said["n2"][0] == "untested" and "no reboot or GPU reset since" in said["n2"][1]
    assert (said["n3"], said["n4"]) == (
        ("untested", "it is allocated"),
        ("untested", "it is in reservation course; --reservation course takes it"),
    )
    assert said["n5"][0] == "untested" and "in no profile" in said["n5"][1]
    assert not_tested(lab, "n1")["bandwidth"] == "it fails a passive check"
    assert not_tested(lab, "n3")["every step"] == "it is allocated"
    assert not lab.drained()


def test_nodes_meet_only_their_own_profile(lab):
    learnt = lab.fleet.profile
    lab.fleet.profile = learnt.replace("n[1-5]", "n[1,3]") + learnt.replace("n[1-5]", "n[2,4-5]").replace(
        "gpu2", "new"
    )
    lab.configure(QUICK)
    assert set(results(lab, *lab.nodes[:4]).values()) == {"passed"}
    assert [row(lab, node)["partners"] for node in ("n1", "n2")] == [["n3"], ["n4"]]


def test_a_tool_that_crashes_proves_nothing(lab):
    lab.configure('[sweep]\nskip = ["all-rails"]')
    (lab.tools / "ib_write_lat").unlink()
    (lab.tools / "ib_write_lat").symlink_to("/bin/false")
    lab.drain("n[3-5]", "away")
    result, why = lab.accept("n1", "n2")["n1"]
    assert result == "untested" and why.startswith("latency on rail 0 (mlx5_0): crashed")


def test_all_reduce_inside_a_node_the_sites_test_and_scale_each_fail_a_node(lab, monkeypatch):
    monkeypatch.setattr("gate.probes.site.SETTLE_SECONDS", 0)
    lab.install("ib_write_bw", "all_reduce_perf")
    diag = "test $SLURMD_NODENAME != n1 || { echo memtest failed; exit 2; }"
    check = f'[[site_checks]]\nname = "diag"\ncommand = ["/bin/sh", "-c", "{diag}"]\nhooks = ["sweep"]\n'
    lab.configure(check + QUICK)
    lab.behave("n2", inside_gbytes=300)
    scaled = []

    def search(held, config, nodes):
        scaled.extend(nodes)
        loss = {"follows": "node", "nodes": ["n3"], "why": "every group with n3 is slow"}
        return {"tested": nodes, "stopped": None, "untested": [], "losses": [loss]}

    monkeypatch.setattr(accept, "search_scale", search)
    said = lab.accept(*lab.nodes[:4])
    assert said["n1"] == ("failed", "site.diag: memtest failed")
    assert said["n2"] == ("failed", "nccl-inside: 300 GB/s, expected 432, going by its batch")
    assert said["n3"] == ("failed", "in all-reduce, every group with n3 is slow")
    assert scaled == ["n3", "n4"]
    assert {"site.diag", "nccl-inside", "nccl", "scale"} <= set(row(lab, "n4")["passed"])


def hourly_rounds(monkeypatch, **before_round):
    """Each round of load takes an hour. r2=f calls f before the second. Returns each round's groups."""
    rounds, as_load = [], BatchTests.as_load

    def round(tests, groups):
        rounds.append(groups)
        before_round.get(f"r{len(rounds)}", lambda: None)()
        return as_load(tests, groups)

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600 * len(rounds), time=time.time)
    monkeypatch.setattr(BatchTests, "as_load", round)
    monkeypatch.setattr(batch_stages, "time", clock)
    return rounds


def test_under_load_partners_change_and_a_node_that_grows_slow_at_the_end_fails(lab, monkeypatch):
    rounds = hourly_rounds(monkeypatch, r3=lambda: lab.behave("n2", devices={"mlx5_1": {"gbps": 190}}))
    assert results(lab, *lab.nodes[:4], load=3 * 3600) == {
        **dict.fromkeys(lab.nodes[:4], "passed"),
        "n2": "failed",
    }
    assert {frozenset(p) for r in rounds[:3] for p in r} == set(
        map(frozenset, itertools.combinations(lab.nodes[:4], 2))
    )
    assert row(lab, "n2")["why"].startswith(
        "bandwidth on rail 1 (mlx5_1) in 2 of 4 rounds under load: 190 Gb/s"
    )
    assert [figure(lab, node, "bandwidth")["under_load"] for node in ("n1", "n2")] == [390, 190]


def test_under_load_counters_xids_and_throttling_are_watched(lab, monkeypatch):
    def harm():
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
        faults.xid(lab.tree("n2"), lab.gpus[1], 79)
        lab.record_nvml("n3", throttle=0x20)
        lab.record_nvml("n4", throttle=0x4)  # its power limit
        faults.bump(lab.tree("n4"), RAIL, "symbol_error", 1)

    hourly_rounds(monkeypatch, r1=harm)
    said = lab.accept(*lab.nodes[:4], load=2 * 3600)
    assert said["n1"] == ("failed", "symbol_error+5000 at rail 0 (mlx5_0) during the tests")
    assert said["n2"][0] == "failed" and said["n2"][1].startswith("during the tests, gpu.xid gpu1")
    assert said["n3"][0] == "failed" and "cut its clocks under load: thermal" in said["n3"][1]
    assert said["n4"][0] == "passed"
    assert row(lab, "n4")["warnings"] == ["symbol_error+1 at rail 0 (mlx5_0) during the tests"]


@pytest.mark.parametrize(("dying", "result"), [(["n2"], "failed"), (["n1", "n2", "n3"], "untested")])
def test_a_node_that_dies_under_load_fails_unless_the_job_has_ended_for_all(lab, monkeypatch, dying, result):
    dead, call = [], FakeAgent.call

    def answer(agent, *request):
        if agent.name in dead:
            raise AgentLost(f"the job on {agent.name} ended early")
        return call(agent, *request)

    monkeypatch.setattr(FakeAgent, "call", answer)
    hourly_rounds(monkeypatch, r1=lambda: dead.extend(dying))
    assert results(lab, "n1", "n2", "n3", load=2 * 3600) == {
        "n1": "passed",
        "n3": "passed",
        **dict.fromkeys(dying, result),
    }


def test_a_job_that_a_sites_limit_cuts_short_is_renewed(lab, monkeypatch):
    jobs, kept, start = [], [], FakeTestbed.start_shared

    def start_shared(*given):
        kept.append(bool(lab.leftovers()))
        jobs.append(start(*given)._replace(ends=time.monotonic()))
        return jobs[-1]

    monkeypatch.setattr(FakeTestbed, "start_shared", start_shared)
    lab.drain("n1", "new")
    assert results(lab, "n1", "n2") == {"n1": "passed", "n2": "passed"}
    assert all(kept[1:]), "a waiting job could have had the nodes in between"
    assert len(jobs) > 1 and (lab.drained(), lab.leftovers()) == ({"n1": "new"}, [])


def test_a_controller_that_goes_silent_costs_no_figure(lab, monkeypatch):
    def silent(words, carry_out):
        raise SlurmError("Unable to contact slurm controller")

    monkeypatch.setattr(batch_tests, "_MOST_STEPS", -1)  # so that each round needs a new job
    hourly_rounds(monkeypatch, r1=lambda: setattr(lab.model, "intercept", silent))
    monkeypatch.setattr("gate.testbed.fence._JOB_END_SECONDS", 0)
    assert set(results(lab, "n1", "n2", load=4 * 3600).values()) == {"untested"}
    assert figure(lab, "n1", "bandwidth")["under_load"] == 390
    assert "Unable to contact" in lab.document["problems"][0]


def test_an_interrupted_run_keeps_its_figures_and_passes_nobody(lab, monkeypatch):
    lab.drain("n1", "new")
    hourly_rounds(monkeypatch, r1=lambda: lab.running.stop())
    said = lab.accept("n1", "n2", load=4 * 3600)
    assert set(said.values()) == {("untested", "the run was interrupted")}
    assert (lab.drained(), lab.leftovers()) == ({"n1": "new"}, [])
    with open_database(str(lab.database)) as database:
        assert acceptances.run(database, 1) == lab.document
    assert figure(lab, "n1", "bandwidth")["value"] == 390 and not lab.document["finished"]


def test_an_older_agent_is_tested_without_versions_and_throttling(tmp_path, monkeypatch):
    lab, call = FakeCluster(tmp_path, monkeypatch, size=2), FakeAgent.call

    def answer(agent, op, *arguments):
        if op in ("parts", "throttling"):
            raise AgentError(agent.name, "it knows no such request")
        return call(agent, op, *arguments)

    monkeypatch.setattr(FakeAgent, "call", answer)
    only_sizes(monkeypatch)
    lab.configure(QUICK)
    monkeypatch.setattr("gate.probes.perftest._HEAD_START", 0)
    assert results(lab, "n1", "n2") == {"n1": "passed", "n2": "passed"}
    assert {"versions", "throttling"} <= not_tested(lab, "n1").keys()


def test_only_a_maintenance_flag_that_has_outlived_its_reservation_is_cleared(lab, monkeypatch):
    monkeypatch.setattr("gate.testbed.fence._FLAG_SECONDS", 0)
    lab.model.reservations["repairs"] = "StartTime=1 Nodes=n2 Flags=MAINT"
    for node in ("n1", "n2"):
        lab.model.nodes[node].flags.add("maintenance")
    lab.sweep("drained")
    assert lab.document["cleared"] == ["the maintenance flag of n1"]
    assert [call.split()[1] for call in lab.writes()] == ["create", "delete"] and "nodes=n1 " in lab.writes()[
        0
    ]


def test_a_rail_that_is_not_there_is_no_pass_whatever_the_levels(lab):
    lab.configure(QUICK + '[levels]\n"device.missing" = "off"')
    faults.remove(lab.tree("n1"), RAIL)
    result, why = lab.accept("n1", "n2")["n1"]
    assert result == "untested" and "rail 0" in why
