"""Whatever figures a tool prints, among whatever chatter, the parser returns those figures."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gate.probes import nccl_log, nccl_tests, nvbandwidth
from gate.probes.perftest_output import bandwidth_rows, latency_rows

patient = settings(deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
FIGURES = st.integers(0, 10**8).map(lambda hundredths: hundredths / 100)
COUNTS = st.integers(1, 2**36)
CHATTER = ["", "-" * 80, "srun: Job step 7 is starting", "Conflicting CPU frequency values: 800.0 != 3400.0"]


def printed(data, lines):
    ending = data.draw(st.sampled_from(["\n", "\r\n"]))
    return "".join(f"{line}{ending}{data.draw(st.sampled_from(CHATTER))}{ending}" for line in lines)


@patient
@given(st.data(), st.lists(st.tuples(COUNTS, COUNTS, FIGURES)), st.sampled_from(["Gb", "MB", "MiB"]))
def test_perftest_bandwidth(data, rows, unit):
    header = f" #bytes #iterations BW peak[{unit}/sec] BW average[{unit}/sec] MsgRate[Mpps]"
    lines = [f" {size}  {count}  0.00  {average:.2f}\t\t 0.001" for size, count, average in rows]
    scale = 1 if unit == "Gb" else 0.008388608
    expected = [(size, count, pytest.approx(average * scale)) for size, count, average in rows]
    assert bandwidth_rows(printed(data, [header, *lines])) == expected


@patient
@given(st.data(), st.tuples(*[FIGURES] * 6), st.sampled_from(["0.12", "nan", "-nan"]))
def test_perftest_latency(data, figures, deviation):
    cells = [f"{figure:.2f}" for figure in figures]
    row = "\t".join(["2", "1000", *cells[:4], deviation, *cells[4:]])
    assert latency_rows(printed(data, [" #bytes #iterations t_typical[usec]", row])) == [(2, 1000, *figures)]


@patient
@given(st.data(), st.lists(FIGURES, min_size=1, max_size=8))
def test_nvbandwidth_as_text_and_as_json(data, row):
    name, cells = nvbandwidth.TO_GPU, [f"{figure:.2f}" for figure in row]
    devices = [f"{n}: NVIDIA H100 (00000000:{n + 0xA0:x}:00)" for n in range(len(row))]
    case = {"name": name, "status": "Passed", "bandwidth_matrix": [cells]}
    document = json.dumps({"nvbandwidth": {"GPU Device list": devices, "testcases": [case]}})
    table = [
        f"Running {name}.",
        " ".join(map(str, range(len(row)))),
        " ".join(["0", *cells]),
        f"SUM {name} 1",
    ]
    for lines in ([document], [*(f"Device {device}" for device in devices), *table]):
        found = nvbandwidth.figures(nvbandwidth.parse(printed(data, lines)))
        assert found == {f"host>0000:{n + 0xA0:x}:00.0": figure for n, figure in enumerate(row)}


@patient
@given(st.data(), st.lists(st.tuples(COUNTS, FIGURES, FIGURES)), st.integers(0, 2))
def test_nccl_tests_in_any_layout(data, rows, columns):
    names, cells = (" ".join(words[:columns]) for words in (["redop", "root"], ["sum", "-1"]))
    lines = [f"{size} 1 float {cells} 9.5 {alg:.2f} {bus:.2f} N/A 9.9 0.01 0.02 0" for size, alg, bus in rows]
    header = f"# size count type {names} time algbw busbw #wrong time algbw busbw #wrong"
    assert nccl_tests.parse(printed(data, [header, *lines, "# Avg bus bandwidth : 1.5"])) == (rows, None, 1.5)


@patient
@given(st.data(), st.lists(st.tuples(st.none() | st.integers(0, 1), st.booleans()), min_size=1, max_size=6))
def test_nccl_log_in_any_order(data, ways):
    """A rank's way is the index of its HCA, or None for a socket, and whether it has GPUDirect."""
    hcas, lines, expected = (("mlx5_1", 1), ("mlx5_10", 2)), [], []
    for rank, (index, direct) in enumerate(ways):
        host, gpu, direct = f"n{rank // 2}", rank % 2, direct and index is not None
        way = "Socket/0" if index is None else f"IB/{index}" + "/GDRDMA" * direct
        lines += [
            f"{host}:{70 + gpu}:9 [{gpu}] NCCL INFO {message}"
            for message in (
                "NET/IB : Using [0]mlx5_1:1/IB [1]mlx5_10:2/IB [RO]; OOB eth0:10.0.0.1<0>",
                f"comm 0x1 rank {rank} nranks 6 cudaDev {gpu} busId {gpu + 1}b000 - Init COMPLETE",
                f"Channel 00/0 : {rank}[{gpu}] -> 5[1] [send] via NET/{way}",
            )
        ]
        network, used = ("Socket", ()) if index is None else ("IB", (hcas[index],))
        expected.append((rank, host, 70 + gpu, f"0000:{gpu + 1}b:00.0", network, hcas, used, direct))
    assert nccl_log.parse(printed(data, data.draw(st.permutations(lines)))) == expected
