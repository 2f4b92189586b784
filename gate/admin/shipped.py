"""The files that a site copies out of the gate, with this installation's paths filled in."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from functools import partial
from pathlib import Path

from gate import files
from gate.model.errors import GateError

# In a checkout its folders are links to slurm/, conf/ and packaging/systemd/; a wheel holds copies.
SHIPPED = Path(__file__).parents[1] / "shipped"
# Under its own name it would replace the site's slurm.conf.
SLURM_LINES = "slurm-gate.conf"
SEARCHED_FOLDERS = "/usr/bin:/usr/local/bin:/opt/slurm-gate/bin"
_PLACEHOLDER = re.compile(rf"({SEARCHED_FOLDERS})|(/usr/bin(?=/gate\b|}}))|(/etc/slurm(?![\w-]))")


def commands_folder() -> str:
    """The folder of the running command, which a link may lead to."""
    beside = os.path.dirname(os.path.realpath(sys.argv[0]))
    return beside if os.path.exists(os.path.join(beside, "gate-prolog")) else sysconfig.get_path("scripts")


def _plain(folder: str) -> str:
    """Shell, slurm.conf, crontab and systemd each quote in their own way."""
    path = os.path.abspath(folder)
    if not re.fullmatch(r"[\w./+@-]+", path, re.ASCII):
        raise GateError(f"{path!r}: use a path of letters, digits and . / + @ _ - only")
    return path


def _texts(part: str, commands: str, slurm_folder: str = "/etc/slurm") -> dict[str, str]:
    commands, slurm_folder = _plain(commands), _plain(slurm_folder)
    paths = filter(Path.is_file, sorted((SHIPPED / part).rglob("*")))
    fill_in = partial(_PLACEHOLDER.sub, lambda found: slurm_folder if found[3] else commands)
    return {str(path.relative_to(SHIPPED / part)): fill_in(path.read_text()) for path in paths}


def slurm_files(folder: str, commands: str) -> dict[Path, str]:
    texts = _texts("slurm", commands, folder)
    texts[SLURM_LINES] = texts.pop("slurm.conf")
    return {Path(folder, name): text for name, text in texts.items()}


def units(folder: str, commands: str) -> dict[Path, str]:
    return {Path(folder, name): text for name, text in _texts("systemd", commands).items()}


def alert_rules(folder: str) -> dict[Path, str]:
    return {Path(folder, "slurm-gate-alerts.yml"): (SHIPPED / "conf/alerts.yml").read_text()}


def event_programs(folder: str) -> dict[Path, str]:
    return {Path(folder, path.name): path.read_text() for path in sorted((SHIPPED / "conf/events").iterdir())}


def site_checks(folder: str) -> dict[Path, str]:
    examples = sorted((SHIPPED / "conf/site-checks").glob("check-*"))
    return {Path(folder, path.name): path.read_text() for path in examples}


def write_out(texts: dict[Path, str], replace: bool = False) -> None:
    """Writes each file whole, or none if one is in the way. Slurm drains for a half-written entry."""
    differing = [
        path
        for path, text in texts.items()
        if path.exists() and (path.is_dir() or (not replace and path.read_bytes() != text.encode()))
    ]
    if differing:
        lines = [f"{path} exists and differs" for path in differing]
        raise GateError("\n".join([*lines, "nothing was written; --force replaces files"]))
    for path, text in texts.items():
        files.write_text(str(path), text, 0o755 if text.startswith("#!") else 0o644)
