"""From the command line to a view: which sources it needs, and which nodes are asked first."""

from __future__ import annotations

import argparse
import calendar
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import date
from functools import partial
from typing import Callable, NamedTuple, cast

from gate.config.setup import Setup
from gate.config.values import parse_duration, parse_nodes
from gate.model.errors import GateError
from gate.model.nodeset import unfold
from gate.report.documents import Overview, View
from gate.report.job_documents import JobView, NcclLog, PortCell
from gate.report.layouts import history, job, nodes, overview, rails
from gate.report.page import Block, Row, Sheet
from gate.report.refresh import gated_nodes, note_gaps, one_wave, refresh, with_far_ends
from gate.report.selection import Selection, in_partitions, known_checks, known_nodes
from gate.report.sources import Sources
from gate.report.views.job import NO_DATABASE, find_job, job_view, read_run, recorded_nodes
from gate.report.views.nodes import named_nodes
from gate.report.views.overview import needs_attention
from gate.report.views.overview import overview as overview_view
from gate.report.views.rails import rails_view
from gate.scheduler.lookup import JobState


class Report(NamedTuple):
    document: View
    blocks: Iterable[Block]
    sheet: Sheet
    trouble: bool  # for --exit-code


class ReportBuilder:
    """answer gives the view that the flags ask for, and page all of them as HTML."""

    def __init__(self, arguments: argparse.Namespace, setup: Setup, stack: ExitStack) -> None:
        self.arguments, self.stack = arguments, stack
        self.named = None if arguments.nodes is None else list(parse_nodes(arguments.nodes))
        self.sources = Sources(setup, needs_config="config" in arguments)

    def _select(self, needs_slurm: bool) -> Selection:
        arguments, sources, chosen = self.arguments, self.sources, self.named
        checks = known_checks(arguments.check) if arguments.check else None
        ages = [
            None if age is None else parse_duration(age)
            for age in (arguments.older_than, arguments.newer_than)
        ]
        sources.ask_slurm(needs_slurm or bool(arguments.partition))
        sources.open_database(self.stack)
        if chosen:
            known_nodes(sources, chosen)
        if arguments.partition:
            chosen = in_partitions(sources, arguments.partition, chosen)
        return Selection(None if chosen is None else dict.fromkeys(chosen), checks, *ages)

    def _refresh(self, names: list[str], hurry: bool = False) -> bool:
        """Fetches from these nodes. False if the flags or this user's rights forbid it."""
        arguments, sources = self.arguments, self.sources
        refreshed = not arguments.no_refresh and refresh(sources, names, hurry and not arguments.refresh)
        if arguments.refresh and not refreshed:
            raise GateError(f"--refresh takes the config, and write access to {sources.database_path}")
        sources.open_database(self.stack)
        note_gaps(sources, names)
        return refreshed

    def _whole_fleet(self) -> Selection:
        selection = self._select(needs_slurm=True)
        self._refresh([node for node in gated_nodes(self.sources) if selection.has_node(node)], hurry=True)
        return selection

    def _find_job(self, asked: str, needed: bool = True) -> tuple[str, JobState | None, bool]:
        """Fetches from its nodes. Returns the id that the hooks know, Slurm's word, and whether it could fetch."""
        sources = self.sources
        state = find_job(sources, asked)
        id = state.id if state else asked
        known = [*unfold(state.nodes if state else ""), *recorded_nodes(sources, id), *(self.named or ())]
        # Without accounting, only the journals know where an old job ran, and one of them does not know all.
        # Nor does Slurm name the nodes of a job that a prolog has sent back to the queue.
        if not (state and state.nodes) and not self.named:
            known += one_wave(sources, gated_nodes(sources))
        refreshed = self._refresh(list(dict.fromkeys(known)))
        if needed and not (state or recorded_nodes(sources, id)):
            why = "".join(f"\ncould not see {text}" for text in sources.all_unseen())
            if not sources.database:
                raise GateError(f"no word of job {id} from Slurm, and {NO_DATABASE}{why}")
            hint = f"name its nodes, as in gate-report NODESET --job {id}"
            raise GateError(f"neither Slurm nor the fetched journals know job {id}; {hint}{why}")
        return id, state, refreshed

    def _windows(self, asked: str, follow_log: Callable[[list[PortCell]], NcclLog] | None) -> JobView:
        arguments, sources = self.arguments, self.sources
        id, state, refreshed = self._find_job(asked, needed=not arguments.nccl_log)
        against = getattr(arguments, "against", None)  # a program of an earlier release has no such argument
        good = read_run(sources, *self._find_job(against)[:2]) if against else None
        if good and good.id == id and arguments.restart is None:
            raise GateError("--against names the job itself; for an earlier run of it, add --restart")
        trace_seconds = sources.options["refresh_deadline"] if refreshed else 0
        view = job_view(sources, id, state, arguments.restart, trace_seconds, follow_log, good)
        sources.forget_map()
        return view

    def _job(self) -> Report:
        from gate.probes import nccl_log
        from gate.report.views import nccl

        arguments, sources = self.arguments, self.sources
        log = nccl_log.read(arguments.nccl_log) if arguments.nccl_log else None
        sources.open_database(self.stack)
        follow_log = partial(nccl.follow, sources, log) if log else None
        view = self._windows(arguments.job, follow_log) if arguments.job else None
        followed = view["nccl"] if view else follow_log([]) if follow_log else None
        windows: Row = view or {"job": None, "cells": [], "conclusions": []}
        view = cast(JobView, {**windows, **sources.document("job", nccl=followed)})
        trouble = any(each["kind"] not in ("nothing", "unknown") for each in view["conclusions"])
        trouble = trouble or bool(followed and followed["problems"])
        return Report(view, job.blocks(view, arguments.all), job.sheet(view), trouble)

    def _rails(self) -> Report:
        view = rails_view(self.sources, self._select(needs_slurm=False))
        weak = any(cell["falling"] or (cell["low"] and cell["in_last_sweep"]) for cell in view["cells"])
        trouble = weak or bool(view["fabric"])
        return Report(view, rails.blocks(view, self.arguments.all), rails.sheet(view), trouble)

    def _ago(self, flag: str) -> float | None:
        """The seconds that a flag gives, as such or as a date."""
        given = getattr(self.arguments, flag, None)
        if given is None or "-" not in given[1:]:
            return None if given is None else parse_duration(given)
        try:
            return max(self.sources.now - calendar.timegm(date.fromisoformat(given).timetuple()), 0)
        except ValueError:
            raise GateError(f"{given!r} is not a date such as 2026-03-01") from None

    def _period(self) -> float | None:
        seconds = self._ago("since")
        if seconds is not None and seconds <= (self._ago("until") or 0):
            raise GateError(
                "--since takes a period longer than nothing: a time before now and before --until"
            )
        return seconds

    def _history(self, seconds: float) -> Report:
        from gate.report.views.history import history_view, needs_a_look

        arguments = self.arguments
        table = arguments.table or "drains"
        with_jobs, ago = not arguments.csv or table == "jobs", self._ago("until") or 0
        view = history_view(self.sources, self._whole_fleet(), seconds, with_jobs, ago)
        if arguments.csv:  # which has no place for them
            view["unseen"] += [f"the whole period. {text}" for text in history.caveats(view)]
        return Report(
            view, history.blocks(view, arguments.all), history.sheet(view, table), needs_a_look(view)
        )

    def _nodes(self, lazily: bool) -> Report:
        selection = self._select(needs_slurm=self.arguments.exit_code)  # else silence would be good news
        refreshed = self._refresh(list(selection.nodes or ()))
        brief, entries = named_nodes(self.sources, selection, self.arguments.all)
        if refreshed:
            entries.kept = with_far_ends(self.sources, entries)
        view = cast(Overview, {**brief, "nodes": entries if lazily else list(entries)})
        return Report(view, nodes.blocks(view, self.arguments.all), nodes.sheet(view), needs_attention(brief))

    def answer(self, lazily: bool = False) -> Report:
        """lazily reads each named node only as it is printed, which must then be before the stack closes."""
        if self.arguments.job or self.arguments.nccl_log:
            return self._job()
        if seconds := self._period():
            return self._history(seconds)
        if self.arguments.rails:
            return self._rails()
        if self.named:
            return self._nodes(lazily)
        view = overview_view(self.sources, self._whole_fleet())
        return Report(
            view, overview.blocks(view, self.arguments.all), overview.sheet(view), needs_attention(view)
        )

    def page(self) -> str:
        from gate.report.html import page

        seconds, selection = self._period(), self._whole_fleet()
        asked = cast(JobView, self._job().document) if self.arguments.job or self.arguments.nccl_log else None
        return page(self.sources, selection, asked, self.arguments.all, seconds)
