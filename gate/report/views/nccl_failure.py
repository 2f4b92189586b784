"""Which rank of an NCCL log failed first. One that has lost a peer is a witness, and points at that peer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gate.model.nodeset import fold, fold_numbers
from gate.model.text import counted
from gate.probes.nccl_log import First, Log
from gate.probes.nccl_warnings import OTHERS, TIMEOUT
from gate.report.nccl_documents import FirstFailure
from gate.report.views.nccl_warnings import Given, Nodes, nodes_of, ranks_of, who

# The nodes' clocks and the launcher's buffers differ by less than this.
_SKEW_SECONDS = 5
# A port that went down longer before the first lost peer has not caused that.
_PORT_SECONDS = 1800
# How long the others may take to miss a rank: until RDMA has used up its retries, or PyTorch its patience.
_NOTICED_SECONDS, _WATCHDOG_SECONDS = 300, 1800 + _SKEW_SECONDS
_NAMED_PEERS = 4


def _earliest(warnings: Sequence[Given]) -> list[Given]:
    """By their times; else by their order in one file. Several if neither tells them apart."""
    if all(each.first.time for each in warnings):
        first = min(each.first.time or 0 for each in warnings)
        warnings = [each for each in warnings if each.first.time == first]
    return list({each.first.file: each for each in reversed(warnings)}.values())[::-1]


def _gap(earlier: Given, later: Given) -> float:
    """In seconds; 0 without times."""
    return later.first.time - earlier.first.time if earlier.first.time and later.first.time else 0


def _named(each: Given) -> str:
    by = each.by
    process = f"process {by['pid']} on " if by["rank"] is None and by["pid"] is not None else ""
    return process + who(ranks_of([by]), nodes_of([by]))


def _what(log: Log, each: Given) -> str:
    title = log.warnings[each.kind].example if each.kind.id == "unknown" else each.kind.title
    adapter, time = each.by["adapter"], each.by["time"]
    return title.rstrip(".") + (f", on {adapter}" if adapter else "") + (f", at {time[11:]}" if time else "")


def _process(each: Given) -> object:
    """A line that names neither process nor rank may be anybody's."""
    by = each.by
    return (by["node"], by["pid"]) if by["node"] else each.first if by["rank"] is None else by["rank"]


def _witnesses(lost: Sequence[Given]) -> str:
    return counted(len(set(map(_process, lost))), "rank")


def _pointing(lost: Sequence[Given]) -> list[Given]:
    """Those whose peer has itself lost no other node."""
    witnesses = {each.by["node"] for each in lost if each.by["peer"] not in (None, each.by["node"])}
    return [each for each in lost if each.by["peer"] and each.by["peer"] not in witnesses]


def _is_quoted(log: Log, each: Given) -> bool:
    return (each.kind, each.by["rank"]) in log.fatal or (each.kind, None) in log.fatal


def _last_words(log: Log, nodes: Nodes, unknown: Sequence[Given], lost: Sequence[Given]) -> Iterator[Given]:
    """The unknown warnings after which a rank went silent, and the others missed it."""
    began, witnesses = _earliest(lost)[0], set(map(_process, lost))
    outlived = {each.kind for each in unknown if _process(each) in witnesses}
    starts: dict[object, First] = {
        (nodes[log.whole(id)[0]], id[1]): start for id, start in log.last_start.items()
    }
    peers = {each.by["peer"] for each in _pointing(lost)}
    # A timeout names no peer, and without NCCL_DEBUG=INFO a peer is only an address. Then the times must do.
    unnamed = began.kind == TIMEOUT or not any(process.addresses for process in log.processes.values())
    longest = _WATCHDOG_SECONDS if began.kind == TIMEOUT else _NOTICED_SECONDS
    for each in (each for each in unknown if each.kind not in outlived and _gap(each, began) <= longest):
        start = starts.get(_process(each))
        if start and start.file == each.first.file and start.order > each.first.order:
            continue
        if each.by["node"] in peers or (unnamed and each.first.time and began.first.time):
            yield each


def _fatal_unknown(log: Log, nodes: Nodes, warnings: Sequence[Given]) -> set[First]:
    """The warnings of unknown kinds that have ended their rank. Many are harmless, so that takes evidence."""
    unknown = [each for each in warnings if each.kind.role == "unknown" and each.kind != OTHERS]
    unknown = [each for each in unknown if not each.by["peer"]]  # such a one may only have lost that peer
    lost = [each for each in warnings if each.kind.role == "lost"]
    fatal = {each.first for each in unknown if _is_quoted(log, each)}
    return fatal.union(each.first for each in _last_words(log, nodes, unknown, lost)) if lost else fatal


def _by_itself(log: Log, failed: Sequence[Given], lost: Sequence[Given]) -> FirstFailure:
    first = _earliest(failed)
    ranks, nodes = ranks_of(each.by for each in first), nodes_of(each.by for each in first)
    if len(first) == 1:
        text = f"Failed first: {_named(first[0])}. {_what(log, first[0])}."
        if later := [each.by for each in failed if each is not first[0]]:
            text += f" Also failed by themselves: {who(ranks_of(later), nodes_of(later))}."
    else:
        what = "; ".join(list(dict.fromkeys(_what(log, each) for each in first))[:3])
        text = f"Failed by themselves, in an order that the logs do not show: {who(ranks, nodes)}. {what}."
    if any(each.kind.role == "unknown" and not _is_quoted(log, each) for each in first):
        text += " A warning of an unknown kind is taken for fatal, since its rank then went silent."
    if lost:
        text += f" {_witnesses(lost)} only lost a peer."
    return {
        "how": "port" if first[0].kind.role == "port" else "own",
        "ranks": ranks,
        "nodes": nodes,
        "text": text,
    }


def _silent(log: Log, nodes: Nodes, peers: Sequence[str], lost: Sequence[Given]) -> FirstFailure:
    """Of a peer's ranks, those that have said nothing."""
    warned = {(each.by["node"], each.by["pid"]) for each in lost}
    quiet = [
        each
        for (host, pid), each in log.processes.items()
        if nodes[host] in peers and (nodes[host], pid) not in warned
    ]
    ranks = fold_numbers(gpu.rank for each in quiet for gpu in each.gpus.values() if gpu.rank is not None)
    known = set(nodes.values())
    named = fold(peer for peer in peers if peer in known)
    others = [peer for peer in peers if peer not in known]
    names = (
        ([who(ranks, named)] if named else [])
        + others[:_NAMED_PEERS]
        + (["more"] if len(others) > _NAMED_PEERS else [])
    )
    text = (
        f"Went silent first: {', '.join(names)}. {_witnesses([e for e in lost if e.by['peer'] in peers])} lost it, "
        "and the logs have no failure of its own. It was killed or crashed, or the way to it failed: read its "
        "program's output and its node's kernel log."
    )
    return {"how": "silent", "ranks": ranks, "nodes": named, "text": text}


def _waited(log: Log, timed_out: Sequence[Given], lost: Sequence[Given]) -> FirstFailure:
    """A launcher ends the others at the first timeout, so silence is only a lead."""
    known = {
        gpu.rank for each in log.processes.values() for gpu in each.gpus.values() if gpu.rank is not None
    }
    quiet = known.difference(each.by["rank"] for each in lost)
    text = f"The logs do not show who failed first: {_witnesses(timed_out)} waited in vain for a collective."
    if 0 < len(quiet) * 2 <= len(known):
        text += f" Only {who(fold_numbers(quiet), '')} said nothing: look there first."
    return {"how": "unclear", "ranks": "", "nodes": "", "text": text}


def _by_witnesses(log: Log, nodes: Nodes, lost: Sequence[Given]) -> FirstFailure:
    """A rank that has lost a peer ends, and is then lost by others. So follow them to one that lost nobody."""
    first = _earliest(lost)[0]
    if first.kind == TIMEOUT:  # it was waiting, so those that lose it next do not point at the cause
        return _waited(log, [each for each in lost if each.kind == TIMEOUT], lost)
    if pointing := _pointing(lost):
        began = _earliest(pointing)[0]
        together = (each for each in pointing if _gap(began, each) <= _SKEW_SECONDS)
        return _silent(log, nodes, list(dict.fromkeys(str(each.by["peer"]) for each in together)), lost)
    links = {(each.by["node"], each.by["peer"]) for each in lost if each.by["peer"]}
    pairs = {frozenset(link) for link in links if link[0] != link[1]}
    common = [
        str(node) for node, count in Counter(n for pair in pairs for n in pair).items() if count == len(pairs)
    ]
    if len(common) == 1:
        text = (
            f"Every lost connection starts or ends on {common[0]}: its link, or the way to it, failed first."
        )
        return {"how": "common", "ranks": "", "nodes": common[0], "text": text}
    peer = first.by["peer"] or "a peer"
    text = f"The logs do not show who failed first: {_witnesses(lost)} lost a peer, as {_named(first)} lost {peer}."
    return {"how": "unclear", "ranks": "", "nodes": "", "text": text}


def first_failure(log: Log, nodes: Nodes, warnings: Sequence[Given]) -> FirstFailure | None:
    """None if no warning ends a rank."""
    fatal = _fatal_unknown(log, nodes, warnings)
    # Whatever a process says after its first failure is a consequence.
    firsts: dict[object, Given] = {}
    for each in (each for each in warnings if each.kind.role in ("own", "lost") or each.first in fatal):
        firsts.setdefault(_process(each), each)
    lost = [each for each in firsts.values() if each.kind.role == "lost"]
    failed = [each for each in firsts.values() if each.kind.role != "lost"]
    if lost:
        began = _earliest(lost)[0]
        ports = {
            (each.by["node"], each.by["adapter"]): each
            for each in reversed(warnings)
            if each.kind.role == "port" and _gap(each, began) <= _PORT_SECONDS
        }
        failed = [each for each in (*failed, *ports.values()) if _gap(began, each) <= _SKEW_SECONDS]
    if failed:
        return _by_itself(log, sorted(failed, key=lambda each: each.first.order), lost)
    return _by_witnesses(log, nodes, lost) if lost else None
