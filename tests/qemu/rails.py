"""The sweep's probes with real perftest on Soft-RoCE.

Rails are shaped far below what emulation can carry, so that the shaping sets the figures and load does not.
"""

import pytest

from gate.sweep.probes.perftest import Settings, Side, bandwidth, bandwidth_together, gpu_bandwidth, latency
from gate.sweep.probes.records import RailEnd, Status
from gate.sweep.probes.station import survey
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
EVERY_16TH_WRITE = f"{ROCE} match u8 0x0a 0xff at 28 match u32 0 0x0f at 36"


@pytest.fixture(scope="module")
def stations(guests):
    return [survey(guest, seconds=90) for guest in guests]


@pytest.fixture
def ends(guests, stations):
    """Gives both sides of a rail. Afterwards no tool may be running."""

    def of(rail, gid=IPV4_GID):
        node = rail.number
        end = RailEnd(rail.device, 1, gid, gid == IPV6_GID, numa_node=node, cpus=str(node), gpu=rail.gpu)
        return [Side(station, end) for station in stations]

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


def figures(result):
    assert result.status is Status.OK, result
    return result.figures


def mbit(result):
    return figures(result)["gbps"] * 1000


def sequence_errors(guest, rail):
    return int(guest.sh(f"cat /sys/class/infiniband/{rail.device}/ports/1/hw_counters/rcvd_seq_err"))


def test_the_throttled_rail_of_two_is_found_in_its_direction_only(ends, shape):
    shape(GOOD, f"rate {MBIT}mbit")
    shape(BAD, "rate 3mbit")
    assert MBIT / 2 < mbit(bandwidth(*ends(GOOD), COUNTED)) < MBIT * 1.1
    assert 1.5 < mbit(bandwidth(*ends(BAD), COUNTED)) < 3.3
    assert mbit(bandwidth(*reversed(ends(BAD)), COUNTED)) > MBIT / 2


def test_timed_runs_on_all_rails_at_once(ends, shape):
    shape(GOOD, f"rate {MBIT}mbit")
    shape(BAD, "rate 2mbit")
    good, bad = map(mbit, bandwidth_together([ends(GOOD), ends(BAD)], TIMED))
    assert 1 < bad < 3 < good < MBIT * 1.5


def test_a_lossy_rail_is_slow_and_counts_sequence_errors(guests, ends, shape):
    shape(BAD, f"rate {MBIT}mbit loss 3%")
    before = sequence_errors(guests[0], BAD)
    assert mbit(bandwidth(*ends(BAD), COUNTED)) < MBIT / 2
    assert sequence_errors(guests[0], BAD) > before


def test_a_bad_tail_shows_where_the_typical_latency_does_not(ends, shape):
    shape(BAD, "delay 900ms", only=EVERY_16TH_WRITE)
    good, bad = (figures(latency(*ends(rail), COUNTED)) for rail in RAILS)
    assert max(good["p99_us"], bad["typical_us"]) < 400_000 < bad["p99_us"]


def test_an_ipv6_gid_carries_the_traffic(ends, shape):
    shape(GOOD, f"rate {MBIT}mbit", only="match u8 0x60 0xf0 at 0")
    assert MBIT / 2 < mbit(bandwidth(*ends(GOOD, IPV6_GID), COUNTED)) < MBIT * 1.1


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
