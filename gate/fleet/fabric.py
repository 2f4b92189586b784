"""One reading of the fabric: ask under a deadline, make the map, judge it, and store what has changed."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fabric import lldp
from gate.fabric.assemble import NOTHING, Subnet, assemble, doubted_nodes, few, networks
from gate.fabric.counters import Totals, stuck
from gate.fabric.errors import RECENT_SECONDS, error_findings
from gate.fabric.finding import FabricFinding
from gate.fabric.history import expected_map, former_map
from gate.fabric.judge import Judgement, judge
from gate.fabric.labels import Labels
from gate.fabric.map import FabricMap
from gate.fabric.plan_file import PlannedCable, read_plans
from gate.fabric.planes import join_planes
from gate.fabric.reports import Reports, ports_on
from gate.fleet import losses, ufm
from gate.fleet.diags import Discovery, Failure
from gate.fleet.ports import ask_ports
from gate.model.errors import GateError
from gate.model.finding import Unknown
from gate.model.nodeset import fold
from gate.model.text import listed
from gate.scheduler.commands import Commands
from gate.scheduler.slurm import Slurm
from gate.scheduler.topology import leaf_switches
from gate.store.fleet import Database, cables, maps, node_ports, switch_counters
from gate.store.fleet.cables import Cable, Seen
from gate.store.fleet.maps import Obstacle, Reading

_DAY = 86400
# The shares of the deadline by which the nodes' first answers, the subnets and the nodes' second answers are in.
_ASKED, _DISCOVERED, _ASKED_AGAIN = 0.4, 0.8, 0.95
_MOST_ASKED_AGAIN = 256


class Outcome(NamedTuple):
    news: list[str]  # why a way to the fabric is shut, each only the first time
    judgement: Judgement | None = (
        None  # None if nothing could be read; of two networks it has InfiniBand's design
    )
    new: Sequence[FabricFinding] = ()  # those that the last reading of a sweep did not have


class _Reader:
    def __init__(
        self, database: Database, config: Config, setup: Setup, plan: Sequence[PlannedCable]
    ) -> None:
        self.database, self.config, self.setup = database, config, setup
        self.plan = plan
        self.now, self._start, self._seconds = time.time(), time.monotonic(), config.fabric["deadline"]
        self.earlier, self.obstacles = maps.stored_map(database) or NOTHING, maps.obstacles(database)
        self.reports: Reports = {}
        self.failures: dict[str, Failure] = {}
        self.unknown: list[Unknown] = []

    def by(self, share: float) -> float:
        return self._start + share * self._seconds

    def ask(self, nodes: Sequence[str], share: float) -> None:
        ask_ports(self.database, self.config, self.setup, nodes, self.by(share))
        if nodes or not self.reports:
            known = node_ports.reports(self.database)
            self.reports = {node: report for node, report in known.items() if self.config.profile_for(node)}

    def subnets(self, barred: Collection[str]) -> list[Subnet]:
        if "ufm" not in self.config.fabric:
            discovery = Discovery(self.config, self.setup, self.earlier, self.by(_DISCOVERED))
            discovery.read(self.reports, barred)
            self.failures.update(discovery.failures)
            return discovery.subnets
        table, ends = self.config.fabric["ufm"], self.by(_DISCOVERED)
        try:
            fabric = ufm.read_links(table, ends)
        except GateError as error:
            self.failures["UFM"] = Failure(str(error))
            return []
        try:
            return [Subnet(fabric, set(), ufm.read_telemetry(table, fabric.switches, ends))]
        except GateError as error:
            return [Subnet(fabric, set(), str(error))]

    def note_obstacles(self, barred: Collection[str]) -> list[Obstacle]:
        """The pause before the next try doubles up to a day. Where nothing has ever been read, it is a day at once."""
        rails = [port for _, port in ports_on(self.reports, "Ethernet") if port.rail and port.up]
        if rails and not any(port.neighbour for port in rails):
            self.failures["LLDP"] = Failure("no node's lldpd knows a neighbour on a rail")
        present = [self.obstacles[way] for way in barred]
        for way, (why, lasting, _) in self.failures.items():
            since = self.obstacles[way].since if way in self.obstacles else self.now
            pause = min(self.now - since, _DAY) if self.earlier.switch_links else _DAY
            present.append(Obstacle(way, why, since, self.now + pause * lasting))
        maps.set_obstacles(self.database, present)
        return present

    def note_ends(self, seen: FabricMap) -> None:
        def sight(node: str, rail: str, id: str, port: int | str) -> Seen:
            switch = seen.switches[id]
            when = self.reports[node].time if switch.subnet == lldp.SUBNET else self.now
            return Seen(node, rail, Cable(id, switch.description or None, switch.lid, port), when)

        links = ((link.adapter.node, link.adapter.rail, link.end) for link in join_planes(seen).host_links)
        cables.note_ends(
            self.database, (sight(node, rail, *end) for node, rail, end in links if node and rail)
        )

    def _slurm_switches(self) -> dict[str, list[str]]:
        settings = self.config.defaults
        seconds = min(max(self.by(1) - time.monotonic(), 2), settings.slurm_timeout)
        try:
            return leaf_switches(Slurm(Commands(settings.slurm_bin, seconds)))
        except GateError as error:
            self.unknown.append(
                Unknown("fabric.topology", None, f"Slurm's topology could not be read: {error}")
            )
            return {}

    def judge_cables(self, fabric: FabricMap) -> Iterator[Judgement]:
        """One for each network."""
        past = maps.past(self.database, self.now - self.config.report["recent_days"] * _DAY)
        slurm = self._slurm_switches()
        for network in (each for each in networks(fabric) if each.switches):
            expected, former = expected_map(network, past, self.reports), former_map(network, past)
            try:
                plan = self.plan or read_plans(self.config.fabric["plans"])
                yield judge(
                    network, expected, plan if network.source == fabric.source else None, slurm, former
                )
            except GateError as error:
                if self.plan:
                    raise
                self.unknown.append(Unknown("fabric.plan", None, str(error)))
                yield judge(network, expected, None, slurm, former)

    def judge_counters(
        self, fabric: FabricMap, subnets: Sequence[Subnet]
    ) -> Iterator[FabricFinding | Unknown]:
        labels, settings = Labels(fabric), self.config.defaults
        for part, _, totals in subnets:
            if not isinstance(totals, Totals):
                yield Unknown("fabric.errors", None, f"the switches' counters could not be read: {totals}")
                continue
            compared = switch_counters.keep_rises(
                self.database, totals, self.config.report["congestion"]["wait_ticks"]
            )
            if not compared:
                yield Unknown(
                    "fabric.errors", None, "this is the first reading of the counters, and a rise takes two"
                )
            if unread := [labels.name(id) for id in part.switches if id not in totals.switches]:
                yield Unknown("fabric.errors", None, f"{few(unread)}: the counters could not be read")
            if full := [str(labels.place(*end)) for end in stuck(totals.switches)]:
                yield Unknown("fabric.errors", None, f"{few(full)}: a counter is full, and can show no rise")
        moved = switch_counters.errors_between(self.database, self.now - RECENT_SECONDS, time.time())
        yield from error_findings(fabric, moved, settings.thresholds, settings.flap_count)

    def judgement(
        self, fabric: FabricMap, subnets: Sequence[Subnet], unknown: Sequence[Unknown]
    ) -> Judgement:
        parts = list(self.judge_cables(fabric))
        found: list[FabricFinding | Unknown] = [finding for part in parts for finding in part.findings]
        found += [each for part in parts for each in part.unknown]
        results = dict.fromkeys([*found, *self.judge_counters(fabric, subnets), *unknown, *self.unknown])
        wanted = [result for result in results if self.config.defaults.level(result.check) != "off"]
        return Judgement(
            parts[0].design,
            [result for result in wanted if isinstance(result, FabricFinding)],
            [result for result in wanted if isinstance(result, Unknown)],
        )


def _in_one_line(obstacles: Iterable[Obstacle]) -> list[str]:
    """Several ways often fail for one reason. Empty without an obstacle."""
    ways: dict[str, list[str]] = {}
    for each in obstacles:
        ways.setdefault(each.why, []).append(each.way)
    reasons = "; nor ".join(f"through {listed(own)}: {why}" for why, own in ways.items())
    return [f"the fabric cannot be read {reasons}"] if ways else []


def _identity(finding: FabricFinding) -> object:
    return finding.check, finding.node, finding.place and (finding.place.switch_id, finding.place.port)


def _oldest_first(nodes: Collection[str], tried: Mapping[str, float], before: float) -> list[str]:
    due = (node for node in nodes if not before <= tried.get(node, 0) <= time.time())
    return sorted(due, key=lambda node: tried.get(node, 0))


def read_fabric(
    database: Database,
    config: Config,
    setup: Setup,
    nodes: Collection[str],
    by_hand: bool = False,
    plan: Sequence[PlannedCable] = (),
) -> Outcome:
    """Reads, judges and commits. What cannot be read raises nothing, and leaves the stored map as it is.

    nodes may be asked over ssh, and are where their report is a day old or in doubt.
    A reading by hand asks them all, tries every way, and leaves new findings for the sweep to tell.
    plan replaces the config's, and raises GateError if it is another fabric's.
    """
    reader, nodes = (
        _Reader(database, config, setup, plan),
        {node for node in nodes if config.profile_for(node)},
    )
    now = reader.now
    reader.ask(_oldest_first(nodes, node_ports.last_tried(database), now - _DAY * (not by_hand)), _ASKED)
    barred = [way for way, each in reader.obstacles.items() if now < each.retry <= now + _DAY and not by_hand]
    subnets, last = reader.subnets(barred), maps.last_reading(database)
    doubted = doubted_nodes(subnets, reader.reports, reader.earlier)
    doubted.update(node for finding in (last.findings if last else ()) for node in finding.nodes)
    again = _oldest_first(doubted & nodes, node_ports.last_tried(database), now)
    reader.ask(again[:_MOST_ASKED_AGAIN], _ASKED_AGAIN)

    obstacles = reader.note_obstacles(barred)
    news = _in_one_line(each for each in obstacles if by_hand or each.way not in reader.obstacles)
    fabric, seen, unknown = assemble(subnets, reader.reports, reader.earlier, now)
    if not seen.switches:
        return Outcome(news)
    unknown += [Unknown("fabric.rail", None, line) for line in _in_one_line(obstacles)]
    if reader.reports and (silent := nodes - reader.reports.keys()):
        unknown.append(Unknown("fabric.rail", None, f"{fold(silent)}: no report of the ports"))
    latest = maps.keep_map(database, fabric, now)
    if latest and last:
        losses.note_map(database, join_planes(reader.earlier), last.time, join_planes(fabric), now)
        losses.find_outages(database, config)
    reader.note_ends(seen)
    judgement = reader.judgement(fabric, subnets, unknown)
    told = set(map(_identity, maps.told_findings(database)))
    maps.keep_findings(database, Reading(now, judgement.findings, judgement.unknown), told=not by_hand)
    for tables in (maps, switch_counters, cables):
        tables.expire(database, now - config.fleet["keep_days"] * _DAY)
    return Outcome(news, judgement, [f for f in judgement.findings if latest and _identity(f) not in told])
