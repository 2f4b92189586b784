"""How a probe declares a step of the ladder, and what the ladder gives it to work with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from gate.model.sweep import Status, SweepSettings
from gate.model.text import name_order, plural
from gate.policy.trials import Figure, Trial
from gate.probes.expected import gpu_memory_mark, wire_mark
from gate.probes.host import Launcher
from gate.probes.reading import NodeReading
from gate.probes.records import Result
from gate.probes.toolkit import Toolkit

Measured = TypeVar("Measured")
FleetLevels = Mapping[tuple[str, float], float]  # what rails have lately reached, by label and mark


def gpu_rail_mark(reading: NodeReading, rail: str) -> float | None:
    """The pass mark in Gb/s of this rail from its GPU's memory. None where the path gives none."""
    mark = wire_mark(reading.rails[rail], reading.document["rails"][rail]["rate"])
    path = reading.gpu_path(rail)
    return gpu_memory_mark(mark, path) if mark and path is not None else None


class Participant(Protocol):
    toolkit: Toolkit
    reading: NodeReading

    def link_speeds(self) -> Mapping[str, float | None]:
        """GT/s of each PCI function's link at this moment."""


class Assignment(NamedTuple):
    """One run of a step."""

    step: str
    nodes: Sequence[Participant]  # in the same order in both directions
    rails: Sequence[str]
    backwards: bool  # the last node sends
    rules: SweepSettings
    base_port: int  # of the node that receives
    launch: Launcher | None  # for a step with one_job
    message_bytes: int | None = None  # in place of the step's usual size

    def mark(self, rail: str) -> float | None:
        """The pass mark in Gb/s of this rail alone: the lowest of the nodes'."""
        own = self.nodes[0].reading.marks.get(rail)
        return own and min(node.reading.marks.get(rail, own) for node in self.nodes)

    def gpu_mark(self, rail: str) -> float | None:
        """The same from a GPU's memory. None where the path gives none."""
        return gpu_rail_mark(self.nodes[0].reading, rail)

    def trial(self, result: Result, value: float | None, mark: float | None, unit: str) -> Trial:
        """A trial that is bad if the run gave no figure, or if the value is under the mark."""
        place = f"{plural('rail', len(self.rails))} {' '.join(sorted(self.rails, key=name_order))}"
        trial = self.trial_of(result, [] if value is None else [Figure(place, value, mark, unit)])
        return trial._replace(expected=mark, unit=unit)

    def trial_of(self, result: Result, figures: Sequence[Figure]) -> Trial:
        """The same with any number of figures, of which the first is on record."""
        a, *partners = dict.fromkeys(end.node for end in result.ends)
        failure = "" if result.status is Status.OK else f"{result.status.value}: {result.detail}"
        return Trial(
            self.step,
            a,
            partners[0] if partners else None,
            result.status,
            failure or next(filter(None, map(Figure.shortfall, figures)), ""),
            rail=self.rails[0] if len(self.rails) == 1 else None,
            value=figures[0].value if figures else None,
            expected=figures[0].mark if figures else None,
            unit=figures[0].unit if figures else None,
            time=result.started,
            body=result.as_dict(),
            others=tuple(partners[1:]),
            failed_on=result.failed_on,
            figures=() if failure else tuple(figures),
        )


@dataclass(frozen=True)
class Step(Generic[Measured]):
    name: str
    tool: str
    package: str  # what gate doctor tells a site to install
    run: Callable[[Assignment], Measured]
    judge: Callable[[Assignment, Measured], Iterable[Trial]]
    nodes: int = 2
    # A run for each rail, one for all at once, both of those, or one run that uses no rail.
    rails: Literal["each", "all", "each+all", "none"] = "each"
    both_ways: bool = False
    needs_gpu: bool = False
    options: tuple[str, ...] = ()  # to look for in the tool's --help, since only some builds have them
    needs_option: str | None = None  # one of those
    one_job: bool = False  # its nodes must be in one Slurm job, as for MPI
    sizes: tuple[int, ...] = ()  # the other message sizes at which an acceptance runs it
    required: bool = False  # it cannot be skipped, and only a rail that passes it goes on to the others
    compare: Callable[[Sequence[Trial], FleetLevels], Iterable[Trial]] | None = None  # judges all its runs
