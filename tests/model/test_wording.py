"""A finding's codes read as plain words, wherever the finding comes from."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.checks import devices, gpu
from gate.model.catalogue import CHECKS, FABRIC, JOB
from gate.model.causes import CAUSES
from gate.model.finding import Finding
from gate.model.reason import decode, encode, reason_for
from gate.model.wording import in_words

# Each row is a check, what it observes and expects, and the words.
ROWS = """\
device.hung blocked:state an-answer does not answer a read of state
device.missing no-driver mlx5_core has no driver, expected mlx5_core
gpu.count nouveau nvidia has the driver nouveau, expected nvidia
gpu.xid SXid12028 none the driver logged SXid 12028
gpu.recovery action-9 none the driver asks for recovery action 9
gpu.remap pending none the remap of a memory row waits for a reset
gpu.ecc 2 0 2 uncorrectable memory errors
gpu.nvlink 16 18 has 16 of its 18 NVLinks up
gpu.fabric unhealthy:no-partition ok the NVLink fabric reports it as unhealthy (no-partition)
gpu.fabric failed-with-status-3 ok could not join the NVLink fabric (status 3)
gpu.slowdown thermal none is cutting its clocks because of heat
gpu.driver error-999 working the driver cannot open it (NVML error 999)
gpu.stray pid:7,8 none is held by processes 7,8, whose owners have no job here
gpu.direct unsupported peermem-or-dmabuf there is neither a peer-memory module nor dma-buf support
link.state DOWN/Polling ACTIVE/LinkUp the link is down (DOWN/Polling)
link.state INIT/LinkUp ACTIVE/LinkUp the cable is up, and the port waits for the subnet manager (INIT/LinkUp)
link.state ACTIVE/LinkErrorRecovery ACTIVE/LinkUp the link is not up (ACTIVE/LinkErrorRecovery)
link.state Ethernet InfiniBand runs Ethernet, expected InfiniBand
link.state legs:1 legs:2 its bond has 1 of 2 legs
link.state eth1:down up the leg eth1 of its bond is down
link.rate 2.5Gb/s 400Gb/s runs at 2.5 Gb/s, expected 400 Gb/s
link.rate eth1:100Gb/s 200Gb/s the leg eth1 of its bond runs at 100 Gb/s, expected 200 Gb/s
link.errors symbol_error+5000 under-100 symbol_error rose by 5000; the limit is 100
link.retries +900 under-100 its retries rose by 900; the limit is 100
link.flap lost:1 under-3 lost its link once; 3 losses close together are a fault
link.bandwidth 190Gb/s 360Gb/s reached 190 Gb/s, expected 360 Gb/s
link.bandwidth failed 360Gb/s its test gave no figure
link.idle 0.1GB 80.0GB carried 0.1 GB, where the other rails carried 80.0 GB each
pcie.width x8 x16 x8, expected x16
pcie.speed 16GT/s 32GT/s runs at 16 GT/s, expected 32 GT/s
pcie.aer fatal+2 none 2 fatal PCIe errors
pcie.acs 0x001d 0x0011 ACS redirection is on (0x001d)
pcie.acs 0x0011 redirect-on ACS redirection is off (0x0011), and the profile needs it on
topo.locality SYS:0000:94:00.0 PXB is too far from its rail at 0000:94:00.0: SYS, expected PXB or nearer
roce.gid none routable-v2-GID has no routable RoCE v2 GID
roce.mtu 1500 9000 its MTU is 1500, expected 9000
roce.index IPv4:5 IPv4:3 its GID is IPv4 at index 5, expected IPv4 at index 3
roce.arp 1.0.0.0/8:arp_ignore=0,arp_announce=0 x shares 1.0.0.0/8 with another rail (arp_ignore=0, arp_announce=0)
host.service stopped running is not running
host.memlock 64KiB unlimited may lock only 64 KiB of memory
version.driver 550.1 570.2 has version 550.1, expected 570.2
version.firmware 28.1 28.2 has firmware 28.1, expected 28.2
profile.stale 0000:15:00.0 0000:14:00.0 has moved here from 0000:14:00.0
profile.stale 15b3:1023 15b3:1021 is of model 15b3:1023, and the profile has 15b3:1021
site.disk exit-2 ok ended with exit status 2, and printed nothing
site.disk 91C 85C 91C, expected 85C
later.check odd even odd, expected even
link.errors symbol_error+5000 unde symbol_error+5000, expected unde"""
TABLE = [row.split(" ", 3) for row in ROWS.splitlines()]
CODES = [
    *(("device.missing", code) for code in (devices.OFF_THE_BUS, devices.ABSENT, devices.NO_RDMA_PORT)),
    *(("device.missing", code) for code in devices.UNTIL_BOOTED),
    *(("gpu.recovery", code) for code in gpu._ACTIONS.values()),
    *(("gpu.driver", code) for code in {**gpu.DRIVER_ERRORS, **gpu._GPU_ERRORS}.values()),
    *(("gpu.slowdown", code) for code in ("thermal", "power-brake", "hardware")),
    *((cause.check, code) for code, cause in CAUSES.items() if cause.check),
]


def test_the_words_are_the_same_from_a_check_a_record_and_a_reason():
    for check, observed, expected, words in TABLE:
        finding = Finding(check, None, None, observed, expected)
        reason = decode(encode(reason_for(finding, "prolog", "1", 0, "5c1e", "503bce")))
        for each in (finding, Finding.from_json(finding.as_json()), reason.finding()):
            assert each.line() == f"{check}: {words}"


def test_every_check_of_a_node_is_among_them():
    own = {id for id, check in CHECKS.items() if check.reads not in (FABRIC, JOB)}
    assert own - {row[0] for row in (*TABLE, *CODES)} == set()


def test_every_code_has_its_own_sentence():
    for check, code in CODES:
        words = in_words(check, code, "none")
        assert " " in words and not re.match("has the driver", words), code


@pytest.mark.parametrize(
    ("check", "observed", "expected", "words"),
    [
        ("job.memlock", "this process may lock 8 MiB", "unlimited", "this process may lock only 8 MiB"),
        ("job.devices", "/sys/bus/pci is empty", "the node's devices", "/sys/bus/pci is empty"),
        ("job.devices", "this process can open 1 of the node's GPUs", "2", "GPUs, expected 2"),
    ],
)
def test_a_jobs_finding_keeps_what_it_expects_only_where_that_is_news(check, observed, expected, words):
    assert in_words(check, observed, expected).endswith(words)


def test_a_reason_that_tells_nothing_gives_no_empty_words():
    assert decode("gate:link.state mlx5_0 by=prolog id=1 v=1").finding().line() == "link.state mlx5_0"


@settings(max_examples=50, deadline=None)
@given(st.sampled_from([*CHECKS, "site.x"]), st.text("{}0.:+x\n", min_size=1), st.text("{}0under-"))
def test_any_text_gives_words(check, observed, expected):
    assert in_words(check, observed, expected)
