"""What happens during a job, and between jobs."""

import json
import sys

import pytest

from tests.lab import faults
from tests.lab.gated import GPU, OTHER_RAIL, RAIL, GatedCluster, decode
from tests.lab.slurm import wait_for

pytestmark = pytest.mark.slurm

FELL_OFF_THE_BUS = 79


def test_errors_during_a_job_drain_the_node_before_the_next_job_starts(lab):
    with lab.running("--nodelist=n1", "--exclusive") as job:
        waiting = lab.submit("echo ran", "--nodelist=n1")
        faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)

    assert lab.job(job) == "COMPLETED"
    reason = decode(lab.drained()["n1"])
    assert [reason[key] for key in ("check", "at", "by", "job")] == ["link.errors", RAIL, "epilog", job]
    assert "symbol_error" in json.dumps(lab.history("n1", "--job", job))

    # The scheduler has run since, and passed over the job that waits.
    lab.wait_job(lab.submit("true", "--nodelist=n2"))
    assert (lab.job(waiting), lab.events("prolog", "waiting", waiting)) == ("PENDING", [])

    # Neither the same errors nor those of the cable swap drain the node again.
    faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
    faults.bump(lab.tree("n1"), RAIL, "link_downed", 5)
    lab.resume("n1")
    assert lab.wait_job(waiting) == "COMPLETED"
    assert (lab.job(waiting, "RestartCnt"), lab.drained()) == ("0", {})


def test_old_errors_and_congestion_do_not_drain(lab):
    faults.bump(lab.tree("n1"), RAIL, "symbol_error", 5000)
    with lab.running("--nodelist=n1") as job:
        faults.bump(lab.tree("n1"), RAIL, "port_xmit_wait", 987_654_321)
        faults.xid(lab.tree("n1"), GPU, 13)

    assert (lab.drained(), lab.calls()) == ({}, [])
    assert "987654321" in json.dumps(lab.history("n1", "--job", job))


def test_an_xid_stays_pending_under_another_tools_drain_and_drains_once(lab):
    lab.healthcheck("n1")
    lab.drain("n1", "NHC: check_fs_mount: /scratch not mounted")
    faults.xid(lab.tree("n1"), GPU, FELL_OFF_THE_BUS)
    lab.healthcheck("n1")
    assert lab.drained() == {"n1": "NHC: check_fs_mount: /scratch not mounted"}

    lab.resume("n1")
    lab.healthcheck("n1")
    reason = decode(lab.drained()["n1"])
    assert (reason["check"], reason["at"]) == ("gpu.xid", GPU)

    lab.resume("n1")
    lab.healthcheck("n1")
    job = lab.submit("true", "--nodelist=n1")
    assert lab.wait_job(job) == "COMPLETED"
    assert (lab.job(job, "RestartCnt"), lab.drained()) == ("0", {})


def test_a_second_fault_keeps_the_first_reason(lab):
    faults.narrow(lab.tree("n1"), RAIL)
    lab.healthcheck("n1")
    first = lab.drained()
    assert decode(first["n1"])["check"] == "pcie.width"

    faults.remove(lab.tree("n1"), OTHER_RAIL)
    lab.healthcheck("n1")
    assert lab.drained() == first
    assert "device.missing" in json.dumps(lab.history("n1"))


@pytest.mark.parametrize("name", ["a b\nc", '"$(id)`id`;|\'"', "state=resume by=%41,é\\", "-" + "ü" * 100])
def test_a_reason_with_a_hostile_device_name_survives_the_trip_through_slurm(lab, name):
    tree = lab.tree("n1")
    device = faults.rdma(tree, RAIL)
    device.rename(device.with_name(name))
    (tree / "sys/class/infiniband" / device.name).unlink()
    (tree / "sys/class/infiniband" / name).symlink_to(device.with_name(name))
    faults.narrow(tree, RAIL)
    lab.healthcheck("n1")

    reason = lab.drained()["n1"]
    assert reason.isascii() and reason.isprintable() and len(reason) <= 200
    assert any(f"reason={reason}" in call.replace("Reason=", "reason=") for call in lab.calls())
    fields = decode(reason)
    assert [fields[key] for key in ("check", "at", "got", "by")] == ["pcie.width", RAIL, "x8", "healthcheck"]
    assert fields["name"] == name if len(name) < 50 else name.startswith(fields["name"][:3])
    (row,) = json.loads(lab.report("--json"))["nodes"]
    assert (row["owner"], row["check"], row["reason"]) == ("gate", "pcie.width", reason)


def test_on_drain_gets_the_record_once(lab):
    received = lab.folder / "received"
    append = "import json, sys; print(json.dumps(json.load(sys.stdin)), file=open(sys.argv[1], 'a'))"
    lab.configure(on_drain=[sys.executable, "-c", append, str(received)])
    faults.narrow(lab.tree("n2"), RAIL)
    lab.healthcheck("n1", "n2")
    lab.healthcheck("n1", "n2")

    (line,) = wait_for(lambda: received.exists() and received.read_text().splitlines(), "on_drain")
    record = json.loads(line)
    assert (record["schema"], record["node"]) == (1, "n2")
    assert record["id"] == decode(lab.drained()["n2"])["id"]
    assert [(each["check"], each["device"]) for each in record["findings"]] == [("pcie.width", RAIL)]


def test_a_failing_on_drain_does_not_undo_the_drain(lab):
    lab.configure(on_drain=[f"{lab.folder}/absent"])
    faults.narrow(lab.tree("n2"), RAIL)
    lab.healthcheck("n2")
    assert list(lab.drained()) == ["n2"]
    assert "on_drain" in lab.complaints()


def test_slurmds_health_check_drains_an_idle_node():
    with GatedCluster(nodes=2, health_interval=2) as lab:
        faults.fall_off_bus(lab.tree("n2"), GPU)
        ((node, reason),) = wait_for(lab.drained, "a drain").items()
        assert node == "n2"
        assert [decode(reason)[key] for key in ("check", "at", "by")] == [
            "device.missing",
            GPU,
            "healthcheck",
        ]
        assert lab.events("prolog", "waiting") == []


def test_a_down_link_on_an_idle_node_has_a_grace_period(lab):
    lab.configure(link_grace=600)
    faults.port_down(lab.tree("n1"), RAIL)
    lab.healthcheck("n1")
    assert lab.drained() == {}

    uptime = float((lab.tree("n1") / "proc/uptime").read_text().split()[0])
    faults.uptime(lab.tree("n1"), uptime + 601)
    lab.healthcheck("n1")
    assert decode(lab.drained()["n1"])["check"] == "link.state"
