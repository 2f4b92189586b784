"""Messages of the GPU driver in the kernel log."""

import re
from collections import Counter

import pytest

from gate.checks.xid import check_xids
from gate.model.facts import Facts
from gate.model.profile import Device, Profile
from gate.model.settings import Settings
from gate.node.kmsg import parse_records
from tests.lab import faults
from tests.lab.captures import capture
from tests.lab.hooked import GPU, OTHER_GPU


@pytest.fixture(autouse=True)
def watched(node):
    node.prolog()


@pytest.mark.parametrize("hook", ["prolog", "epilog", "healthcheck"])
def test_the_next_hook_catches_a_hardware_xid_once(node, hook):
    faults.xid(node, OTHER_GPU, 48)
    assert getattr(node, hook)() == (hook == "prolog")
    assert (node.reason.check, node.reason.name, node.reason.fields["at"]) == ("gpu.xid", "gpu1", OTHER_GPU)

    node.resume()
    assert (node.prolog(), node.epilog(), node.healthcheck(), node.reason) == (False, False, False, None)
    faults.xid(node, OTHER_GPU, 48)
    node.healthcheck()
    assert node.reason.check == "gpu.xid"


@pytest.mark.parametrize(
    ("text", "priority"),
    [
        *((f"NVRM: Xid (PCI:0000:13:00): {code}, pid=7, name=a, Ch 08", 4) for code in (13, 31, 43, 45, 94)),
        ("NVRM: Xid (PCI:0000:13:00): 13, pid=7, name=): 79, Fatal XC0, Ch 08", 4),
        ("NVRM: Xid (PCI:0000:13:00): 79, written to /dev/kmsg", 11),
        ("NVRM: Xid (PCI:0[77]: segfault at 0 in NVRM: Xid (PCI:0000:13:00): 79, a[400000+1000]", 6),
        ("a[77]: segfault at 0 in NVRM: Xid (PCI:0000:13:00): 79, a[400000+1000]", 6),
        ("NVRM: Xid (PCI:0000:13:00): 149, pid=7, name=Fatal XC0, NETIR_LINK_EVT Nonfatal XC0 i0 Link 08", 4),
        ("NVRM: Xid (PCI:0000:13:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)", 4),
        ("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress", 4),
    ],
)
def test_what_a_job_can_cause_or_forge_and_what_is_harmless_does_nothing(node, text, priority):
    faults.kmsg(node, text, priority)
    assert not node.prolog()
    assert (node.records, node.fleet.slurm.calls) == ([], [])


@pytest.mark.parametrize(
    ("text", "got"),
    [
        ("NVRM: GPU 0000:13:00.0: GPU has fallen off the bus.", "Xid79"),
        (
            r"NVRM: The NVIDIA GPU 0000:13:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has"
            r"\x0aNVRM: fallen off the bus and is not responding to commands.",
            "Xid79",
        ),
        (
            "NVRM: Xid (PCI:0000:13:00): 154, GPU recovery action changed from 0x0 (None) to 0x6 (Bus Reset)",
            "Xid154",
        ),
        ("NVRM: Xid (0000:13:00): 62, 0a76(2b54)", "Xid62"),
        ("NVRM: Xid (PCI:0000:13:00 GPU-I:01 GPU-CI:00): 95, Uncontained", "Xid95"),
        ("NVRM: Xid (PCI:0000:13:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6)", "Xid149"),
        (
            "NVRM: Xid (PCI:0000:13:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)",
            "Xid154",
        ),
        ("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up", "SXid20034"),
    ],
)
def test_each_form_of_a_hardware_message_drains(node, text, got):
    faults.kmsg(node, text)
    node.healthcheck()
    assert node.reason.fields["got"] == got


@pytest.mark.parametrize(
    ("code", "text"),
    [
        *((code, "a") for code in (78, 109, 142, 151, 159, 199)),
        *(
            (154, f"GPU recovery action changed from 0x0 (None) to {action} (A)")
            for action in ("0x3", "0x5", "0xa")
        ),
    ],
)
def test_a_doubtful_or_new_xid_and_an_action_that_is_no_reset_warn(node, code, text):
    faults.xid(node, GPU, code, text)
    assert (node.prolog(), node.found) == (False, [("gpu.xid", GPU, "warn")])


def test_the_config_can_add_and_remove_xids(node):
    node.fleet.configure(drain_xids=[74], ignore_xids=[119])
    faults.xid(node, GPU, 119)
    assert not node.prolog()
    faults.xid(node, GPU, 74)
    assert node.prolog()


def test_an_xid_under_another_tools_drain_stays_pending(node):
    node.fleet.slurm.drain("n1", "NHC: /scratch is not mounted")
    faults.xid(node, GPU, 79)
    node.healthcheck()
    assert (node.last["action"], node.fleet.slurm.writes()) == ("taken", [])
    node.resume()
    assert node.prolog()
    assert (node.reason.check, node.reason.fields["by"]) == ("gpu.xid", "healthcheck")


def test_a_reboot_settles_a_pending_xid(node):
    node.fleet.slurm.drain("n1", "rebooting it")
    faults.xid(node, GPU, 79)
    node.healthcheck()
    faults.reboot(node)
    node.resume()
    assert (node.prolog(), node.reason) == (False, None)


def test_a_job_that_was_placed_just_before_the_drain_is_refused(node):
    faults.xid(node, GPU, 79)
    node.healthcheck()
    assert node.prolog()
    assert node.found == [("gpu.xid", GPU, "fail")]


def test_xids_from_long_before_the_gate_first_ran_only_warn(fleet):
    node = fleet[2]
    faults.xid(node, GPU, 119)
    node.wait(86400)
    assert (node.prolog(), node.found, node.reason) == (False, [("gpu.xid", GPU, "warn")], None)


def test_an_xid_seen_in_observe_mode_does_not_drain_once_the_gate_enforces(node):
    node.fleet.configure(mode="observe")
    faults.xid(node, GPU, 79)
    node.healthcheck()
    assert node.last["action"] == "observed"
    node.fleet.configure()
    assert (node.prolog(), node.fleet.slurm.calls) == (False, [])


def test_a_log_that_wrapped_is_shown_and_what_is_left_is_judged(node):
    with node.running():
        (node.root / "dev/kmsg").write_text("4,900,5,-;NVRM: Xid (PCI:0000:13:00): 79, gone\n")
    assert node.last["window"]["log_wrapped"]
    assert "wrapped" in node.last["unknown"][0]["why"]
    assert node.reason.check == "gpu.xid"


def test_an_xid_behind_a_flood_of_other_messages_is_found(node):
    faults.xid(node, GPU, 79)
    with open(node.root / "dev/kmsg", "a") as log:
        log.writelines(
            f"4,{n},5,-;NVRM: Xid (PCI:0000:13:00): 13, Graphics Exception\n" for n in range(2, 30000)
        )
    assert node.prolog()


@pytest.mark.parametrize(
    ("name", "xids", "draining"),
    [
        ("boot-connectx7-no-xid.txt", {}, []),
        ("syslog-ib-flaps.txt", {}, []),
        ("xid-13-flood.txt", {(13, "0000:38:00.0"): 629, (43, "0000:38:00.0"): 7}, []),
        ("xid-119-gsp-timeout.txt", {(119, "0000:9b:00.0"): 5}, ["Xid119"]),
        (
            "xid-48-63-94-ecc.txt",
            {(48, "0000:19:00.0"): 1, (63, "0000:19:00.0"): 1, (94, "0000:19:00.0"): 9},
            ["Xid48"],
        ),
        # Beside the Xid line, the driver says in words that the GPU has fallen off the bus.
        ("xid-79-sxid-20034.txt", {(79, "0000:91:00.0"): 2}, ["SXid20034", "Xid79"]),
    ],
)
def test_real_logs_give_their_conclusions(name, xids, draining):
    lines = capture(f"dmesg/{name}").read_text().splitlines()
    messages = (re.sub(r"^.*?(?=NVRM|nvidia-nvswitch)", "", line) for line in lines)
    events = parse_records([f"4,{n},0,-;{text}".encode() for n, text in enumerate(messages)], -1).events
    assert Counter((event.code, event.address) for event in events if event.kind == "xid") == xids
    profile = Profile("", gpus=tuple(Device("gpu", address) for _, address in xids))
    findings = check_xids(events, Facts(), profile, Settings())
    assert sorted({finding.observed for finding in findings if not finding.severity}) == draining


def test_real_raw_records_parse_and_hold_no_xid():
    records = capture("dmesg/kmsg-raw-nvswitch.txt").read_bytes().split(b"\n")
    log = parse_records(records, -1)
    assert (log.events, log.first) == ([], int(records[0].split(b",")[1]))
    assert log.last > log.first
