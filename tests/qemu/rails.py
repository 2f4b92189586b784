"""The sweep's probes with real perftest on Soft-RoCE.

Rails are shaped far below what emulation can carry, so that the shaping sets the figures and load does not.
"""

import math
import re

import pytest

from gate.model.sweep import Status
from gate.probes.perftest import Settings, Side, bandwidth, bandwidth_together, gpu_bandwidth, latency
from gate.probes.records import RailEnd
from gate.probes.registry import find_tools
from tests.lab.qemu.machine import RAILS

GOOD, BAD = RAILS
MBIT = 10
IPV4_GID, IPV6_GID = 1, 2
# With the default time-out of a queue pair, a guest that waits for a CPU would resend on a healthy rail.
COUNTED = Settings(
    message_bytes=2**16,
    queue_pairs=1,
    iterations=24,
    latency_iterations=64,
    patience=90,
    extra_arguments=("-u", "18"),
)
TIMED = COUNTED._replace(message_bytes=2**14, queue_pairs=2, iterations=None, together_seconds=5)

# Filters for tc. RoCE's header follows 28 bytes of IP and UDP: the opcode, and 8 bytes on, a sequence number.
ROCE = "match ip dport 4791 0xffff"
IPV6 = "match u8 0x60 0xf0 at 0"
EVERY_16TH_WRITE = f"{ROCE} match u8 0x0a 0xff at 28 match u32 0 0x0f at 36"


@pytest.fixture(scope="module")
def stations(guests):
    return [find_tools(guest, seconds=90) for guest in guests]


@pytest.fixture
def ends(guests, stations):
    """Gives both sides of a rail. Afterwards no tool may be running."""

    def of(rail, gid=IPV4_GID):
        node = rail.number
        end = RailEnd(rail.device, 1, gid, gid == IPV6_GID, numa_node=node, cpus=str(node), gpu=rail.gpu)
        return [Side(toolkit, end) for toolkit in stations]

    yield of
    for guest in guests:
        programs = guest.run("sh", "-c", "readlink /proc/[0-9]*/exe").output
        assert "python" in programs
        assert "ib_write" not in programs
        assert "timeout" not in programs


@pytest.fixture
def shape(guests):
    """Applies netem to what guest a sends on a rail, or to the part of it that a filter matches."""
    shaped = []

    def apply(rail, netem, only="match u32 0 0"):
        shaped.append(rail)
        guests[0].sh(f"""
            tc qdisc add dev {rail.netdev} root handle 1: prio priomap {"0 " * 16}
            tc qdisc add dev {rail.netdev} parent 1:2 netem limit 10000 {netem}
            tc filter add dev {rail.netdev} parent 1: protocol all u32 {only} flowid 1:2
        """)

    yield apply
    guests[0].sh("\n".join(f"tc qdisc del dev {rail.netdev} root" for rail in shaped))


def measure(probe, *arguments, until):
    """Repeats a probe until its figures fit, as the sweep would: a starved guest spoils a run now and then.

    No run may claim a failed wire.
    """
    runs = []
    for _ in range(5):
        outcome = probe(*arguments)
        runs.append(outcome if isinstance(outcome, list) else [outcome])
        assert Status.FAILED not in [result.status for result in runs[-1]], runs
        if all(result.figures for result in runs[-1]) and until(*(result.figures for result in runs[-1])):
            return
    pytest.fail(f"no run had the expected figures: {[[run[1:4] for run in each] for each in runs]}")


def between(low_mbit, high_mbit):
    return lambda figures: low_mbit < figures["gbps"] * 1000 < high_mbit


FULL_SPEED, THROTTLED = between(MBIT * 0.6, MBIT * 1.2), between(2, 3.6)


def sequence_errors(guest, rail):
    return int(guest.sh(f"cat /sys/class/infiniband/{rail.device}/ports/1/hw_counters/rcvd_seq_err"))


def test_the_throttled_rail_of_two_is_found_in_its_direction_only(ends, shape):
    shape(GOOD, f"rate {MBIT}mbit")
    shape(BAD, "rate 3mbit")
    measure(bandwidth, *ends(GOOD), COUNTED, until=FULL_SPEED)
    measure(bandwidth, *ends(BAD), COUNTED, until=THROTTLED)
    measure(bandwidth, *reversed(ends(BAD)), COUNTED, until=between(MBIT * 0.6, math.inf))


def test_timed_runs_on_all_rails_at_once(ends, shape):
    shape(GOOD, f"rate {MBIT}mbit")
    shape(BAD, "rate 3mbit")
    rails = [ends(GOOD), ends(BAD)]
    measure(bandwidth_together, rails, TIMED, until=lambda good, bad: FULL_SPEED(good) and THROTTLED(bad))


def test_a_lossy_rail_is_slow_and_counts_sequence_errors(guests, ends, shape):
    shape(BAD, f"rate {MBIT}mbit loss 3%")
    before = sequence_errors(guests[0], BAD)
    measure(bandwidth, *ends(BAD), COUNTED, until=between(0, MBIT / 2))
    assert sequence_errors(guests[0], BAD) > before


def test_a_bad_tail_shows_where_the_typical_latency_does_not(ends, shape):
    shape(BAD, "delay 900ms", only=EVERY_16TH_WRITE)
    measure(latency, *ends(GOOD), COUNTED, until=lambda good: good["p99_us"] < 400_000)
    measure(latency, *ends(BAD), COUNTED, until=lambda bad: bad["typical_us"] < 400_000 < bad["p99_us"])


def test_an_ipv6_gid_carries_the_traffic(guests, ends, shape):
    shape(GOOD, f"rate {MBIT}mbit", only=IPV6)
    measure(bandwidth, *ends(GOOD, IPV6_GID), COUNTED, until=FULL_SPEED)
    sent = re.findall(r"Sent (\d+) bytes", guests[0].sh(f"tc -s qdisc show dev {GOOD.netdev} parent 1:2"))
    assert int(sent[-1]) > COUNTED.message_bytes * COUNTED.iterations


def test_a_black_hole_gives_no_figure(ends, shape):
    shape(BAD, "loss 100%", only=ROCE)
    timed = bandwidth(*ends(BAD), TIMED)
    assert (timed.status, timed.detail) == (Status.FAILED, "no message was delivered")
    hung = latency(*ends(BAD), COUNTED._replace(patience=12))
    assert (hung.status, hung.figures) == (Status.TIMED_OUT, {})


def test_a_test_that_could_not_run_is_no_evidence(ends):
    sender, receiver = ends(GOOD)
    result = bandwidth(sender, receiver._replace(end=RailEnd("mlx5_9")), COUNTED)
    assert result.status is Status.CRASHED
    assert result.detail.startswith("b: IB device mlx5_9 not found")
    assert gpu_bandwidth(sender, receiver, COUNTED).status is Status.MISSING
