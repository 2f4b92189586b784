"""Keeps a damaged database from stopping the sweep: the file is set aside, and the sweep goes on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Callable

from gate import files
from gate.config.setup import Setup
from gate.model.errors import GateError
from gate.model.sweep import SweepJson
from gate.store.fleet import DatabaseError
from gate.store.fleet.damage import DamagedDatabase, flag_path
from gate.store.fleet.replacement import find_damage, replace
from gate.sweep.plan import DRAINED, PATROL, SweepRequest

# Sweeps that meet the same damage end at about the same time.
_OTHERS_SECONDS = 5
_REPLACEMENT_SECONDS = 120


@contextmanager
def _lock(path: str, seconds: float, shared: bool = False) -> Iterator[bool]:
    """Yields whether it has the lock. Running sweeps share it, and whoever replaces the file has it alone."""
    with ExitStack() as stack:
        try:
            stack.callback(os.close, files.lock(f"{path}.sweeps", seconds, shared))
        except TimeoutError:
            yield False
        else:
            yield True


class _Rescue:
    def __init__(self, path: str, alarm: Callable[[str], None]) -> None:
        self.path, self.alarm = path, alarm
        self.set_aside: str | None = None

    def _inode(self) -> int | None:
        return os.stat(self.path).st_ino if os.path.exists(self.path) else None

    def mend(self, thorough: bool) -> bool:
        """Replaces the database if it is damaged. Returns whether a new one has taken its place."""
        inode = self._inode()
        try:
            damage = find_damage(self.path, thorough)
        except GateError:
            return False  # no damage, and the sweep will name it
        if not damage:
            files.remove(flag_path(self.path))
            return False
        with _lock(self.path, _OTHERS_SECONDS) as alone:
            if self._inode() != inode:
                return True  # another sweep was first
            if alone:
                return self._replace(damage)
        self.alarm(f"{damage.fact}; another sweep is using it, and the last to end sets it aside")
        return False

    def _replace(self, damage: DamagedDatabase) -> bool:
        try:
            self.set_aside = replace(self.path)
        except (GateError, OSError, DatabaseError) as error:
            self.alarm(f"{damage.fact}, and cannot be set aside: {error}")
            return False
        self.alarm(f"{damage.fact}; it is kept as {self.set_aside}, and the sweep goes on with a new one")
        return True

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Meanwhile no other sweep replaces the database."""
        with _lock(self.path, _REPLACEMENT_SECONDS, shared=True) as shared:
            if not shared:
                raise GateError(f"another sweep is still replacing {self.path}")
            yield

    def guard(self, sweep: Callable[[SweepRequest], SweepJson], request: SweepRequest) -> SweepJson:
        with self.in_use():
            return sweep(request)


@contextmanager
def sound_database(path: str, alarm: Callable[[str], None]) -> Iterator[None]:
    """For a workflow that is too long to repeat: damage is only looked for before it."""
    with ExitStack() as stack:
        if not os.geteuid():  # else the workflow says that it takes root
            rescue = _Rescue(path, alarm)
            rescue.mend(thorough=False)
            stack.enter_context(rescue.in_use())
        yield


def _joined(first: SweepJson, second: SweepJson) -> SweepJson:
    """The document of two sweeps. For a node that both have tested, the second counts."""
    nodes = {row["node"]: row for row in (*first["nodes"], *second["nodes"])}
    return {
        **second,
        "kind": first["kind"],
        "seconds": round(first["seconds"] + second["seconds"], 1),
        "nodes": list(nodes.values()),
        "groups": first["groups"] + second["groups"],
        "slow_rails": first["slow_rails"] + second["slow_rails"],
        "notices": first.get("notices", []) + second.get("notices", []),
        "paths": first.get("paths", []) + second.get("paths", []),
        "cleared": first["cleared"] + second["cleared"],
        "notes": first["notes"] + second["notes"],
    }


def despite_damage(
    setup: Setup,
    request: SweepRequest,
    sweep: Callable[[SweepRequest], SweepJson],
    alarm: Callable[[str], None],
    thorough: bool = False,
) -> SweepJson:
    """Runs the sweep, and once more if it has met damage on its way. Adds "set_aside" to its document."""
    path = setup.load().database(setup.state_dir)
    if os.geteuid():
        return sweep(request)  # which says that it takes root
    rescue = _Rescue(path, alarm)
    rescue.mend(thorough)
    # A second patrol would take the idle nodes for twice the budget.
    again = request._replace(kind=DRAINED) if request.kind == PATROL else request
    try:
        document = rescue.guard(sweep, request)
    except Exception as error:
        # A garbled row can end in any error, but the gate's other errors have a cause of their own.
        explained = isinstance(error, (GateError, OSError)) and not isinstance(error, DamagedDatabase)
        if explained or not rescue.mend(thorough=True):
            raise
        document = rescue.guard(sweep, again)
    else:
        # One node's test can meet damage without ending the sweep.
        if os.path.exists(flag_path(path)) and rescue.mend(thorough=True):
            document = _joined(document, rescue.guard(sweep, again))
    return {**document, "set_aside": rescue.set_aside}
