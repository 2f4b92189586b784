"""Which proof a fault needs."""

from pathlib import Path

import pytest

from gate.model.catalogue import CHECKS
from gate.model.finding import Finding, Unknown
from gate.model.profile import Device, Profile
from gate.model.reason import decode, reason_for
from gate.policy.proof import Case, FaultToProve, Passive, gaps, needs
from gate.policy.trials import Trial

GPU, RAIL, OTHER_RAIL, STORAGE = "0000:13:00.0", "0000:14:00.0", "0000:24:00.0", "0000:c1:00.0"
PROFILE = Profile(
    "p",
    gpus=(Device("gpu", GPU, rail="0"),),
    ports=(
        Device("rail", RAIL, rail="0", port=1),
        Device("rail", OTHER_RAIL, rail="1", port=1),
        Device("gate", STORAGE, port=1),
    ),
)
BOOT, NEXT_BOOT = "5c1e0000", "77aa0000"
ALL_TOOLS = ("bandwidth", "latency", "all-rails", "gpu-memory", "gpu-copy", "nccl")


def fault(check, device=RAIL, **more):
    return Finding(check, device, "x", "got", "want", "fail", port=None if device == GPU else 1, **more)


def case(finding, *trials, steps=("bandwidth",), more=0, faults=(), reset=(), boot=BOOT, **passive):
    reason = reason_for(finding, "prolog", None, more, BOOT, "abc123")
    return Case("n1", Passive(PROFILE, boot, **passive), reason, faults, reset, steps, trials)


def run(partner="n2", rail="0", why="", step="bandwidth", status="ok", **more):
    return Trial(step, "n1", partner, status, why, rail, **more)


def whys(target):
    return [gap.why for gap in gaps(target)]


@pytest.mark.parametrize("check", [check for check in CHECKS if check.startswith(("link.", "roce."))])
def test_a_rail_fault_needs_a_test_of_that_rail(check):
    assert [gap.rail for gap in gaps(case(fault(check), run(rail="1")))] == ["0"]
    assert gaps(case(fault(check), run("n2"), run("n3"), run("n4"))) == []


def test_both_directions_count():
    back = Trial("bandwidth", "n2", "n1", "ok", "slow", "0")
    for trials in ((run(), back), (back, run())):
        assert whys(case(fault("link.state"), *trials)) == ["bandwidth on rail 0: slow (with n2)"]


def test_a_pass_with_another_partner_outweighs_an_unlucky_path():
    assert gaps(case(fault("link.state"), run(why="slow"), run("n3"))) == []


def test_a_blamed_rail_needs_three_partners_and_a_majority():
    good, slow = [run(f"g{n}") for n in range(3)], [run(f"s{n}", why="slow") for n in range(3)]
    assert "2 of the 3 partners" in whys(case(fault("link.bandwidth"), *good[:2], good[0]))[0]
    assert gaps(case(fault("link.bandwidth"), *good, *slow[:2])) == []
    assert gaps(case(fault("link.bandwidth"), *good, *slow))


@pytest.mark.parametrize("status", ["missing", "crashed", "timed-out", "unproven"])
def test_a_test_that_did_not_run_proves_nothing(status):
    assert status in whys(case(fault("link.state"), run(status=status, why=status)))[0]


def test_no_partner_can_make_up_for_a_missing_tool():
    ((why, rail),) = gaps(case(fault("link.state"), steps=()))
    assert ("ib_write_bw is not installed" in why, rail) == (True, None)


def test_only_the_nodes_own_noise_counts_against_it():
    assert gaps(case(fault("link.errors"), run(noise={"n2": "symbol_error+1"}))) == []
    assert "symbol_error+1" in whys(case(fault("link.errors"), run(noise={"n1": "symbol_error+1"})))[0]


def test_counters_that_cannot_rise_are_not_quiet():
    blind = {f"{RAIL}/1": "symbol_error cannot rise"}
    assert "cannot rise" in whys(case(fault("link.errors"), run(), blind=blind))[0]
    assert gaps(case(fault("link.state"), run(), blind=blind)) == []


def test_another_rail_that_is_slow_with_all_keeps_the_node_and_a_needless_tools_crash_does_not():
    assert [gap.rail for gap in gaps(case(fault("link.state"), run(), run(rail="1", why="slow")))] == ["1"]
    assert gaps(case(fault("link.state"), run(), run(step="nccl", status="crashed", why="crashed"))) == []


def test_any_failing_check_keeps_the_node_and_a_warning_does_not():
    other = fault("link.rate", OTHER_RAIL)
    assert whys(case(fault("link.state"), run(), findings=[other]))[0].startswith("still fails link.rate")
    assert gaps(case(fault("link.state"), run(), findings=[other._replace(severity="warn")])) == []


@pytest.mark.parametrize(
    ("unknown", "proven"),
    [
        (Unknown("pcie.width", GPU, "?"), False),
        (Unknown("device.missing", None, "?"), False),
        (Unknown("pcie.width", RAIL, "?"), True),
        (Unknown("gpu.ecc", None, "?"), True),
    ],
)
def test_registers_that_cannot_be_read_are_not_clean(unknown, proven):
    assert (gaps(case(fault("pcie.width", GPU), unknown=[unknown])) == []) == proven


def test_a_gpu_fault_needs_its_bandwidth_only_where_the_tool_is_installed():
    assert needs(case(fault("pcie.width", GPU))) == {}
    assert needs(case(fault("pcie.width", GPU), steps=ALL_TOOLS)) == {("gpu-copy", GPU): 1}
    assert needs(case(fault("pcie.acs", GPU), steps=ALL_TOOLS)) == {
        ("gpu-copy", GPU): 1,
        ("gpu-memory", "0"): 1,
    }


def test_a_fatal_pcie_error_is_unproven_without_a_test_of_the_gpu():
    aer, copy = fault("pcie.aer", GPU), Trial("gpu-copy", "n1", None, "ok", gpu=GPU)
    assert "unproven, since no GPU test ran; install nvbandwidth" in whys(case(aer))[0]
    assert gaps(case(aer, copy, steps=ALL_TOOLS)) == gaps(case(fault("pcie.aer"), run())) == []


def with_devices(target, **devices):
    return target._replace(passive=target.passive._replace(profile=PROFILE._replace(**devices)))


@pytest.mark.parametrize("check", ["pcie.aer", "pcie.width", "pcie.speed"])
def test_nvbandwidth_is_not_asked_to_prove_another_makers_gpu(check):
    idle = fault(check, GPU)._replace(severity="info")
    target = case(fault(check, GPU), findings=[idle], steps=ALL_TOOLS)
    (why,) = whys(with_devices(target, gpus=(Device("gpu", GPU, "1002:74a1"),)))
    assert why.endswith("resume the node by hand")


def test_a_rail_without_rdma_needs_no_perftest():
    ports = (Device("rail", RAIL, rail="0", port=1, rdma=False),)
    assert gaps(with_devices(case(fault("link.state"), steps=()), ports=ports)) == []


def test_a_data_direct_function_is_proven_from_the_gpus_memory():
    dma = "0009:03:00.0"
    devices = {"ports": (PROFILE.ports[0]._replace(data_direct=dma),), "data_direct": (Device("dma", dma),)}
    target = with_devices(case(fault("pcie.aer", dma), steps=ALL_TOOLS), **devices)
    assert needs(target) == {("gpu-memory", "0"): 1}
    assert "install perftest 25.01 or later" in whys(target)[0]
    proven = target._replace(steps={*ALL_TOOLS, "data-direct"}, trials=[run(step="gpu-memory")])
    assert gaps(proven) == []


def test_a_gpus_failure_comes_first_and_stands_against_its_own_node_alone():
    def ecc(node):
        return run(step="nccl", status="failed", why=f"failed: {node}: ECC", failed_on=(node,))

    trials, failing = (run(), run("n3", step="nccl")), [fault("link.rate")]
    assert whys(case(fault("link.state"), ecc("n1"), *trials))[0].startswith("a GPU failed in nccl: n1: ECC")
    assert whys(case(fault("link.state"), ecc("n1"), findings=failing))[0].startswith("a GPU failed")
    assert gaps(case(fault("link.state"), ecc("n2"), run())) == []


def test_an_idle_gpus_low_speed_has_to_be_read_under_load():
    idle = fault("pcie.speed", GPU)._replace(severity="info")
    assert "nvbandwidth is not installed" in whys(case(fault("pcie.speed", GPU), findings=[idle]))[0]
    copy = Trial("gpu-copy", "n1", None, "ok", gpu=GPU)
    assert gaps(case(fault("pcie.speed", GPU), copy, findings=[idle], steps=ALL_TOOLS)) == []


def test_an_xid_needs_a_reboot_or_reset_and_clean_nvml():
    xid = fault("gpu.xid", GPU)
    assert "no reboot or GPU reset" in whys(case(xid))[0]
    assert gaps(case(xid, boot=None))
    assert gaps(case(xid, boot=NEXT_BOOT)) == gaps(case(xid, reset=[""])) == []
    assert "no NVML" in whys(case(xid, boot=NEXT_BOOT, unknown=[Unknown("gpu.ecc", None, "no NVML")]))[0]


def test_an_xid_after_the_reboot_needs_its_own_reset():
    xid = fault("gpu.xid", GPU)
    assert gaps(case(xid, boot=NEXT_BOOT, faults=[FaultToProve(xid, NEXT_BOOT, "again")], reset=[""]))


def test_a_second_fault_needs_its_own_proof():
    faults = [
        FaultToProve(each, BOOT) for each in (fault("pcie.width", GPU), fault("link.errors", OTHER_RAIL))
    ]
    assert needs(case(fault("pcie.width", GPU), more=1, faults=faults)) == {("bandwidth", "1"): 1}


def test_faults_that_a_diskless_node_has_forgotten_could_be_on_any_rail():
    assert needs(case(fault("pcie.width", GPU), more=1)) == {("bandwidth", "0"): 1, ("bandwidth", "1"): 1}


def test_a_rail_is_found_by_its_label_after_its_address_has_changed():
    assert needs(case(fault("link.state", "0000:99:00.0", rail="1"))) == {("bandwidth", "1"): 1}
    assert len(needs(case(fault("link.state", "0000:99:00.0")))) == 2


def test_a_port_that_is_no_rail_needs_no_partner():
    assert gaps(case(fault("link.state", STORAGE))) == []


def test_a_check_that_nobody_can_run_is_never_proven():
    site = Finding("site.nhc", None, None, "bad", "ok")
    assert gaps(case(site, site_checks=["site.nhc"])) == []
    assert "no longer has this check" in whys(case(site))[0]
    assert "knows no proof" in whys(case(site)._replace(reason=decode("gate:new.check v=2")))[0]


def test_the_manual_names_every_check_that_needs_more_than_itself():
    table = (
        (Path(__file__).parents[2] / "docs/sweep.md")
        .read_text()
        .partition("## The proof")[2]
        .partition("###")[0]
    )
    assert [check for check, entry in CHECKS.items() if entry.proof and f"`{check}`" not in table] == []
