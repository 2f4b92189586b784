"""What a new reading of the fabric says of each of some nodes."""

from __future__ import annotations

import time
from collections.abc import Sequence

from gate.blame.acceptance import judge_cabling
from gate.blame.batch import Cabling
from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fabric.errors import error_findings
from gate.fleet.fabric import read_fabric
from gate.model.errors import GateError
from gate.store.fleet import maps, open_database, switch_counters

_ERRORS = "fabric.errors"
_NO_WAY = "no InfiniBand port of this host reaches a switch, and no node has reported one"


def read_cabling(
    path: str, config: Config, setup: Setup, nodes: Sequence[str], since: float | None = None
) -> tuple[dict[str, Cabling], list[str]]:
    """Also returns what concerns no node, and what could not be judged. path is the database's.

    Only the switches' errors since that time count against a node, however long ago it is. Earlier ones warn.
    """
    try:
        if not config.fabric["read"]:
            raise GateError("read under [fabric] is off")
        with open_database(path, write=True) as database:
            news, judgement, _ = read_fabric(database, config, setup, nodes, by_hand=True)
            fabric, now = maps.stored_map(database), time.time()
            moved = switch_counters.errors_between(database, since, now) if since else []
        if not judgement or not fabric:
            raise GateError("; ".join(news) or _NO_WAY)
        limits = config.defaults
        counted = moved if limits.level(_ERRORS) != "off" else []
        risen = list(error_findings(fabric, counted, limits.thresholds, limits.flap_count))
    except Exception as error:  # no failure in the fabric's code may cost hours of tests
        return dict.fromkeys(nodes, Cabling(str(error) if isinstance(error, GateError) else repr(error))), []
    places = {finding.place for finding in risen}
    earlier = [f for f in judgement.findings if f.check == _ERRORS and f.nodes and f.place not in places]
    findings = [
        f for f in judgement.findings if f.check != _ERRORS or not (f.nodes or f.place in places)
    ] + risen
    found = {node: judge_cabling(node, findings, earlier) for node in nodes}
    for node in found.keys() - {link.adapter.node for link in fabric.host_links}:
        found[node] = found[node]._replace(unread="the fabric's map does not have the node")
    notes = [f"{finding.line()}. {finding.action}" for finding in findings if not finding.nodes]
    return found, notes + [f"{each.check} is unknown: {each.why}" for each in judgement.unknown]
