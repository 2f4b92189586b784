"""The kernel's own words on an adapter, a module or the IOMMU: recorded, and shown beside what they explain."""

import json
import re

import pytest

from gate.checks.causes import of_profile
from gate.model.causes import CAUSES, PLUGGED
from gate.model.facts import Facts, LogEvent
from gate.model.profile import Device, Profile
from gate.node.kmsg import MESSAGES, parse_records
from tests.lab import faults
from tests.lab.captures import capture
from tests.lab.hooked import GPU, OTHER_RAIL, RAIL

MLX5 = f"mlx5_core {RAIL}: "
ERROR = f"{MLX5}Port module event[error]: module 0, Cable error, "
HOT, UNPLUGGED = f"{ERROR}High Temperature", f"{MLX5}Port module event: module 0, Cable unplugged"
PLUGGED_IN = f"{MLX5}Port module event: module 0, Cable plugged"
COMPROMISED = f"{MLX5}poll_health:819:(pid 0): device's health compromised - reached miss count"
HEALTH = f"{MLX5}print_health_info:423:(pid 0): "
REASON = "PTE Read access is not set"
DMAR = f"DMAR: [DMA Read NO_PASID] Request device [13:00.0] fault addr 0x7f000 [fault reason 0x06] {REASON}"
MISMATCH = (
    r"NVRM: API mismatch: the client 'python3' (pid 7)\x0aNVRM: has the version 570.1, but this kernel module has"
    r"\x0aNVRM: the version 565.2.  Please make sure that this"
)
COOLING = "Check the cooling of the adapter and its module"


def causes(text, priority=3):
    log = parse_records([f"{priority},1,0,-;{text}\n SUBSYSTEM=pci\n".encode()], -1)
    assert log.events == []
    return [(event.kind, event.address, event.words) for event in log.causes]


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        (COMPROMISED, "firmware", "device's health compromised"),
        (
            f"{MLX5}device's health compromised - reached miss count",
            "firmware",
            "device's health compromised",
        ),
        (
            f"{HEALTH}Health issue observed, irisc not responding, severity(3) ERROR:",
            "firmware",
            "irisc not responding",
        ),
        (f"{HEALTH}synd 0x8: unrecoverable hardware error", "firmware", "unrecoverable hardware error"),
        (f"{MLX5}poll_health:801:(pid 0): Fatal error 1 detected", "firmware", "Fatal error 1 detected"),
        (
            f"{MLX5}wait_func:1137:(pid 9): ACCESS_REG(0x805) timeout. Will cause a leak of a command resource",
            "firmware",
            "ACCESS_REG(0x805) timeout",
        ),
        (HOT, "hot-module", "Cable error, High Temperature"),
        (
            f"{HEALTH}Health issue observed, High temperature, severity(2) CRITICAL:",
            "overheated",
            "High temperature",
        ),
        (
            f"{MLX5}temp_warn:172:(pid 0): High temperature on sensors with bit set 0x1 0x0",
            "overheated",
            "High temperature on sensors",
        ),
        (f"{ERROR}Power budget exceeded", "no-power", "Cable error, Power budget exceeded"),
        (
            f"{ERROR}Bus stuck (I2C or data shorted)",
            "bad-module",
            "Cable error, Bus stuck (I2C or data shorted)",
        ),
        (UNPLUGGED, "unplugged", "Cable unplugged"),
        (
            f"{MLX5}AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x002f address=0x24d08000 flags=0x0000]",
            "iommu",
            "IO_PAGE_FAULT",
        ),
        (
            f"pci 0000:00:00.2: AMD-Vi: Event logged [IOTLB_INV_TIMEOUT device={RAIL} address=0x100]",
            "iommu",
            "IOTLB_INV_TIMEOUT",
        ),
        (
            f"arm-smmu-v3 arm-smmu-v3.4.auto: event: F_TRANSLATION client: {RAIL} sid: 0x1400 ssid: 0x0",
            "iommu",
            "F_TRANSLATION",
        ),
    ],
)
def test_each_form_gives_its_kind_and_words(text, kind, words):
    assert causes(text) == [(kind, RAIL, words)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DMAR, REASON),
        (
            f"DMAR: [DMA Write PASID 0x5] Request device [0x13:0x00.0] fault addr 0x1 [fault reason 0x06] {REASON}",
            REASON,
        ),
        (
            f"DMAR: [DMA Read] Request device [13:00.0] PASID ffffffff fault addr 1 [fault reason 06] {REASON}",
            REASON,
        ),
        (
            "DMAR: [INTR-REMAP] Request device [13:00.0] fault index 0x2 [fault reason 0x26] Blocked",
            "Blocked",
        ),
        (
            "AMD-Vi: Event logged [IO_PAGE_FAULT device=13:00.0 domain=0x000e address=0x1 flags=0x0050]",
            "IO_PAGE_FAULT",
        ),
    ],
)
def test_some_forms_name_no_domain(text, words):
    assert causes(text) == [("iommu", "13:00.0", words)]


def test_each_kind_of_message_is_described():
    assert {kind for kind, _, _ in MESSAGES} == {"xid", "sxid", "aer", PLUGGED, *CAUSES}


@pytest.mark.parametrize(
    ("ports", "logged", "owner"),
    [
        ([Device("rail", "0001:14:00.0")], "14:00.0", "0001:14:00.0"),
        ([Device("rail", "0001:14:00.0"), Device("rail", "0002:14:00.0")], "14:00.0", None),
        ([Device("rail", RAIL, legs=2)], "0000:14:00.1", RAIL),
        ([Device("rail", RAIL), Device("unused", "0000:14:00.1")], "0000:14:00.1", None),
    ],
)
def test_a_message_belongs_to_one_device_of_the_profile_or_to_none(ports, logged, owner):
    found = of_profile([LogEvent(1, 0, "iommu", logged, 0, False)], Facts(), Profile("p", ports=tuple(ports)))
    assert [event.address for event in found] == [owner] * bool(owner)


def log(node, *lines):
    for line in lines:
        faults.kmsg(node, line, 3)


def test_a_cause_alone_warns_once_and_the_job_runs(node):
    node.prolog()
    log(node, HOT, COMPROMISED, COMPROMISED, DMAR, MISMATCH)
    assert not node.prolog()
    assert sorted(node.found, key=str) == [
        ("device.firmware", RAIL, "warn"),
        ("device.iommu", GPU, "warn"),
        ("gpu.driver", None, "warn"),
        ("link.module", RAIL, "warn"),
    ]
    node.prolog()
    assert (node.found, node.fleet.slurm.calls) == ([], [])


def test_no_level_lets_a_jobs_own_library_drain_the_node(node):
    node.fleet.configure('[levels]\n"gpu.driver" = "fail"\n"device.firmware" = "fail"')
    log(node, MISMATCH)
    assert not node.prolog()
    log(node, COMPROMISED)
    assert node.prolog()


def test_what_healthy_machines_print_is_silent(node):
    real = capture("dmesg/boot-connectx7-no-xid.txt").read_text().splitlines()
    lines = [re.sub(r"^mlx5_core \S+", MLX5.strip(), line.partition("+00:00 ")[2]) for line in real] + [
        "DMAR: Intel(R) Virtualization Technology for Directed I/O",
        "AMD-Vi: Interrupt remapping enabled",
        DMAR.replace("13:00.0", "00:14.0"),  # a USB controller
        f"{MLX5}mlx5_cmd_out_err:835:(pid 7): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2)",
        f"{HEALTH}Health issue observed, firmware internal error, severity(6) INFO:",
        f"{HEALTH}synd 0x1: firmware internal error",
    ]
    assert any(line.endswith("Cable unplugged") and RAIL in line for line in lines)
    (node.root / "dev/kmsg").write_text("".join(f"6,{n},0,-;{line}\n" for n, line in enumerate(lines)))
    faults.kmsg(node, COMPROMISED, 11)  # from user space
    assert (node.prolog(), node.records) == (False, [])


def test_a_hot_module_changes_the_advice_long_after_its_message_was_read(node):
    log(node, HOT)
    faults.port_down(node, RAIL)
    faults.port_down(node, OTHER_RAIL)
    node.healthcheck()
    node.wait(3 * 86400)
    node.healthcheck()
    hot, other = node.last["findings"]
    assert (hot["check"], hot["action"], hot["logged"]) == (
        "link.state",
        COOLING,
        "Cable error, High Temperature",
    )
    assert (other["action"], "logged" in other) == ("Reseat the cable at both ends", False)
    assert node.reason.finding().cause == "hot-module"
    shown = node.gate("check").out
    assert (
        'the kernel logged "Cable error, High Temperature"' in shown
        and f"next: {COOLING} (gate explain link.module)" in shown
    )


@pytest.mark.parametrize(
    ("lines", "seconds", "cause"),
    [
        ([HOT, UNPLUGGED], 0, "hot-module"),
        ([HOT, UNPLUGGED, PLUGGED_IN], 0, None),
        ([HOT, PLUGGED_IN, UNPLUGGED], 0, "unplugged"),
        ([COMPROMISED], 3600, "firmware"),
        ([COMPROMISED], 2 * 86400, None),
        ([DMAR.replace("13:", "14:")], 0, None),
    ],
)
def test_only_a_message_that_still_holds_explains_a_down_link(node, lines, seconds, cause):
    log(node, *lines)
    node.wait(seconds)
    faults.port_down(node, RAIL)
    (finding,) = json.loads(node.gate("check", "--json").out)["findings"]
    assert finding.get("cause") == cause


def test_a_jobs_window_keeps_what_a_health_check_has_read_and_explains_its_lost_link(node):
    with node.running() as job:
        log(node, HOT, HOT, PLUGGED_IN, DMAR.replace("13:00.0", "00:14.0"))
        faults.bump(node, RAIL, "link_downed")
        node.healthcheck()
    words = "Cable error, High Temperature"
    assert node.last["window"]["log"] == [
        {"kind": "hot-module", "device": RAIL, "code": 0, "count": 2, "words": words}
    ]
    assert [(each["check"], each["action"]) for each in node.last["findings"]] == [("link.flap", COOLING)]
    assert f'{RAIL}: "{words}" x2' in node.gate("history", "--job", job.id).out
