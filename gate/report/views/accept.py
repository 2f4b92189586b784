"""Stored runs of gate-sweep accept: one of them for some nodes, and what differs from an earlier one."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from gate.model.acceptance import AcceptedJson, AcceptJson, AgainstJson, ChangeJson, FigureChangeJson
from gate.model.errors import GateError
from gate.model.nodeset import fold
from gate.store.fleet import Database, acceptances

LAST = "last"


def _of_nodes(run: AcceptJson, nodes: Collection[str]) -> AcceptJson:
    scale = [each for each in run["scale"] if not set(nodes).isdisjoint(each["tested"])]
    return {**run, "nodes": [row for row in run["nodes"] if row["node"] in nodes], "scale": scale}


def stored_run(
    database: Database, which: str, nodes: Collection[str], before: int | None = None
) -> AcceptJson:
    """The run with this number, or the last one that measured any of the nodes, cut down to them."""
    if which != LAST:
        if not (run := acceptances.run(database, int(which))):
            raise GateError(f"the database has no acceptance with the number {which}")
        if not (run := _of_nodes(run, nodes))["nodes"]:
            raise GateError(f"acceptance {which} did not have {fold(nodes)}")
        return run
    for run in (_of_nodes(each, nodes) for each in acceptances.latest_first(database)):
        if (before is None or run["sweep"] < before) and any(
            r["figures"] or r["failures"] for r in run["nodes"]
        ):
            return run
    raise GateError(f"the database has no {'earlier ' * bool(before)}acceptance that measured {fold(nodes)}")


def _figure_changes(then: AcceptedJson, now: AcceptedJson) -> Iterator[FigureChangeJson]:
    earlier = {(f["step"], f["place"], f["label"], f["unit"]): f["value"] for f in then["figures"]}
    for figure in now["figures"]:
        step, place, label, unit = figure["step"], figure["place"], figure["label"], figure["unit"]
        if before := earlier.get((step, place, label, unit)):
            rise = round(figure["value"] / before - 1, 4)
            yield FigureChangeJson(
                node=now["node"],
                step=step,
                place=place,
                label=label,
                unit=unit,
                before=before,
                after=figure["value"],
                gain=0 - rise if figure["lower_is_better"] else rise,
            )


def _properties(row: AcceptedJson) -> dict[tuple[str, str], str | None]:
    return {
        (part["name"], what): value
        for part in row["parts"]
        for what, value in {"serial": part["serial"], **part["versions"], **part["settings"]}.items()
    }


def _changes(then: AcceptedJson, now: AcceptedJson) -> Iterator[ChangeJson]:
    node = now["node"]
    if then["result"] != now["result"]:
        yield ChangeJson(node=node, part="", what="result", before=then["result"], after=now["result"])
    before, after = _properties(then), _properties(now)
    for part, what in {**before, **after} if before and after else ():
        if (was := before.get((part, what))) != (value := after.get((part, what))):
            yield ChangeJson(node=node, part=part, what=what, before=was, after=value)


def beside(run: AcceptJson, earlier: AcceptJson) -> AcceptJson:
    """Each node is set beside itself."""
    then = {row["node"]: row for row in earlier["nodes"]}
    both = [(then[row["node"]], row) for row in run["nodes"] if row["node"] in then]
    against = AgainstJson(
        sweep=earlier["sweep"],
        started=earlier["started"],
        figures=[change for pair in both for change in _figure_changes(*pair)],
        changes=[change for pair in both for change in _changes(*pair)],
        scale=earlier["scale"],
        new_nodes=[
            r["node"] for r in run["nodes"] if r["node"] not in then or not then[r["node"]]["figures"]
        ],
    )
    return {**run, "against": against}


def has_trouble(run: AcceptJson) -> bool:
    """A loss at scale may follow no node."""
    losses = any(each["losses"] or each["first_slow"] for each in run["scale"])
    return losses or any(row["result"] != "passed" for row in run["nodes"])
