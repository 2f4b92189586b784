"""Whether the rings and trees of an NCCL log stay on one rail, and which adapters NCCL has merged."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gate.model.nodeset import fold
from gate.probes.nccl_log import End, Log
from gate.report.job_documents import Conclusion
from gate.report.nccl_documents import Crossing, Merged, Rings
from gate.report.views.nccl_warnings import Nodes, Rails


class _Way(NamedTuple):
    node: str
    rails: frozenset[str]
    adapters: frozenset[str]
    place: int  # in NCCL's list of adapters

    def __str__(self) -> str:
        return f"rail {'+'.join(sorted(self.rails))}" if self.rails else "+".join(sorted(self.adapters))

    def meets(self, other: _Way) -> bool:
        if self.rails and other.rails:
            return not self.rails.isdisjoint(other.rails)
        return self.place == other.place or not self.adapters.isdisjoint(other.adapters)


def rings(log: Log, nodes: Nodes, rails: Rails) -> Rings:
    @cache
    def way(end: End) -> _Way:
        id = log.whole(end.process)
        node, hcas = nodes[id[0]], log.processes[id].behind(end.device_index)
        on = frozenset(rails[node][hca] for hca in hcas if hca in rails[node])
        return _Way(node, on, frozenset(hca.device for hca in hcas), end.device_index)

    found: Rings = {"connections": 0, "by_name": False, "crossed": []}
    for ends in log.connections.values():
        senders = [way(end) for end in ends if end.sends and way(end).adapters]
        receivers = [way(end) for end in ends if not end.sends and way(end).adapters]
        pairs = [(a, b) for a in senders for b in receivers if a.node != b.node]
        if not pairs:
            continue
        found["connections"] += 1
        found["by_name"] |= not all(a.rails and b.rails for a, b in pairs)
        # The log does not say which communicator a connection is of. It crosses only if every pairing does.
        if not any(a.meets(b) for a, b in pairs):
            a, b = pairs[0]
            found["crossed"].append(
                Crossing(sender=a.node, receiver=b.node, sent_on=str(a), received_on=str(b))
            )
    return found


def problems(found: Rings) -> Iterator[Conclusion]:
    if crossed := found["crossed"]:
        first = crossed[0]
        text = (
            f"Rings cross rails: {len(crossed)} of {found['connections']} connections between nodes do, as from "
            f"{first['sender']} {first['sent_on']} to {first['receiver']} {first['received_on']}. Where each rail "
            "has its own leaves, that traffic takes the spines. Check NCCL_CROSS_NIC and NCCL_IB_HCA."
        )
        nodes = fold(node for each in crossed for node in (each["sender"], each["receiver"]))
        yield {"kind": "crossed", "nodes": nodes, "text": text}


def merged(log: Log, nodes: Nodes) -> list[Merged]:
    on_node: dict[str, dict[str, None]] = {}
    for (host, _), process in log.processes.items():
        on_node.setdefault(nodes[host], {}).update(dict.fromkeys(process.merged()))
    alike: dict[tuple[str, ...], list[str]] = {}
    for node, adapters in on_node.items():
        alike.setdefault(tuple(sorted(adapters)), []).append(node)
    return [{"adapters": list(adapters), "nodes": fold(own)} for adapters, own in alike.items() if adapters]
