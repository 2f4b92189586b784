"""From what happens to a job's nodes, through the real hooks and a fetch, to the conclusion."""

import csv

import pytest

from tests.lab import faults
from tests.lab.hooked import job
from tests.lab.machine import write
from tests.lab.slow_jobs import HOUR, JobFleet, carry, gpu, healthcheck, nic

CLEAR = [("nothing", None, None)]
ROOT_PORT, TOO_HOT = "0000:10:01.0", 0x48


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return JobFleet(tmp_path, monkeypatch)


def words(run):
    return " ".join(run.out.split())


def test_an_all_clear_lists_what_was_and_was_not_looked_at(fleet):
    with fleet.busy_job() as nodes:
        faults.aer(nodes[0], ROOT_PORT, "correctable", 40)
        healthcheck(nodes[1])
    run = fleet.report("--exit-code")
    looked, missed = words(run).split("Looked at")[1].split("Not looked at")
    assert run.code == 0 and "Nothing in the network or the nodes" in words(run)
    for what in ("byte counts", "PCIe error counters", "health checks' records", "kernel's log", "firmware"):
        assert f"{what} on n[1-3]" in looked
    assert "none was measured within 7 days" in missed and "no map of the fabric" in missed


def test_the_health_check_drained_a_node_during_the_job(fleet):
    with fleet.busy_job() as nodes:
        healthcheck(nodes[1], throttle=TOO_HOT)
    assert nodes[1].reason.check == "gpu.slowdown"
    cause = fleet.json()["conclusions"][0]
    assert (cause["kind"], cause["weight"], cause["nodes"]) == ("node", "strong", "n2")
    assert "n2 gpu.slowdown gpu0" in cause["text"] and "drained the node for it" in cause["text"]
    run = fleet.report("--exit-code")
    assert run.code == 1 and "Nothing in the network" not in run.out
    assert "Check cooling and power supplies. Rests on the health checks' records." in words(run)


def test_a_fault_before_or_after_the_job_is_not_its_cause(fleet):
    healthcheck(fleet[1], throttle=TOO_HOT)
    fleet[1].resume()
    with fleet.busy_job():
        pass
    healthcheck(fleet[2], throttle=TOO_HOT)
    assert fleet.causes() == CLEAR


def test_a_fault_that_stood_from_before_the_job_leaves_no_record_in_it(fleet):
    fleet.configure(mode="observe")
    healthcheck(fleet[1], throttle=TOO_HOT)
    with fleet.busy_job() as nodes:
        healthcheck(nodes[0], throttle=TOO_HOT)
    cause = fleet.json()["conclusions"][0]
    assert "would have drained" in cause["text"] and "before the job" in cause["text"]


def test_eight_whole_nodes_moved_no_byte(fleet):
    with fleet.job(range(1, 9)) as nodes:
        faults.bump(nodes[0], nic(0), "port_xmit_data", 72 * 700)  # answers to the subnet manager
    (cause,) = fleet.json()["conclusions"]
    assert (cause["kind"], cause["weight"], cause["nodes"]) == ("silent", "likely", "n[1-8]")
    assert "TCP" in cause["action"]


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"numbers": [1]}, ""),
        ({"numbers": [1, 2], "seconds": 20}, "20s is too short"),
        ({"numbers": [1, 2], "gpus": {1: 1, 2: 1}}, "only a part of the node"),
    ],
)
def test_some_jobs_need_move_no_byte(fleet, how, said):
    with fleet.job(**how):
        pass
    assert fleet.causes() == CLEAR and said in words(fleet.report())


@pytest.mark.parametrize("trouble", ["reset", "missing"])
def test_a_counter_that_says_nothing_is_not_a_silent_rail(fleet, trouble):
    for number in (1, 2):
        carry(fleet[number], 1)
        for counter in ("port_xmit_data", "port_rcv_data") * (trouble == "missing"):
            faults.counter_file(fleet[number], nic(0), counter).unlink()
    with fleet.job([1, 2]) as nodes:
        for node in nodes * (trouble == "reset"):
            faults.set_counter(node, nic(0), "port_xmit_data", 0)
    assert fleet.causes() == CLEAR and "no such counter, or it was reset" in words(fleet.report())


def test_one_rail_carried_far_less_than_its_siblings(fleet):
    with fleet.job() as nodes:
        for node in nodes:
            carry(node, 4, [0, 1, 3])
            carry(node, 0.6, [2])
    (cause,) = fleet.json()["conclusions"]
    assert "n[1-3] rail 2 carried as little as 600GB, and the other rails 4.0TB each" in cause["text"]
    assert fleet.report().out.count("*600G") == 3


def test_rails_are_unlike_beside_a_node_with_fewer_gpus(fleet):
    with fleet.job((1, 2, 3, 4), gpus={4: 2}) as nodes:
        for node in nodes[:3]:
            carry(node, 4, [0, 1, 2])
            carry(node, 1, [3])
        carry(nodes[3], 2, [0, 1])
    assert fleet.causes() == CLEAR


@pytest.mark.parametrize(
    ("terabytes", "found"),
    [
        ((4, 2, 4, 4), [("light-node", "likely", "n2")]),
        ((4, 3.4, 4.3, 4), CLEAR),
        ((2, 4, 4, 2), CLEAR),  # the ends of a pipeline
        ((3, 4, 4, 2), CLEAR),
        ((7, 4, 4, 7), CLEAR),  # its ends share their embeddings
        ((4, 4, 4, 2), [("light-node", "likely", "n4")]),
    ],
)
def test_one_node_carried_half_of_what_the_others_did(fleet, terabytes, found):
    with fleet.job((1, 2, 3, 4)) as nodes:
        for node, amount in zip(nodes, terabytes):
            carry(node, amount)
    assert fleet.causes() == found


def test_one_rail_carried_everything(fleet):
    with fleet.job([1, 2]) as nodes:
        for node in nodes:
            carry(node, 4, [0])
    assert fleet.causes() == [("idle", "likely", "n[1-2]")]
    assert "only n[1-2] rail 0 carried traffic" in words(fleet.report())


def test_no_rdma_at_all_comes_before_other_symptoms(fleet):
    with fleet.job([1, 2]) as nodes:
        faults.aer(nodes[0], ROOT_PORT, "correctable", 100_000)
    assert [kind for kind, *_ in fleet.causes()] == ["silent", "pcie"]


def test_a_fault_is_one_cause_however_many_saw_it(fleet):
    with fleet.busy_job() as nodes:
        faults.narrow(nodes[0], nic(1))
        faults.port_down(nodes[1], nic(2))
        faults.bump(nodes[1], nic(2), "link_downed")
        for node in nodes[:2]:
            healthcheck(node)
        faults.reboot(nodes[2], 60)
    assert fleet.causes() == [("link", "strong", "n2"), ("node", "strong", "n3"), ("node", "strong", "n1")]
    text = words(fleet.report())
    assert "was not up at the job's end" in text and "n3 rebooted during the job" in text


def test_a_light_node_at_the_same_place_in_the_good_run_is_not_hardware(fleet):
    for id, numbers in ((6, (1, 2, 3)), (7, (1, 4, 5))):
        with fleet.job(numbers, id=id) as nodes:
            for node, amount in zip(nodes, (4, 2, 4)):
                carry(node, amount)
    seen = fleet.json("--against", 6)
    assert (seen["against"]["follows"], seen["conclusions"][0]["weight"]) == ("unknown", "possible")
    assert seen["against"]["text"].startswith("No rail was slower than in job 6.")


def test_a_host_with_neither_slurm_nor_the_database(fleet):
    (fleet.bin / "squeue").unlink()
    fleet.config.write_text(f'slurm_bin = "{fleet.bin}"')
    (fleet.folder / "head").mkdir()
    run = fleet.report()
    assert run.code == 2 and "the fleet's database, which this user cannot read" in run.err
    assert not list((fleet.folder / "head").iterdir())


def test_a_gpus_root_port_counted_corrected_errors(fleet):
    with fleet.busy_job() as nodes:
        faults.aer(nodes[2], ROOT_PORT, "correctable", 100_000)
    (cause,) = fleet.json()["conclusions"]
    assert (cause["kind"], cause["weight"]) == ("pcie", "likely")
    assert f"n3, the root port {ROOT_PORT} of gpu0 and mlx5_0 counted 100,000 corrected" in cause["text"]


@pytest.mark.parametrize(
    ("how", "fault"),
    [
        ({"gpus": {1: 1}}, lambda node: faults.aer(node, gpu(3), "correctable", 100_000)),
        ({}, lambda node: faults.bump(node, nic(1), "symbol_error", 90_000)),
    ],
)
def test_a_device_that_the_job_may_not_have_used_is_only_a_possible_cause(fleet, how, fault):
    with fleet.job([1], **how) as (node,):
        fault(node)
    (cause,) = fleet.json()["conclusions"]
    assert cause["weight"] == "possible" and "may not have used" in cause["rests_on"][0]


def test_causes_are_ranked_in_every_form(fleet, tmp_path):
    write(fleet[3].root / "sys/module/nvidia", version="550.54.15")
    with fleet.busy_job() as nodes:
        faults.aer(nodes[0], ROOT_PORT, "correctable", 100_000)
        faults.bump(nodes[1], nic(1), "symbol_error", 90_000)
    write(fleet[3].root / "sys/module/nvidia", version="570.86.15")  # what it has now does not count
    assert fleet.causes() == [
        ("link", "strong", "n2"),
        ("pcie", "likely", "n1"),
        ("versions", "possible", "n3"),
    ]
    rows = list(csv.DictReader(fleet.report("--csv").out.splitlines()))
    ranks = {(row["node"], row["rail"]): row["cause_rank"] for row in rows}
    assert [ranks[port] for port in (("n2", "1"), ("n2", "0"), ("n1", "0"), ("n3", "3"))] == [
        "1",
        "",
        "2",
        "3",
    ]
    for program in ("sinfo", "scontrol"):
        (fleet.bin / program).symlink_to("/bin/true")
    assert fleet.report("--html", tmp_path / "page.html").code == 0
    assert "570.86.15 on n[1-2]; 550.54.15 on n3" in (tmp_path / "page.html").read_text()


def test_a_running_job_has_a_window_and_its_epilog_still_has_all_of_it(fleet):
    with fleet.busy_job() as nodes:
        assert fleet.causes() == CLEAR
        faults.bump(nodes[1], nic(1), "symbol_error", 90_000)
        faults.kmsg(
            nodes[0], f"mlx5_core {nic(0)}: Port module event[error]: module 0, Cable error, High Temperature"
        )
        nodes[1].wait(HOUR)
        seen = fleet.json()
        assert (seen["running"], seen["seconds"], seen["unseen"]) == (True, 3 * HOUR, [])
        assert [(each["kind"], each["nodes"]) for each in seen["conclusions"]] == [
            ("kernel", "n1"),
            ("link", "n2"),
        ]
        assert "The job is still running." in words(fleet.report("--no-refresh"))
        assert fleet.slurm.drained() == {}
    assert (fleet.json()["running"], nodes[1].reason.check) == (False, "link.errors")


def test_a_running_job_on_part_of_a_node_is_not_silent(fleet):
    with fleet.job([1, 2], gpus={1: 2, 2: 2}):
        assert fleet.causes() == CLEAR


def test_a_requeued_job_that_runs_again_shows_its_present_run(fleet):
    with fleet.busy_job([1, 2]) as nodes:
        faults.aer(nodes[0], ROOT_PORT, "correctable", 100_000)
    with fleet.busy_job([1, 2], restart=1):
        assert (fleet.causes(), fleet.json()["restarts"]) == (CLEAR, [0, 1])
        assert fleet.causes("--restart", 0) == [("pcie", "likely", "n1")]


def test_a_snapshot_that_has_outlived_its_job_is_no_window(fleet):
    fleet[1].prolog(job(7))
    fleet.list_job("7", "NODE_FAIL", [fleet[1]])
    assert fleet.causes() == [("unknown", None, None)]


def test_against_a_good_run_the_trouble_follows_a_node(fleet):
    with fleet.busy_job((1, 2, 3), id=6, seconds=HOUR):
        pass
    with fleet.busy_job((1, 2, 4)) as nodes:
        faults.aer(nodes[2], ROOT_PORT, "correctable", 100_000)
    compared = fleet.json("--against", 6)["against"]
    assert (compared["follows"], compared["nodes"]) == (
        "hardware",
        {"both": "n[1-2]", "job": "n4", "against": "n3"},
    )
    assert "n4, which job 6 did not have" in compared["text"]
    rail = compared["rails"][0]
    assert (rail["gbps"], rail["against_gbps"], rail["change"]) == (
        2.222,
        4.444,
        -0.5,
    )  # 2 TB sent in 2 h and 1 h
    assert "0 2.22 4.44 -50%" in words(fleet.report("--against", 6))
    rows = list(csv.DictReader(fleet.report("--against", 6, "--csv").out.splitlines()))
    assert [(row["rail"], row["follows"]) for row in rows] == [(rail, "hardware") for rail in "0123"]


def test_against_a_good_run_that_had_the_same_errors_and_another_kernel(fleet):
    for id, kernel in ((6, "6.8.0"), (7, "6.11.2")):
        with fleet.busy_job([1, 2], id=id) as nodes:
            faults.aer(nodes[0], ROOT_PORT, "correctable", 100_000)
            for node in nodes:
                write(node.root / "proc/sys/kernel", osrelease=kernel)
    seen = fleet.json("--against", 6)
    assert seen["against"]["versions"] == [{"part": "kernel", "job": ["6.11.2"], "against": ["6.8.0"]}]
    assert seen["against"]["follows"] == "software"
    assert [each["kind"] for each in seen["conclusions"]] == ["versions", "pcie"]
    assert "job 6 had it too" in seen["conclusions"][1]["rests_on"][0]
