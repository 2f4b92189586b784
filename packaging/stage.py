"""Lays out the files that the deb and the rpm install."""

from __future__ import annotations

import argparse
import gzip
import os
import shutil
from importlib import import_module
from pathlib import Path

import shtab
import tomli
from argparse_manpage.manpage import Manpage

from gate import __version__
from gate.admin import shipped
from gate.config.flags import hook_parser

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomli.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
HOOK_MODULE = "gate.hooks.entry"
# -I: root's hooks ignore PYTHON* variables, the user's packages and the script's own folder.
LAUNCHER = """\
#!/usr/bin/python3 -I
import sys

from {module} import {function}

sys.exit({function}())
"""


def write(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
    path.chmod(0o755 if data.startswith(b"#!") else 0o644)


def _manual(parser: argparse.ArgumentParser) -> str:
    summary = str(parser.description).split(". ")[0].rstrip(".")
    about = {"project_name": "slurm-gate", "version": __version__, "manual_title": "slurm-gate"}
    parser.epilog = parser.epilog or "The manual is in /usr/share/doc/slurm-gate."
    return str(Manpage(parser, {**about, "description": summary}))


def _commands(root: Path, zsh: str) -> None:
    for name, target in PROJECT["scripts"].items():
        module, function = target.split(":")
        write(root / "usr/bin" / name, LAUNCHER.format(module=module, function=function))
        parser = hook_parser(function) if module == HOOK_MODULE else import_module(module).build_parser()
        if module != HOOK_MODULE:
            write(root / "usr/share/bash-completion/completions" / name, shtab.complete(parser, "bash"))
            write(root / zsh / f"_{name}", shtab.complete(parser, "zsh"))
        write(root / f"usr/share/man/man1/{name}.1.gz", _manual(parser))


def _copy(source: Path, target: Path) -> None:
    for path in source.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            write(target / path.relative_to(source), path.read_bytes())


def stage(root: Path, modules: str, units: str, zsh: str) -> None:
    """The last three are folders that differ between distributions.

    The entries for Slurm go to /usr/share, where no Prolog pattern finds them; "gate files" copies them out.
    """
    os.umask(0o022)
    package, share = root / modules / "gate", root / "usr/share/slurm-gate"
    _copy(CHECKOUT / "gate", package)
    shutil.rmtree(package / "shipped", ignore_errors=True)
    (package / "shipped").symlink_to(os.path.relpath(share, package))
    for part in shipped.SHIPPED.iterdir():
        _copy(part.resolve(), share / part.name)
    for path, text in shipped.units("/", "/usr/bin").items():
        write(root / units / path.name, text)
    write(root / "etc/slurm-gate/gate.toml", (CHECKOUT / "conf/gate.toml").read_bytes())
    _copy(CHECKOUT / "docs", root / "usr/share/doc/slurm-gate/docs")
    write(root / "usr/share/doc/slurm-gate/README.md", (CHECKOUT / "README.md").read_bytes())
    _commands(root, zsh)
