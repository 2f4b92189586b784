"""Gets a bundle's evidence from the database, Slurm, the node and a peer. What cannot be had becomes a gap."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gate.capture.compare import Comparison, compare
from gate.capture.inventory import ABSENT, Inventory, take_inventory
from gate.capture.manifest import read_manifest
from gate.capture.replay import replay
from gate.capture.tree import Tree
from gate.config.setup import Setup
from gate.config.values import parse_nodes
from gate.fleet import cables
from gate.fleet.captures import fetch_capture, last_healthy
from gate.fleet.commands import NOT_INSTALLED, Ran, run_on
from gate.fleet.ssh import SWITCHED_OFF
from gate.fleet.status import node_status
from gate.model.errors import GateError
from gate.model.profile import Profile
from gate.report.documents import Entry
from gate.report.refresh import refresh
from gate.report.selection import Selection, known_nodes
from gate.report.sources import Sources
from gate.report.views.nodes import nodes_view
from gate.store.fleet import DatabaseError
from gate.store.fleet.cables import Cable, noted
from gate.store.fleet.nodes import NodeStatus, PciePath, seems_healthy
from gate.store.fleet.sweeps import Test, tests_of

_COMMAND_SECONDS, _TOOL_SECONDS = 60, 1800
_PEERS_TRIED = 3
_SWEEPS = 3


class Evidence:
    def __init__(self, node: str, time: float) -> None:
        self.node, self.time = node, time
        self.gaps: list[str] = []
        self.report: Entry | None = None  # its entry in gate-report NODE --json
        self.status: NodeStatus = {}
        self.profile: Profile | None = None
        self.captures: dict[str, Tree] = {}  # by the name of the file
        self.inventory: Inventory | None = None
        self.is_current = False  # whether the inventory shows the node as it is now
        self.comparisons: dict[str, Comparison] = {}  # by the good capture's name
        self.tests: list[Test] = []
        self.cables: dict[str, Cable] = {}
        self.far_ends: dict[str, cables.FarEnd] = {}
        self.commands: list[tuple[list[str], Ran]] = []

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except (GateError, OSError, DatabaseError) as error:
            self.gaps.append(f"{what}: {error}")


class _Gatherer:
    def __init__(self, sources: Sources, node: str, ask_nodes: bool) -> None:
        self.sources, self.setup, self.config = sources, sources.setup, sources.config
        self.node, self.found = node, Evidence(node, sources.now)
        self.ssh = ask_nodes and sources.has_config  # only the config knows how to reach a node
        self.found.profile = self.config.profile_for(node)

    def history(self) -> None:
        found, sources = self.found, self.sources
        with found.trying("the findings and the history"):
            (found.report,) = nodes_view(sources, Selection({self.node: None}), True)["nodes"]
            found.status = sources.status(self.node)
        with found.trying("the sweep's tests"):
            found.tests = sources.ask(tests_of, self.node, _SWEEPS) or []
            if not found.tests:
                raise GateError(f"none is on record; gate-sweep --nodes {self.node} runs them")

    def capture(self, node: str) -> Tree:
        if not self.ssh and node != self.setup.node:
            raise GateError(SWITCHED_OFF)
        return fetch_capture(self.config, self.setup, node)

    def own_capture(self) -> None:
        found = self.found
        with found.trying(f"a capture of {self.node} as it is now, and the output of its commands"):
            tree = found.captures[self.node] = self.capture(self.node)
            found.inventory, found.is_current = take_inventory(tree, self.setup), True
            with replay(tree, self.setup) as replayed:
                found.status = node_status(replayed, replayed.settings())

    def kept(self, node: str) -> Tree | None:
        return last_healthy(self.sources.database, node) if self.sources.database else None

    def add_good(self, name: str, tree: Tree) -> None:
        found, good = self.found, take_inventory(tree, self.setup)
        found.captures[name] = tree
        if found.inventory and found.is_current:
            found.comparisons[name] = compare(good, found.inventory)

    def past_capture(self) -> None:
        """Adds the last healthy capture, which has the serial number and slot of a device that has gone."""
        found = self.found
        with found.trying(f"a capture of {self.node} from when it was healthy"):
            if not (tree := self.kept(self.node)):
                raise GateError("none has been kept")
            self.add_good(f"{self.node}-healthy", tree)
            past = take_inventory(tree, self.setup)
            now = found.inventory or past
            gone = {at: part._replace(state=ABSENT) for at, part in past.parts.items() if at not in now.parts}
            found.inventory = now._replace(parts={**now.parts, **gone})

    def peers(self) -> list[str]:
        """Nodes of its profile that are not drained; first those that the last fetch found healthy."""
        profile, states = self.found.profile, self.sources.fleet.nodes
        nodes = [node for node in (parse_nodes(profile.nodes) if profile else ()) if node != self.node]
        nodes = [node for node in nodes if node not in states or not states[node].reason]
        if database := self.sources.database:
            nodes.sort(key=lambda node: not seems_healthy(database, node))
        return nodes[:_PEERS_TRIED]

    def peer_capture(self, named: str | None) -> None:
        with self.found.trying("a good peer's capture"):
            problem = "its profile has no other node in service; name one with --peer"
            for peer in [named] if named else self.peers():
                try:
                    tree: Tree | None = self.capture(peer)
                except GateError as error:
                    tree, problem = self.kept(peer), str(error)
                if tree and (named or _passes(tree)):
                    self.add_good(peer, tree)
                    return
                problem = f"{peer} fails its checks too" if tree else problem
            raise GateError(problem)

    def far_ends(self) -> None:
        found, config, setup = self.found, self.config, self.setup
        rails = found.profile.rails if found.profile else ()
        cabled = [rail.rail for rail in rails if rail.link_layer != "Ethernet"]
        with found.trying("the far ends of its cables"):
            if database := self.sources.database:
                found.cables = noted(database, self.node)
                found.far_ends = cables.far_ends(database, config, setup, self.node, found.cables, self.ssh)
        if unknown := [str(rail) for rail in cabled if rail not in found.cables]:
            found.gaps.append(f"the switch port of rail {', '.join(unknown)}: no sweep has noted it")
        if silent := [rail for rail in found.cables if rail not in found.far_ends]:
            found.gaps.append(f"the switch's counters for rail {', '.join(silent)}: it did not answer")

    def expanded(self) -> Iterator[list[str]]:
        """The config's commands, with one that names a rail repeated for each rail."""
        paths = self.found.status.get("paths", ())
        ports = [path for path in paths if path["role"] != "gpu" and path["name"]]
        for command in self.config.fleet["bundle_commands"]:
            if any("{hca}" in word or "{address}" in word for word in command):
                yield from ([_filled(word, port) for word in command] for port in ports)
            else:
                yield command

    def run(self, commands: list[list[str]], seconds: float) -> None:
        found = self.found
        with found.trying(f"the output of {', '.join(dict.fromkeys(command[0] for command in commands))}"):
            for command, ran in zip(commands, run_on(self.config, self.setup, self.node, commands, seconds)):
                if ran.status is not None or ran.files:
                    found.commands.append((command, ran))
                if ran.problem or ran.status:
                    name = command[0] if ran.problem == NOT_INSTALLED else shlex.join(command)
                    found.gaps.append(f"{name}: {ran.problem or f'it failed with exit status {ran.status}'}")


def _filled(word: str, path: PciePath) -> str:
    for name, value in (("{hca}", path["name"]), ("{port}", path["port"]), ("{address}", path["device"])):
        word = word.replace(name, str(value))
    return word


def _passes(tree: Tree) -> bool:
    manifest = read_manifest(tree)
    return manifest is not None and manifest.verdict != "fail"


def gather(
    setup: Setup, node: str, peer: str | None, tools: dict[str, list[str]], ask_nodes: bool
) -> Evidence:
    sources = Sources(setup)
    gatherer = _Gatherer(sources, node, ask_nodes)
    found = gatherer.found
    with ExitStack() as stack:
        sources.ask_slurm(needed=False)
        sources.open_database(stack)
        if sources.fleet.nodes:  # without Slurm, a typo cannot be told
            known_nodes(sources, filter(None, (node, peer)))
        if ask_nodes:
            refresh(sources, [node], hurry=False)
        sources.open_database(stack)
        gatherer.history()
        gatherer.own_capture()
        gatherer.past_capture()
        gatherer.peer_capture(peer)
        gatherer.far_ends()
        if found.is_current:
            gatherer.run(list(gatherer.expanded()), _COMMAND_SECONDS)
            for command in tools.values():
                gatherer.run([command], _TOOL_SECONDS)
        found.gaps = list(dict.fromkeys([*sources.all_unseen(), *found.gaps]))
    return found
