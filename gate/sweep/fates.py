"""Why one of the sweep's jobs did not start or was ended, as the controller has it."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial

from gate.scheduler import jobs
from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.jobs import Fate
from gate.sweep.admission import Ticket
from gate.sweep.remote import Agent, AgentLost
from gate.sweep.terms import Obstacle, Terms
from gate.sweep.threads import Fresh

# The families of Slurm's reason codes that stand for a setting, and not for a wait in the queue.
_SETTING = re.compile(r"(QOS|Assoc|Partition|Account|Invalid|Max|BadConstraints)\w*")
_POLL_SECONDS = 2
_ADVICE = "under [sweep], set partition or job_options to what Slurm allows"


def _held_back(fate: Fate, terms: Terms) -> Obstacle | None:
    if fate.started or not _SETTING.fullmatch(fate.reason):
        return None
    under = f"partition {terms.partition}" + (f" and qos {terms.qos}" if terms.qos else "")
    what = f"under {under}, Slurm holds the sweep's job back for {fate.reason}"
    return Obstacle(what, f"raise that limit, or {_ADVICE}")


class Fates:
    """A cause is an Obstacle if it is a setting, a text if it will pass, and None if it may be the node's."""

    def __init__(self, commands: Commands, name: str) -> None:
        self._read = Fresh(partial(jobs.fates, commands, name))
        self._settled: set[str] = set()  # the ids of those that have started or been given up

    def _of_request(self, ticket: Ticket) -> Fate | None:
        """The jobs of one sweep share a name, so one that has not told its id is known by its nodes."""
        fresh = (fate for fate in reversed(self._read()) if fate.id not in self._settled)
        return next(
            (fate for fate in fresh if set(jobs.unfold(fate.asked_for)) == set(ticket.where.nodes)), None
        )

    def note_start(self, job: str) -> None:
        self._settled.add(job)

    def watch(self, holder: Agent, ticket: Ticket) -> Obstacle | None:
        """Withdraws a job for named nodes as soon as a limit holds it back: they may be undrained for it."""
        with suppress(SlurmError):
            while ticket.where.nodes and holder.is_awaited(_POLL_SECONDS):
                fate = self._of_request(ticket)
                if not fate or fate.started:
                    break
                if obstacle := _held_back(fate, ticket.terms):
                    self._settled.add(fate.id)
                    holder.end()
                    return obstacle
        return None

    def why_absent(self, holder: Agent, ticket: Ticket, lost: AgentLost) -> Obstacle | str | None:
        """Only a job that got its nodes can have failed for their sake, as at a site's prolog."""
        try:
            fate = self._of_request(ticket)
        except SlurmError:
            return str(lost)
        if not fate:
            return Obstacle(f"Slurm did not take the sweep's job ({holder.remarks})", _ADVICE)
        self._settled.add(fate.id)
        if fate.started:
            return f"the sweep's job {fate.id} was preempted" if fate.preempted else None
        return _held_back(fate, ticket.terms) or f"{lost} ({fate.reason})"

    def why_ended(self, job: str, terms: Terms, wanted: float) -> Obstacle | str | None:
        """wanted is the time limit that the job would have had without the site's."""
        try:
            fate = next((fate for fate in self._read() if fate.id == job), None)
        except SlurmError:
            return None
        if fate and fate.reason == "TimeLimit":
            setting = terms.time_limit if terms.longest < wanted else "job_time under [sweep]"
            return Obstacle(f"the sweep's job {job} ran out of time", f"raise {setting}")
        return f"the sweep's job {job} was preempted" if fate and fate.preempted else None
