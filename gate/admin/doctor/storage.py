"""Where the gate keeps its state."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gate.admin.doctor.host import PROBLEM, WARN, Advice, Host
from gate.config.setup import DISKLESS_STATE_DIR, on_network_file_system
from gate.model.errors import GateError
from gate.store.fleet.damage import REMEDY
from gate.store.fleet.replacement import find_damage, set_aside_files


def has_room(folder: str) -> bool:
    existing = next(path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path))
    status = os.statvfs(existing)
    is_full = status.f_blocks and not status.f_bfree
    return existing.is_dir() and not (status.f_flag & os.ST_RDONLY or is_full)


def _damage(database: str) -> Iterator[Advice]:
    with suppress(GateError):  # the look at the last sweeps names any other failure
        if damage := find_damage(database):
            yield Advice(PROBLEM, "state.database", damage.fact, REMEDY)
    for path in set_aside_files(database):
        what = f"a sweep has set a damaged database aside as {path}, and reports lack its measurements"
        yield Advice(WARN, "state.database", what, f"check the disk; then move or delete {path}")


def check_state(host: Host) -> Iterator[Advice]:
    setup, fix = host.setup, f"in {host.defaults_path}: GATE_STATE_DIR={DISKLESS_STATE_DIR}"
    named = host.defaults.get("GATE_STATE_DIR", "").replace("%n", setup.node)
    for folder in sorted({setup.state_dir, named} - {""}) if host.is_compute_node else ():
        if on_network_file_system(folder):
            severity, harm = PROBLEM, "nodes may take each other's faults for their own"
            if setup.node in folder:
                severity, harm = WARN, "every job waits when its server does"
            yield Advice(severity, "state.network", f"{folder} is on a network file system: {harm}", fix)
        elif not has_room(folder):
            what = f"{folder} cannot be written, so no job's errors are counted and no fault is remembered"
            yield Advice(PROBLEM, "state.writable", what, fix)
    database = host.config.database(setup.state_dir)
    if host.is_compute_node and not os.path.exists(database):
        return
    yield from _damage(database)
    fix = f'in {setup.config}, under [fleet]: database = "/LOCAL_DISK/fleet.db"'
    if on_network_file_system(database):
        what = f"{database} is on a network file system, where the locks of SQLite and the sweep may not hold"
        yield Advice(PROBLEM, "state.network", what, fix)
    elif database.startswith(f"{DISKLESS_STATE_DIR}/"):
        what = f"{database} is lost at a reboot, with the sweep's history and holds"
        yield Advice(WARN, "state.network", what, fix)
