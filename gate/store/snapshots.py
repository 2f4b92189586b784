"""The counters at the start of each run of a job, kept until its epilog."""

from __future__ import annotations

import os

from gate import files
from gate.model.job import Job
from gate.model.window import SNAPSHOT_VERSION
from gate.typed import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from gate.model.gpu_usage import GpuNotes
    from gate.model.record import GpuJson, Snapshot

_KEYS = {"time", "boot", "uptime", "sequence", "counters", "instances"}
_SHARED = ".shared"
# A snapshot that no epilog has fetched by then has lost its job.
_STALE_SECONDS = 60 * 86400


class Snapshots:
    """A file is named JOB.RESTART.BOOT, and an empty one beside it says that another job overlapped."""

    def __init__(self, state_dir: str) -> None:
        self.folder = os.path.join(state_dir, "snapshots")
        # Apart from the snapshots, so that a health check cannot bring back one that an epilog has just taken.
        self._gpu_folder = os.path.join(state_dir, "gpus")

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.folder)
        except OSError:
            return []

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _read(self, name: str) -> Snapshot | None:
        stored = files.read_json(self._path(name)) or {}
        sound = stored.get("version") == SNAPSHOT_VERSION and stored.keys() >= _KEYS
        return cast("Snapshot", stored) if sound else None

    def save(self, job: Job, snapshot: Snapshot) -> None:
        boot = "." + (snapshot["boot"] or "")[:8]
        own = f"{job.id}.{job.restart or 0}{boot}"
        files.write_json(self._path(own), snapshot)
        # Listed after the write, so that of two jobs that start together at least one sees the other.
        names = self._names()
        others = [name for name in names if name.endswith(boot) and not name.startswith((".", f"{job.id}."))]
        for name in [*others, own] if others else []:
            if name + _SHARED not in names:
                os.close(os.open(self._path(name + _SHARED), os.O_CREAT | os.O_WRONLY, 0o644))

    def take(self, job: Job) -> Snapshot | None:
        """The run's snapshot, with "restart" and "shared". It and those of earlier runs are removed."""
        runs = {}
        for name in self._names():
            id, _, rest = name.partition(".")
            restart = rest.partition(".")[0]
            if id == job.id and restart.isdecimal() and (job.restart is None or int(restart) <= job.restart):
                runs[name] = int(restart)
        saved = [name for name in runs if not name.endswith(_SHARED)]
        newest = max(saved, key=runs.__getitem__, default=None)
        snapshot = self._read(newest) if newest else None
        for name in runs:
            files.remove(self._path(name))
        # When a job is requeued, its epilog already sees the next run's count.
        if not newest or runs[newest] < (job.restart or 0) - 1 or not snapshot:
            return None
        if usage := self._gpu_usage(snapshot):
            files.remove(self._gpu_path(snapshot))
        return {**snapshot, "restart": runs[newest], "shared": newest + _SHARED in runs, "gpu_usage": usage}

    def _gpu_path(self, start: Snapshot) -> str:
        return os.path.join(self._gpu_folder, str(start["time"]))

    def gpu_notes(self, start: Snapshot) -> GpuNotes | None:
        """What the health checks have noted of the GPUs since this snapshot."""
        stored = files.read_json(self._gpu_path(start)) or {}
        sound = all(isinstance(stored.get(key), dict) for key in ("gpus", "last"))
        return cast("GpuNotes", stored) if sound else None

    def save_gpu_notes(self, start: Snapshot, notes: GpuNotes) -> None:
        files.write_json(self._gpu_path(start), notes)

    def _gpu_usage(self, start: Snapshot) -> list[GpuJson]:
        notes = self.gpu_notes(start)
        return list(notes["gpus"].values()) if notes else []

    def of_running_jobs(self) -> list[Snapshot]:
        """The snapshots that no epilog has taken yet."""
        names = (name for name in self._names() if not name.endswith((_SHARED, files.DRAFT_SUFFIX)))
        return list(filter(None, map(self._read, names)))

    def by_job(self) -> list[tuple[str, Snapshot]]:
        """The same, each with its job's id, and with "restart" and "shared"."""
        names, found = set(self._names()), list[tuple[str, "Snapshot"]]()
        for name in sorted(name for name in names if not name.endswith((_SHARED, files.DRAFT_SUFFIX))):
            id, restart, *_ = *name.split("."), ""
            if id.isdecimal() and restart.isdecimal() and (start := self._read(name)):
                start["gpu_usage"] = self._gpu_usage(start)
                found.append((id, {**start, "restart": int(restart), "shared": name + _SHARED in names}))
        return found

    def clean(self, boot: str | None, clock_lead: float = 0) -> None:
        """After a reboot, Slurm runs the epilogs of lost jobs at once, or never."""
        for name in self._names():
            this_boot = not boot or f".{boot[:8]}" in name
            files.remove_if_older(self._path(name), clock_lead + (_STALE_SECONDS if this_boot else 86400))
        if os.path.isdir(self._gpu_folder):
            running = set(map(self._gpu_path, self.of_running_jobs()))
            for path in {entry.path for entry in os.scandir(self._gpu_folder)} - running:
                files.remove_if_older(path, 600)  # an epilog may be about to read it
