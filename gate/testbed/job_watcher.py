"""Why one of the sweep's jobs did not start or was ended, as the controller has it."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from functools import partial

from gate.model.nodeset import unfold
from gate.scheduler import jobs
from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.jobs import JobStatus
from gate.scheduler.slurm import Slurm
from gate.testbed.admission import Submission
from gate.testbed.protocol import Refused, Unavailable
from gate.testbed.remote import Agent, AgentLost
from gate.testbed.terms import Obstacle, Terms
from gate.testbed.threads import SharedReading

# The families of Slurm's reason codes that stand for a setting, and not for a wait in the queue.
_SETTING = re.compile(r"(QOS|Assoc|Partition|Account|Invalid|Max|BadConstraints)\w*")
_POLL_SECONDS = 2
_ADVICE = "under [sweep], set partition or job_options to what Slurm allows"


def _kept_back(found: JobStatus, terms: Terms) -> Refused | None:
    if found.started or not _SETTING.fullmatch(found.reason):
        return None
    under = f"partition {terms.partition}" + (f" and qos {terms.qos}" if terms.qos else "")
    what = f"under {under}, Slurm holds the sweep's job back for {found.reason}"
    return Refused(Obstacle(what, f"raise that limit, or {_ADVICE}"))


def _preemption(job: JobStatus) -> Unavailable | None:
    return Unavailable(f"the sweep's job {job.id} was preempted") if job.preempted else None


class JobWatcher:
    """A cause is Refused if it is a setting, Unavailable if it will pass, and None if it may be the node's."""

    def __init__(self, commands: Commands, name: str) -> None:
        self._read = SharedReading(partial(jobs.job_statuses, commands, name))
        self._slurm, self._began = Slurm(commands), int(time.time())
        self._settled: set[str] = set()  # the ids of those that have started or been given up

    def _of_request(self, submission: Submission) -> JobStatus | None:
        """The jobs of one sweep share a name, so one that has not told its id is known by its nodes."""
        nodes = set(submission.where.nodes)
        fresh = (job for job in reversed(self._read()) if job.id not in self._settled)
        return next((job for job in fresh if set(unfold(job.asked_for)) == nodes), None)

    def note_start(self, job: str) -> None:
        self._settled.add(job)

    def watch(self, keeper: Agent, submission: Submission) -> None:
        """Withdraws a job for named nodes, and raises, once a limit keeps it back: they may be undrained."""
        with suppress(SlurmError):
            while submission.where.nodes and keeper.is_awaited(_POLL_SECONDS):
                found = self._of_request(submission)
                if not found or found.started:
                    break
                if refused := _kept_back(found, submission.terms):
                    self._settled.add(found.id)
                    keeper.end()
                    raise refused

    def why_absent(self, keeper: Agent, submission: Submission, lost: AgentLost) -> Unavailable | None:
        """Only a job that got its nodes can have failed for their sake, as at a site's prolog."""
        try:
            found = self._of_request(submission)
            if not found and self._slurm.controller_started() > self._began:
                return Unavailable("Slurm's controller has restarted, and lost the sweep's job")
        except SlurmError:
            return Unavailable(lost)
        if not found:
            return Refused(Obstacle(f"Slurm did not take the sweep's job: {keeper.remarks}", _ADVICE))
        self._settled.add(found.id)
        if found.started:
            return _preemption(found)
        return _kept_back(found, submission.terms) or Unavailable(f"{lost} (Slurm's reason: {found.reason})")

    def why_ended(self, job: str, terms: Terms, wanted: float) -> Unavailable | None:
        """wanted is the time limit that the job would have had without the site's."""
        try:
            found = next((found for found in self._read() if found.id == job), None)
        except SlurmError:
            return None
        if found and found.reason == "TimeLimit":
            setting = terms.time_limit if terms.longest < wanted else "job_time under [sweep]"
            return Refused(Obstacle(f"the sweep's job {job} ran out of time", f"raise {setting}"))
        return _preemption(found) if found else None
