"""The PCIe errors of a job's windows that no check judges: those that were corrected, or were not fatal."""

from __future__ import annotations

from collections.abc import Iterator

from gate.checks.window import passes
from gate.report.causes.records import Evidence, JobRun, LikelyCause, LookedAt, NotSeen, Weight
from gate.report.sources import Sources
from gate.store.fleet.nodes import PciePath

KIND = "pcie"
_WHAT = "the PCIe error counters"
# Each counter's words, and its count and count an hour for a possible cause. They are rules of thumb.
_COUNTERS = {"aer_correctable": ("corrected", (1000, 100)), "aer_nonfatal": ("non-fatal", (10, 1))}
# About what the bit error rate that PCIe allows, 1e-12, gives at 32 GT/s on 16 lanes.
_LIKELY_PER_HOUR = 1800
_ACTION = "Reseat the card, riser or PCIe cable there."


def _place(address: str, below: list[PciePath]) -> str:
    """As in "the root port 0000:10:01.0 of gpu0 and mlx5_0"."""
    names = " and ".join(dict.fromkeys(path["name"] or str(path["device"]) for path in below))
    kind = next((hop["kind"] for path in below for hop in path["hops"] if hop["address"] == address), None)
    if kind == "endpoint":
        return f"{names} ({address})"
    return f"the {kind} {address} of {names}" if kind else address


def causes(sources: Sources, run: JobRun) -> Iterator[Evidence]:
    for node, window in run.windows.items():
        if window.get("pcie_read", True):
            yield LookedAt(_WHAT, [node])
        else:
            yield NotSeen(_WHAT, "the kernel shows none", [node])
        seconds = window["seconds"] or 0
        for moved in window["pcie"]:
            if moved["unreadable"] or moved["reloaded"]:
                yield NotSeen(f"some of {_WHAT}", "they could not be read at both ends of the job", [node])
            for counter, (words, threshold) in _COUNTERS.items():
                if not passes(count := moved["deltas"].get(counter, 0), threshold, seconds):
                    continue
                address, paths = str(moved["device"]), sources.status(node).get("paths", [])
                below = [path for path in paths if any(hop["address"] == address for hop in path["hops"])]
                often = count * 3600 >= _LIKELY_PER_HOUR * seconds
                cause = LikelyCause(
                    KIND,
                    Weight.LIKELY if often else Weight.POSSIBLE,
                    [node],
                    f"A PCIe link: on {node}, {_place(address, below)} counted {count:,} {words} errors.",
                    _WHAT,
                    _ACTION,
                    f"PCIe links: {{nodes}} counted many {words} errors.",
                )
                yield run.tempered(cause, in_network=bool(below) and all(p["role"] != "gpu" for p in below))
