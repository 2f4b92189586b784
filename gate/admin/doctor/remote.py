"""The doctor on many nodes at once, over ssh."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from voluptuous import ExactSequence, In

from gate import __version__
from gate.admin.doctor import examine
from gate.admin.doctor.host import SEVERITIES, UNKNOWN, WARN, Advice, Host
from gate.config.foreign import conform, maybe, shape
from gate.config.setup import Setup
from gate.fleet.ssh import ask, require_ssh, without_name
from gate.fleet.wire import Message
from gate.model.errors import GateError

# On a node, the doctor asks Slurm several times and starts each tool.
_LEAST_SECONDS = 120
# What the first release says, and the advice for its nodes.
_NO_ANSWER = "this release has no answer to 'doctor'"
_OLDER = Advice(
    UNKNOWN,
    "nodes.reach",
    "not checked: slurm-gate is older there, and its doctor cannot be asked over ssh",
    "finish the upgrade; until then, gate check --nodes shows whether those nodes can read this config",
)
_ANSWER = shape(
    {"advice": [ExactSequence([In(SEVERITIES), str, str, str])], "release": str, "config": maybe(str)}
)


class OnNodes(NamedTuple):
    advice: dict[Advice, list[str]]  # with the nodes that it is for
    unreached: list[str]


def _checksum(host: Host) -> str | None:
    """Of what the config says, whatever its comments and line ends."""
    text = json.dumps(host.config.document, sort_keys=True, default=str)
    return None if host.config_error else hashlib.sha256(text.encode()).hexdigest()


def answer(setup: Setup) -> Message:
    """A node's side."""
    host, advice = examine(setup, one_of_many=True)
    return {"advice": advice, "release": __version__, "config": _checksum(host)}


def _advice(reply: Message | str, host: Host, checksum: str | None) -> Iterator[Advice]:
    if isinstance(reply, str):
        raise GateError(reply)
    said = conform(_ANSWER, reply)
    yield from map(Advice._make, said["advice"])
    if said["release"] != __version__:
        what = f"slurm-gate is {said['release']} there, and {__version__} on {host.setup.node}"
        yield Advice(WARN, "nodes.release", what, "finish the upgrade; the two may be one release apart")
    if said["config"] and said["config"] != checksum:
        what = f"the config there differs from that on {host.setup.node}"
        yield Advice(WARN, "nodes.config", what, f"copy {host.setup.config} to the nodes")


def examine_nodes(host: Host, nodes: Sequence[str]) -> OnNodes:
    if host.config_error:
        raise GateError(host.config_error)
    require_ssh(host.config)
    found, checksum = OnNodes({}, []), _checksum(host)
    seconds = max(host.config.fleet["deadline"], _LEAST_SECONDS)
    question = {"ask": "doctor"}
    for node, reply in ask(host.config, host.setup, dict.fromkeys(nodes, question), seconds):
        try:
            advice = list(_advice(reply, host, checksum))
        except GateError as error:
            failure = Advice(UNKNOWN, "nodes.reach", f"not checked: {error}", "run gate doctor on the node")
            advice = [_OLDER if reply == _NO_ANSWER else failure]
            found.unreached.append(node)
        for each in advice:
            alike = each._replace(what=without_name(each.what, node), fix=without_name(each.fix, node))
            found.advice.setdefault(alike, []).append(node)
    return found
