"""The GPUs of a job: one line, or with --all a row for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gate.model.record import GpuJson
from gate.model.text import counted
from gate.report.causes.gpus import nvlink_errors, throttled_share
from gate.report.page import Block, Cell, Table, Words, compact

_COLUMNS = ("*NODE", "GPU", ">CHECKS", ">MHZ", ">DEGREES", ">LIMIT W", ">POWER", ">HEAT", ">NVLINK")


def _range(values: Iterable[float | None], form: str = "{:.0f}") -> str | None:
    known = [value for value in values if value is not None]
    return " to ".join(dict.fromkeys(map(form.format, (min(known), max(known))))) if known else None


def _shares(gpus: Sequence[GpuJson], reason: str) -> str | None:
    return _range((throttled_share(gpu, reason) for gpu in gpus), "{:.0%}")


def _row(node: str, gpu: GpuJson) -> list[Cell]:
    errors = nvlink_errors(gpu)
    levels = _range([gpu["clock"]]), gpu["temperature"], gpu["power_limit"]
    counts = _shares([gpu], "power"), _shares([gpu], "thermal"), errors and compact(errors)
    return [node, gpu["device"], gpu["readings"], *levels, *counts]


def blocks(by_node: Mapping[str, Sequence[GpuJson]], everything: bool) -> Iterator[Block]:
    if not (gpus := [gpu for own in by_node.values() for gpu in own]):
        return
    if everything:
        yield Table(_COLUMNS, [_row(node, gpu) for node, own in by_node.items() for gpu in own])
        yield Words("POWER and HEAT are the shares of the time throttled, and NVLINK counts errors.", "faint")
        return
    figures = {
        "{} MHz at work": _range(gpu["clock"] for gpu in gpus),
        "{} C at the most": _range(gpu["temperature"] for gpu in gpus),
        "throttled by power for {} of the time": _shares(gpus, "power"),
        "by heat for {}": _shares(gpus, "thermal"),
    }
    known = ", ".join(text.format(figure) for text, figure in figures.items() if figure)
    yield Words(f"{counted(len(gpus), 'GPU')}: {known or 'NVML gave no figures'}.")
