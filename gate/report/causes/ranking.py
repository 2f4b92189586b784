"""From what the sources give to one conclusion: like causes folded, and the likeliest first."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from gate.model.nodeset import fold
from gate.model.text import counted, name_order
from gate.report.causes.records import Evidence, LikelyCause, LookedAt, NotSeen
from gate.report.job_documents import Conclusion, PortCell

SILENT = "silent"
_MOST_UNFOLDED = 2
_LONGEST_NODESET = 60


class Weighed(NamedTuple):
    conclusions: list[Conclusion]
    looked_at: list[str]
    not_seen: list[str]


def named(nodes: Collection[str]) -> str:
    """A node set that fits into a sentence. A long one is cut, and counted."""
    folded = fold(nodes)
    if len(folded) <= _LONGEST_NODESET:
        return folded
    return f"{counted(len(set(nodes)), 'node')} ({fold(sorted(set(nodes), key=name_order)[:4])} and more)"


def _conclusion(alike: Sequence[LikelyCause]) -> Conclusion:
    first, nodes = alike[0], {node for cause in alike for node in cause.nodes}
    several = len(alike) > 1
    text = first.folded.replace("{nodes}", named(nodes)) if several else first.text
    actions = {cause.action for cause in alike}
    action = first.action if len(actions) == 1 else ""
    places = (place for cause in alike for place in cause.at)
    return {
        "kind": first.kind,
        "text": f"{text} {action}".strip(),
        "at": [PortCell(node=place["node"], rail=place["rail"], name=place["name"]) for place in places],
        "weight": first.weight.name.lower(),
        "nodes": fold(nodes),
        "rests_on": list(dict.fromkeys(cause.rests_on for cause in alike)),
        "action": action,
        "folded": [f"{cause.text} {cause.action}".strip() for cause in alike] if several else [],
    }


def ranked(causes: Iterable[LikelyCause]) -> list[Conclusion]:
    groups: dict[object, list[LikelyCause]] = {}
    for place, cause in enumerate(causes):
        groups.setdefault((cause.kind, cause.weight, cause.folded) if cause.folded else place, []).append(
            cause
        )
    lines: list[list[LikelyCause]] = []
    for alike in groups.values():
        lines += [alike] if len(alike) > _MOST_UNFOLDED else [[cause] for cause in alike]
    # A job without RDMA is many times slower, which no other symptom makes it.
    lines.sort(key=lambda alike: (-alike[0].weight, alike[0].in_both, alike[0].kind != SILENT))
    return list(map(_conclusion, lines))


def no_conclusion(why: str) -> Conclusion:
    return {"kind": "unknown", "text": f"No conclusion: {why}.", "at": []}


def without_cause(seen: bool, partly: bool) -> Conclusion:
    if not seen:
        return no_conclusion("there is no window of this job to read")
    limit = ", as far as it could be seen" if partly else ""
    text = f"Nothing in the network or the nodes{limit}: no fault, and no figure over its threshold."
    return {"kind": "nothing", "text": text, "at": []}


def weigh(evidence: Sequence[Evidence]) -> Weighed:
    looked: dict[str, set[str]] = {}
    missed: dict[tuple[str, str], set[str]] = {}
    for each in evidence:
        if isinstance(each, LookedAt):
            looked.setdefault(each.what, set()).update(each.nodes)
        elif isinstance(each, NotSeen):
            missed.setdefault((each.what, each.why), set()).update(each.nodes)

    @cache  # most lines have the same nodes, and folding them is slow
    def on(nodes: frozenset[str]) -> str:
        return f" on {named(nodes)}" if nodes else ""

    return Weighed(
        ranked(each for each in evidence if isinstance(each, LikelyCause)),
        [what + on(frozenset(nodes)) for what, nodes in looked.items()],
        [f"{what}{on(frozenset(nodes))}: {why}" for (what, why), nodes in missed.items()],
    )
