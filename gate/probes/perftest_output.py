"""perftest's text tables. Its JSON is not valid before release 24.01, and records no unit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gate.probes.records import MAX_TOOL_OUTPUT, refuse_oversize

# What older releases call MB/sec is MiB/sec too.
_GBPS = {"Gb": 1.0, "MB": 2**20 * 8 / 1e9, "MiB": 2**20 * 8 / 1e9}
_BANDWIDTH_HEADER = re.compile(r"BW average\[(Gb|MB|MiB)/sec\]")
_LATENCY_HEADER = re.compile(r"t_typical\[usec\]")
_COUNT = re.compile(r"[0-9]{1,20}")
_FIGURE = re.compile(r"[0-9]{1,20}\.[0-9]{1,9}")


class BandwidthRow(NamedTuple):
    message_bytes: int
    iterations: int
    gbps: float  # The average; a timed run has no peak.


class LatencyRow(NamedTuple):
    """Half of the round trip."""

    message_bytes: int
    iterations: int
    min_us: float
    max_us: float
    typical_us: float
    mean_us: float
    p99_us: float
    p999_us: float


def bandwidth_rows(output: str) -> list[BandwidthRow]:
    return [
        BandwidthRow(int(cells[0]), int(cells[1]), float(cells[3]) * _GBPS[header[1]])
        for header, cells in _rows(output, _BANDWIDTH_HEADER, 5)
        if _FIGURE.fullmatch(cells[3])
    ]


def latency_rows(output: str) -> list[LatencyRow]:
    rows = []
    for _, cells in _rows(output, _LATENCY_HEADER, 9):
        figures = cells[2:6] + cells[7:]  # The standard deviation between them can be nan.
        if all(map(_FIGURE.fullmatch, figures)):
            rows.append(LatencyRow(int(cells[0]), int(cells[1]), *map(float, figures)))
    return rows


def _rows(output: str, heading: re.Pattern[str], width: int) -> Iterator[tuple[re.Match[str], list[str]]]:
    refuse_oversize(output, MAX_TOOL_OUTPUT, "perftest's output")
    header = None
    for line in output.splitlines():
        header = heading.search(line) or header
        cells = line.split()
        if header and len(cells) == width and all(map(_COUNT.fullmatch, cells[:2])):
            yield header, cells
