"""The switch port at the far end of each InfiniBand cable, and its counters, through infiniband-diags.

The sweep calls trace() on a node whose rails are healthy. far_ends() is for reports.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Callable, NamedTuple

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fleet.commands import run_on
from gate.model.errors import GateError
from gate.model.text import printable
from gate.store.fleet import Database
from gate.store.fleet.cables import Cable, neighbours, noted
from gate.store.fleet.nodes import last_fetch

# Runs a command on the node for at most that many seconds, and gives its output.
Runner = Callable[[Sequence[str], float], str]
End = tuple[str, int]  # an adapter's name and port

_SECONDS = 30
_HELPERS = 2
# A directed route of one hop needs no subnet manager. Arguments: adapter and port, for each rail.
_TRACE = """
PATH=$PATH:/usr/sbin
while [ $# -gt 0 ]; do
  echo "@ $1 $2"
  smpquery -C "$1" -P "$2" -D nodeinfo "0,$2" && smpquery -C "$1" -P "$2" -D nodedesc "0,$2" &&
    smpquery -C "$1" -P "$2" -D portinfo "0,$2" 0 | grep '^Lid:'
  shift 2
done
"""
# By GUID: the switch's LID may have changed, or be another switch's on another rail's subnet.
# Arguments: the switch and its port, then adapter and port for each way to try.
_COUNT = """
PATH=$PATH:/usr/sbin guid=$1 far=$2
shift 2
while [ $# -gt 0 ]; do
  if counters=$(perfquery -C "$1" -P "$2" -G "$guid" "$far"); then
    echo "@ $1 $2"
    echo "$counters"
    smpquery -C "$1" -P "$2" -G portinfo "$guid" "$far" | grep 'LinkState:'
    break
  fi
  shift 2
done
"""


class FarEnd(NamedTuple):
    through: str  # the adapter that reached the switch
    state: str | None
    counters: dict[str, int]


def _sections(run: Runner, script: str, words: Iterable[object]) -> dict[End, dict[str, str]]:
    """The tools' lines of the form "Name:....value", under each "@ adapter port"."""
    parts = re.split(
        r"(?m)^@ (\S+) (\d{1,5})$", run(["sh", "-c", script, "cables", *map(str, words)], _SECONDS)
    )
    return {
        (name, int(port)): dict(re.findall(r"(?m)^(\w[\w ]{0,40}):\.+(.*)$", text)[:100])
        for name, port, text in zip(parts[1::3], parts[2::3], parts[3::3])
    }


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None


def trace(run: Runner, rails: Mapping[str, End]) -> dict[str, Cable]:
    """Finds each rail's far end. It omits a dead link, one to no switch, and all if a tool is missing."""
    sections = _sections(run, _TRACE, (word for end in rails.values() for word in end)) if rails else {}
    cables = {}
    for rail, end in rails.items():
        fields = sections.get(end, {})
        guid, port = fields.get("PortGuid", ""), _number(fields.get("LocalPort"))
        if fields.get("NodeType") == "Switch" and re.fullmatch("0x[0-9a-f]{16}", guid) and port:
            name = printable(fields.get("Node Description", "").strip()[:64])
            cables[rail] = Cable(guid, name or None, _number(fields.get("Lid")), port)
    return cables


def read_far_end(run: Runner, cable: Cable, ways: Sequence[End]) -> FarEnd | None:
    """Reads the switch port's counters, through the first way that answers. Resets nothing."""
    words = [cable.switch_guid, cable.switch_port, *(word for way in ways for word in way)]
    for (name, _), fields in _sections(run, _COUNT, words).items():
        counters = {key: count for key, text in fields.items() if (count := _number(text)) is not None}
        counters.pop("PortSelect", None)
        state = "/".join(filter(None, map(fields.get, ("LinkState", "PhysLinkState"))))
        return FarEnd(name, printable(state[:40]) or None, counters)
    return None


def _ways(database: Database, node: str, cable: Cable) -> list[End]:
    """The node's InfiniBand rails as last fetched: those on the same switch first, and the cable itself last."""
    last, cables = last_fetch(database, node), noted(database, node)
    paths = last.status["paths"] if last else []
    ways = [
        (cables[rail], (name, path["port"] or 1))
        for path in paths
        if path["role"] == "rail" and (rail := path["rail"] or "") in cables and (name := path["name"])
    ]
    ways.sort(key=lambda way: (way[0] == cable, way[0].switch_guid != cable.switch_guid))
    return [end for _, end in ways]


def _over_ssh(config: Config, setup: Setup, node: str) -> Runner:
    return lambda argv, seconds: run_on(config, setup, node, [argv], seconds)[0].output


def far_ends(
    database: Database, config: Config, setup: Setup, node: str, rails: Iterable[str], ssh: bool = True
) -> dict[str, FarEnd]:
    """Reads each rail's far end from the node, else from its neighbours. Gives those that answered.

    Without ssh, only this host is asked.
    """
    cables, found, unreachable = noted(database, node), {}, set()
    for rail in (rail for rail in rails if rail in cables and cables[rail].switch_guid.startswith("0x")):
        cable = cables[rail]
        others = neighbours(database, node, cable, _HELPERS)
        for helper in (
            name for name in (node, *others) if name not in unreachable and (ssh or name == setup.node)
        ):
            try:
                end = read_far_end(_over_ssh(config, setup, helper), cable, _ways(database, helper, cable))
            except GateError:
                unreachable.add(helper)
                continue
            if end:
                found[rail] = end._replace(through=f"{helper} {end.through}")
                break
    return found
