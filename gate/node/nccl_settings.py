"""NCCL's settings: the environment, then the user's file, then the site's."""

from __future__ import annotations

import os

from gate.model.nccl import CONF_LIMIT, SITE_FILE, Setting, in_force, parse_conf
from gate.node.source import Source

_PREFIXES = ("NCCL_", "CUDA_", "HIP_", "ROCR_", "TORCH_")


def own_file(source: Source, path: str) -> str | None:
    """A file that this process's environment names: the one below the root, else its own."""
    return next(
        filter(os.path.isfile, (source.root + path.lstrip("/"), path) if path[:1] == "/" else (path,)), None
    )


def read_settings(source: Source) -> tuple[dict[str, Setting], list[Setting], list[str]]:
    """Those in force, the lines that NCCL misses, and why a file was not read."""
    settings = [Setting(name, value) for name, value in os.environ.items() if name.startswith(_PREFIXES)]
    named = os.environ.get("NCCL_CONF_FILE")
    users = named or os.path.expanduser("~/.nccl.conf")
    missed, unread = [], []
    for name, path in {users: own_file(source, users), SITE_FILE: source.root + SITE_FILE[1:]}.items():
        if not path or not os.path.isfile(path):
            unread += [f"NCCL_CONF_FILE names {name}, which is no file here"] if name == named else []
            continue
        try:
            with open(path, "rb") as file:
                data = file.read(CONF_LIMIT + 1)
        except OSError as error:
            unread.append(f"{name}: {error.strerror}")
            continue
        if len(data) > CONF_LIMIT:
            unread.append(f"{name} is larger than {CONF_LIMIT} bytes, so it was not read")
        elif b"\0" in data:
            unread.append(f"{name} is not plain text, so NCCL cannot read it; save it as UTF-8")
        else:
            taken, ignored = parse_conf(data.decode(errors="replace"), name)
            settings += taken
            missed += ignored
    return in_force(settings), missed, unread
