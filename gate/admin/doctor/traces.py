"""Sets the jobs that Slurm has run on this node beside what the hooks have left in its state folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from gate.admin.doctor.entries import Wiring, read_code
from gate.admin.doctor.host import PROBLEM, UNKNOWN, Advice, Host
from gate.admin.doctor.storage import has_room
from gate.config.cache import last_good_settings
from gate.config.setup import DEFAULT_CONFIG, Setup
from gate.inspection import inspect
from gate.model.text import plural
from gate.model.window import NO_SNAPSHOT
from gate.node.reader import Request
from gate.scheduler.commands import SlurmError
from gate.scheduler.lookup import jobs_on, node_start
from gate.store.journal import Journal
from gate.store.snapshots import Snapshots

# A job that was cancelled or has failed may never have reached our hooks.
_ENDED = ("COMPLETED", "TIMEOUT")
# One hook that ran out of time is no fault of the wiring.
_LATEST_JOBS = 3
# Before 23.11, nothing tells when slurmd has read a changed slurm.conf.
_RECONFIGURE_SECONDS = 600


class _Traces:
    """A node's jobs, and what the hooks have left in its state folder, at one moment."""

    def __init__(self, host: Host, setup: Setup, hook: str, since: float) -> None:
        self.hook, self.since = hook, since  # from when on that hook should have run
        self.jobs = jobs_on(host.slurm.commands, setup.node)
        self.any_hook = last_good_settings(setup) is not None
        self.snapshots: dict[str, float] = {}  # by job: when it was taken
        with suppress(OSError):
            for entry in os.scandir(Snapshots(setup.state_dir).folder):
                if (job := entry.name.partition(".")[0]) and not entry.name.endswith(".shared"):
                    with suppress(OSError):  # its epilog has just taken it
                        self.snapshots[job] = entry.stat().st_mtime
        self.ran = {
            "prolog": set(self.snapshots),
            "epilog": set[str](),
        }  # the jobs for which each hook has run
        self.refused: set[tuple[str, int]] = set()  # job and restart count
        self.last_epilog = 0.0
        for record in Journal(setup.state_dir).records():
            job, by = str(record.get("job")), record["hook"]
            self.ran.get(by, set()).add(job)
            if by == "epilog":
                self.last_epilog = max(self.last_epilog, record["time"])
                if (record.get("window") or {}).get("missing") != NO_SNAPSHOT:
                    self.ran["prolog"].add(job)
            failed = any(finding["severity"] == "fail" for finding in record["findings"])
            if by == "prolog" and failed and record.get("action") == "drained":
                self.refused.add((job, record.get("restart") or 0))

    def unseen(self) -> set[str]:
        """The latest jobs that are past the hook, if it has left a trace of none."""
        states = (*_ENDED, "RUNNING") if self.hook == "prolog" else _ENDED
        # Slurm 22.05 itself skips the prologs of some requeued jobs.
        due = [
            job.id
            for job in self.jobs
            if job.state in states and job.start > self.since and not job.is_sweep and not job.restart
        ]
        latest = set(due[-_LATEST_JOBS:])
        return latest if latest.isdisjoint(self.ran[self.hook]) else set()

    def abandoned(self) -> set[str]:
        """Jobs that Slurm has forgotten, whose snapshot no epilog has fetched. Only root sees every job."""
        if self.hook != "epilog" or os.geteuid():
            return set()
        since, known = max(self.since, self.last_epilog), {job.id for job in self.jobs}
        return {job for job, taken in self.snapshots.items() if taken > since and job not in known}

    def let_through(self) -> set[str]:
        """Jobs that the prolog has refused, and that ran. A first node may end a short script in any case."""
        return {
            job.id
            for job in self.jobs
            if self.hook == "prolog"
            and job.start > self.since
            and (job.id, job.restart) in self.refused
            and (job.state == "RUNNING" or (job.state == "COMPLETED" and job.alone))
        }


def _hooks_setup(host: Host, wired: Wiring) -> Setup | None:
    """Where the hook keeps its state. None where its traces cannot be judged; other findings say why."""
    setup = host.setup
    config, state_dir = (
        wired.variables.get(name, usual).replace("%n", setup.node)
        for name, usual in (("GATE_CONFIG", DEFAULT_CONFIG), ("GATE_STATE_DIR", setup.state_dir))
    )
    code = "\n".join([*map(read_code, wired.route), read_code(host.defaults_path, head=b"")])
    judged = (
        os.path.realpath(config) == os.path.realpath(setup.config)
        and not re.search(r"GATE_STATE_DIR=\S*[$`]", code)  # a folder that only the shell can work out
        and has_room(state_dir)
        and (os.access(state_dir, os.R_OK | os.X_OK) or not os.path.exists(state_dir))
    )
    return setup._replace(state_dir=state_dir) if judged else None


def _changed(path: str | None) -> float:
    with suppress(OSError):
        if path:
            return max(os.stat(path).st_ctime, os.lstat(path).st_ctime)
    return 0


def _in_place_since(host: Host, wired: Wiring, slurmd_start: float) -> float:
    """A job from before an installation, a repair of the wiring or a reboot says nothing."""
    files = (*wired.route, wired.command, host.setup.config, host.defaults_path)
    since, edited = max(slurmd_start, *map(_changed, files)), _changed(host.slurm_conf_path)
    # Slurm's times are cut to seconds.
    return max(since, edited + _RECONFIGURE_SECONDS) if edited > slurmd_start + 1 else since


def _leaves_traces(host: Host, hook: str, traces: _Traces) -> bool:
    """Whether the hook would have left a trace of a job here. Without devices, it only caches its settings."""
    settings = host.settings
    if settings.profile and not settings.profile.devices:
        return not traces.any_hook and any(hook in check["hooks"] for check in settings.site_checks)
    if not traces.any_hook:
        return True
    inspection = inspect(host.setup.root, settings, Request(None, counters=True))
    return bool(inspection.facts.counters if hook == "prolog" else inspection.profile.devices)


def _named(jobs: set[str]) -> str:
    latest = sorted(jobs, key=lambda job: (len(job), job))[-_LATEST_JOBS:]
    return f"{plural('job', len(latest))} {', '.join(latest)}"


def _of_hook(host: Host, wired: Wiring, setup: Setup, since: float) -> Iterator[Advice]:
    first = _Traces(host, setup, wired.hook, since)
    if not (first.unseen() or first.abandoned() or first.let_through()):
        return
    # A job may have started or ended between Slurm's answer and the look at the folder.
    second, script = _Traces(host, setup, wired.hook, since), wired.route[0]
    missed = (first.unseen() & second.unseen()) or (first.abandoned() & second.abandoned())
    if missed and _leaves_traces(host, wired.hook, second):
        what = f"{_named(missed)} ran here, and gate-{wired.hook} has left no trace in {setup.state_dir}"
        fix = f"see that {script} reaches the gate for every job, and read journalctl -t slurm-gate"
        yield Advice(PROBLEM, "hooks.ran", what, fix)
    if jobs := first.let_through() & second.let_through():
        what = f"{_named(jobs)} ran here after gate-prolog's refusal"
        yield Advice(PROBLEM, "hooks.refusal", what, f"see that {script} fails when the gate's entry does")


def recent_jobs(host: Host) -> Iterator[Advice]:
    """Findings on a prolog or epilog that slurm.conf leads to, but that has not done its work."""
    slurm = host.slurm_config
    if not (slurm and host.is_compute_node) or host.config_error:
        return
    # Otherwise Slurm does not run the prolog everywhere, or does not say when it has ended.
    hooks = ("prolog", "epilog") if slurm.waits_for_prologs else ("epilog",)
    try:
        start = node_start(host.slurm.commands, host.setup.node)
        for wired in host.wirings:
            if start and wired.hook in hooks and wired.route and (setup := _hooks_setup(host, wired)):
                yield from _of_hook(host, wired, setup, _in_place_since(host, wired, start.slurmd))
    except SlurmError as error:
        yield Advice(UNKNOWN, "hooks.ran", f"whether the hooks have run is unchecked: {error}", "ask again")
