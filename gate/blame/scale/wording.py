"""What a loss means and what to do about it, in words."""

from __future__ import annotations

from gate.blame.scale.leaves import leaf_count, shares_a_leaf
from gate.blame.scale.mixing import SMALL
from gate.blame.scale.records import Layout, Loss
from gate.model.nodeset import fold
from gate.model.text import plural

_ALONE = "gate-sweep --nodes {} tests each rail alone"


def _rails(loss: Loss) -> str:
    return f"{plural('rail', len(loss.rails))} {', '.join(loss.rails)}"


def _is_slow(loss: Loss) -> str:
    how = "is slow" if loss.shown_by.busbw else "hangs or fails"
    return f"{how} on {_rails(loss)}" if loss.rails else how


def _node(loss: Loss, layout: Layout) -> tuple[str, str]:
    [node] = loss.nodes
    why = f"{node} {_is_slow(loss)} with every partner"
    action = f"Check its cable, adapter and PCIe path. {_ALONE.format(node)}."
    if (count := len(loss.shown_by.run.nodes)) > SMALL:
        why = f"{node} {_is_slow(loss)} in groups of {count} nodes, and good in small ones"
        action = (
            "Check its limit on locked memory, its firmware and its kernel log. A patrol's pairs may pass it."
        )
    if not shares_a_leaf(layout, node):
        why += "; no other node is known to share its leaf, so it cannot be told from that switch"
    return why, action


def _leaf(loss: Loss, layout: Layout) -> tuple[str, str]:
    leaf = loss.switches[0] if len(loss.switches) == 1 else f"one of {', '.join(loss.switches)}"
    why = f"all-reduce {_is_slow(loss)} through {leaf}, the leaf of {fold(loss.nodes)}"
    if leaf_count(layout) == 2:
        why += "; with two leaves under test, slow uplinks could be either's"
    return why, "Check that switch and its uplinks with gate fabric. Its nodes are not blamed."


def _group(loss: Loss, layout: Layout) -> tuple[str, str]:
    nodes = fold(loss.nodes)
    why = f"all-reduce {_is_slow(loss)} between {nodes} and the other nodes; "
    why += "they are not one known leaf" if layout.leaves else "without a map or Slurm's topology"
    why += ", so a" if layout.leaves else ", a"
    why += " switch that they share cannot be told from the nodes"
    return why, f"Find what they share with gate fabric. {_ALONE.format(nodes)}."


def _spine(loss: Loss, layout: Layout) -> tuple[str, str]:
    if layout.leaves:
        why = f"all-reduce {_is_slow(loss)} between leaves, and good within them"
    else:
        why = f"all-reduce {_is_slow(loss)} between distant nodes, and good between neighbours by name; "
        why += "without a map or Slurm's topology, which switches lie between them cannot be told"
    return why, "Check the spines and the leaves' uplinks with gate fabric."


def _route(loss: Loss, layout: Layout) -> tuple[str, str]:
    why = f"all-reduce {_is_slow(loss)} in some groups of {fold(loss.nodes)}, and follows no node into others"
    return why, "Check the routes between them with gate fabric, and whether adaptive routing is on."


def _rail(loss: Loss, layout: Layout) -> tuple[str, str]:
    if len(layout.nodes) == 2:
        return _size(loss, layout)
    why = f"all-reduce {_is_slow(loss)} in every group of {loss.size} nodes, and good on the other rails"
    return why, "Check that rail's switches with gate fabric, and its adapters' firmware and settings."


def _size(loss: Loss, layout: Layout) -> tuple[str, str]:
    count = len(loss.shown_by.run.nodes)
    if len(layout.nodes) == 2:
        why = f"all-reduce {_is_slow(loss)} between these two nodes; it takes a third to tell them apart"
        return why, "Run it again with a node that is known to be good."
    if loss.size == 2:
        why = f"all-reduce {_is_slow(loss)} even between any two nodes"
        return why, "Check what all nodes share: GPUDirect, ACS, locked memory and NCCL's settings."
    why = (
        f"all-reduce {_is_slow(loss)} from {count} nodes on, and follows no node or leaf into smaller groups"
    )
    if 2 * loss.size > len(layout.nodes):
        why += "; with no second group of that size, a node that is slow only there cannot be ruled out"
    return why, "Check the uplinks' capacity, routing and congestion control, and the limit on locked memory."


_WORDS = {
    "node": _node,
    "leaf": _leaf,
    "group": _group,
    "spine": _spine,
    "route": _route,
    "rail": _rail,
    "size": _size,
}


def explain(loss: Loss, layout: Layout) -> tuple[str, str]:
    """What was found, with what could not be told, and the next step."""
    why, action = _WORDS[loss.follows](loss, layout)
    return why + "; the rails are good alone and poor together" * loss.together, action
