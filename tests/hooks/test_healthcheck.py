"""The checks between jobs. NVML and the process table are recorded facts here."""

import time

import pytest

from tests.lab import faults
from tests.lab.hooked import GPU, OTHER_GPU, RAIL
from tests.lab.machine import write
from tests.lab.slurm import write_script

HEALTHY = {
    **{
        "recovery": 0,
        "remap_pending": 0,
        "remap_failed": 0,
        "uncorrectable": 0,
        "nvlinks": 18,
        "fabric": "ok",
    },
    **{"throttle": 0x5, "generation": 5, "max_generation": 5, "busy": False},
}


def record(node, processes=None, **gpu):
    node.record_facts("nvml", {GPU: {**HEALTHY, **gpu}, OTHER_GPU: HEALTHY})
    usual = {"services": ["nv-fabricmanage", "slurmd"], "memlock": -1, "strays": []}
    node.record_facts("processes", {**usual, **(processes or {})})


@pytest.fixture
def node(fleet):
    record(fleet[1])
    fleet.learn()
    return fleet[1]


def test_a_healthy_node_leaves_no_record_and_makes_no_call(node):
    node.healthcheck()
    assert (node.records, node.fleet.slurm.calls) == ([], [])


def test_init_learns_from_the_driver(node):
    for line in ("gpus_hold_speed = true", "nvlinks = 18", '["nv-fabricmanager"]', 'driver = "570.86.15"'):
        assert line in node.fleet.profile
    with faults.slow(node, GPU, 2.5):
        assert node.prolog()
        record(node, generation=1)
        assert "gpus_hold_speed = false" in node.gate("init").out


@pytest.mark.parametrize(
    ("health", "check"),
    [
        ({"lost": True}, "gpu.count"),
        ({"recovery": 1}, "gpu.recovery"),
        ({"recovery": 7}, "gpu.recovery"),
        ({"fabric_summary": 2}, "gpu.fabric"),
        ({"remap_failed": 1}, "gpu.remap"),
        ({"remap_pending": 1}, "gpu.remap"),
        ({"uncorrectable": 2}, "gpu.ecc"),
        ({"nvlinks": 17}, "gpu.nvlink"),
        ({"fabric": "not started"}, "gpu.fabric"),
        ({"throttle": 0x48}, "gpu.slowdown"),
        ({"generation": 3, "busy": True}, "pcie.speed"),
    ],
)
def test_each_fault_of_a_gpu_drains_and_a_prolog_does_not_look(node, health, check):
    record(node, **health)
    assert (node.prolog(), node.reason) == (False, None)
    assert not node.healthcheck()
    assert (node.reason.check, node.reason.fields["at"]) == (check, GPU)


@pytest.mark.parametrize(
    "health", [{"generation": 1}, {"throttle": 0x24}, dict.fromkeys(set(HEALTHY) - {"nvlinks"})]
)
def test_an_idle_link_a_power_cap_and_unsupported_calls_are_no_faults(node, health):
    record(node, **health)
    node.healthcheck()
    assert node.records == []


@pytest.mark.parametrize(
    ("health", "check"),
    [
        ({"recovery": 5}, "gpu.recovery"),
        ({"recovery": 8}, "gpu.recovery"),
        ({"fabric_mask": 0x46}, "gpu.fabric"),
    ],
)
def test_what_a_reset_does_not_answer_only_warns(node, health, check):
    record(node, **health)
    node.healthcheck()
    assert (node.found, node.reason) == ([(check, GPU, "warn")], None)


def test_an_unhealthy_fabric_only_warns_where_the_profile_knows_no_nvlink(fleet):
    record(fleet[1], fabric_summary=2)
    fleet[1].healthcheck()
    assert fleet[1].found == [("gpu.fabric", GPU, "warn")]


def test_a_wait_for_peer_traffic_drains_only_once_it_has_lasted_with_no_process_left(node):
    for health in (
        {"recovery": 3, "pids": [7]},
        {"recovery": 3, "pids": [7]},
        {"recovery": 3},
        {},
        {"recovery": 3},
    ):
        node.wait(601)
        record(node, **health)
        node.healthcheck()
        assert node.reason is None
    assert node.found == [("gpu.recovery", GPU, "warn")]
    assert [each["check"] for each in node.last["unknown"]] == ["gpu.recovery"]  # so that no sweep resumes it
    node.wait(601)
    node.healthcheck()
    assert (node.reason.check, node.reason.fields["got"]) == ("gpu.recovery", "drain-P2P")


def test_a_site_may_drain_for_the_driver_but_not_while_it_loads(node):
    record(node, lost=None, error=9)
    node.healthcheck()
    assert node.found == [("gpu.driver", None, "warn")]
    node.fleet.configure('[levels]\n"gpu.driver" = "fail"')
    faults.reboot(node, seconds_ago=30)
    node.healthcheck()
    assert (node.prolog(), node.reason) == (False, None)
    node.wait(600)
    node.healthcheck()
    assert node.reason.fields["got"] == "not-loaded"


def test_init_learns_the_services_of_a_multi_node_nvlink_domain(node):
    record(node, {"services": ["nvidia-imex", "nvlsm", "sshd"]})
    assert 'services = ["nvidia-imex", "nvlsm"]' in node.gate("init").out


def test_without_nvml_its_checks_are_unknown_and_said_once(node):
    (node.root / "recorded/nvml.json").unlink()
    node.healthcheck()
    node.healthcheck()
    (only,) = node.records
    assert (only["verdict"], node.reason) == ("warn", None)
    assert {"gpu.count", "gpu.ecc"} <= {unknown["check"] for unknown in only["unknown"]}


@pytest.mark.parametrize("repaired", [False, True])
def test_a_prolog_looks_again_at_a_pending_fault_of_a_gpu(node, repaired):
    node.fleet.slurm.drain("n1", "NHC")
    record(node, recovery=1)
    node.healthcheck()
    record(node, recovery=0 if repaired else 1)
    node.resume()
    assert node.prolog() == bool(node.reason) == (not repaired)


def test_a_stopped_service_drains(node):
    record(node, {"services": ["slurmd"]})
    node.healthcheck()
    assert (node.reason.check, node.reason.name) == ("host.service", "nv-fabricmanager")


def test_a_service_that_is_back_at_the_second_reading_does_not_drain(node, monkeypatch):
    record(node, {"services": ["slurmd"]})
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds or record(node))  # the lab settles for 0 s
    node.healthcheck()
    assert (node.last["unknown"][0]["check"], node.found, node.reason) == ("host.service", [], None)


def test_limits_strays_and_versions_only_warn(node):
    record(node, {"memlock": 65536, "strays": [77, 78]}, pids=[77, 99])
    write(node.root / "sys/module/nvidia", version="535.1")
    write(faults.rdma(node, RAIL), fw_ver="28.1.1")
    (node.root / "sys/module/nvidia_peermem/version").unlink()
    write(node.root / "proc/driver/nvidia", version="NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.1 ")
    node.healthcheck()
    assert {each["check"]: each["observed"] for each in node.last["findings"]} == {
        "host.memlock": "64KiB",
        "gpu.stray": "pid:77",
        "version.driver": "535.1",
        "version.firmware": "28.1.1",
        "gpu.direct": "unsupported",
    }
    assert node.fleet.slurm.calls == []


def test_a_profile_allows_several_versions_and_names_the_firmware_once(node):
    config = node.fleet.config
    text = config.read_text().replace('driver = "570.86.15"', 'driver = ["570.86.15", "575.57.08"]')
    assert text.count('"28.39.1002"') == 1
    config.write_text(text.replace('"28.39.1002"', '["28.39.1002", "28.43.1014"]'))

    def found(driver, firmware):
        write(node.root / "sys/module/nvidia", version=driver)
        write(faults.rdma(node, RAIL), fw_ver=firmware)
        node.healthcheck()
        return {each["check"]: each["expected"] for record in node.records for each in record["findings"]}

    assert found("575.57.08", "28.43.1014") == {}
    assert found("575.57", "28.43") == {
        "version.driver": "570.86.15 or 575.57.08",
        "version.firmware": "28.39.1002 or 28.43.1014",
    }


def test_a_down_link_drains_after_its_grace_and_a_switch_reboot_never(node):
    for _ in range(2):
        with faults.port_down(node, RAIL):
            node.healthcheck()
            node.wait(500)
            node.healthcheck()
            assert (node.found, node.reason) == ([("link.state", RAIL, "warn")], None)
        node.healthcheck()
    faults.port_down(node, RAIL)
    node.healthcheck()
    node.wait(601)
    node.healthcheck()
    assert node.reason.check == "link.state"


def test_a_job_gives_a_down_link_no_grace(node):
    faults.port_down(node, RAIL)
    assert node.prolog()


def test_a_node_that_is_starting_has_grace_for_drivers_and_services_but_not_for_lost_lanes(node):
    faults.reboot(node, seconds_ago=30)
    faults.unbind(node, RAIL)
    record(node, {"services": []}, fabric="in progress")
    node.healthcheck()
    assert (len(node.found), node.reason) == (3, None)
    faults.narrow(node, GPU)
    node.healthcheck()
    assert node.reason.check == "pcie.width"


def site_check(node, body, more=""):
    script = write_script(node.fleet.folder / "check", body)
    node.fleet.configure(f'[[site_checks]]\nname = "scratch"\ncommand = ["{script}"]\n{more}')


@pytest.mark.parametrize(
    ("body", "more", "verdict"),
    [
        ("exit 1", "", "warn"),
        ("exit 2", "", "fail"),
        ("exit 3", "", "unknown"),
        ("kill -9 $$", "", "unknown"),
        ("sleep 600", "deadline = 0.2", "unknown"),
        ("exit 1", "critical = [1]", "fail"),  # as NHC fails
    ],
)
def test_a_sites_check_goes_by_its_exit_status(node, body, more, verdict):
    site_check(node, f"echo '/scratch is gone'; {body}", more)
    node.healthcheck()
    assert node.found == ([] if verdict == "unknown" else [("site.scratch", None, verdict)])
    assert [each["check"] for each in node.last["unknown"]] == ["site.scratch"] * (verdict == "unknown")
    assert (node.reason and node.reason.fields["got"]) == ("/scratch is gone" if verdict == "fail" else None)


def test_a_sites_check_runs_in_its_hooks_and_sees_nothing_that_a_user_chose(node, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NAME", "chosen")
    seen = node.fleet.folder / "seen"
    site_check(node, f"env >{seen}; exit 2", 'hooks = ["prolog"]')
    node.healthcheck()
    assert not seen.exists()
    assert node.prolog()
    assert "SLURMD_NODENAME=n1" in seen.read_text() and "chosen" not in seen.read_text()
