"""Reads each InfiniBand subnet with infiniband-diags, through a port of this host or else of a node."""

from __future__ import annotations

import gzip
import io
import random
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gate.config.cluster import Config
from gate.config.setup import Setup
from gate.fabric.assemble import Subnet
from gate.fabric.counters import Totals, parse_query
from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.map import Adapter, FabricMap
from gate.fabric.reports import NodePort, Reports, ports_on
from gate.fabric.routes import Routes, parse_traces
from gate.fabric.silence import silent_ports
from gate.fabric.textfile import MAX_BYTES
from gate.fleet.commands import Ran, run_on
from gate.fleet.own_ports import managed_adapters, with_guids
from gate.model.errors import GateError
from gate.model.text import printable
from gate.node import rdma
from gate.node.source import Source

HOST, RAILS, OTHERS = "this host", "the nodes' rails", "the nodes' other ports"
# Of each of the three. A query without the management key raises a trap at the subnet manager.
_MOST_SILENT, _MOST_FAILED, _MOST_SUBNETS = 2, 6, 32
# Arguments: seconds, then the tools' options. The script keeps to the time itself, so that it can clear up.
# A site's own thresholds would hide the small counts.
_READ = """
PATH=$PATH:/usr/sbin ends=$(($(date +%s) + $1))
shift
step() {
  name=$1 left=$((ends - $(date +%s)))
  shift
  [ $left -gt 0 ] || return
  { timeout --foreground -s KILL $left "$@" 2>$name.errors; echo $? >$name.status; } | gzip -1 >$name.gz
  [ "$(cat $name.status)" = 0 ]
}
step map ibnetdiscover "$@" --cache "$PWD/cache" &&
  step counters ibqueryerrors "$@" --load-cache "$PWD/cache" --switch --skip-sl --threshold-file /dev/null
rm -f cache
"""
_TRACE = """
PATH=$PATH:/usr/sbin
echo "$1" >pairs && shift && ibtracert "$@" --ports-file "$PWD/pairs"
"""
_NOT_FOUND, _KILLED = b"127\n", (b"124\n", b"137\n", b"")


class Access(NamedTuple):
    """A port through which a subnet can be asked. Without a name, the tools choose one."""

    node: str
    port: NodePort

    @property
    def options(self) -> list[str]:
        return ["-C", self.port.name, "-P", str(self.port.port)] if self.port.name else []


class Failure(NamedTuple):
    why: str
    lasting: bool = False  # another try soon would end alike
    silent: bool = False  # queries went out, and got no answer


class _Unusable(GateError):
    """The tool ran on the node, or is missing there."""


class _Silence(_Unusable):
    """It has sent queries, and no switch has answered."""


def _run(config: Config, setup: Setup, node: str, words: Sequence[str], seconds: float) -> Ran:
    return run_on(config, setup, node, [["sh", "-c", *words]], 0.9 * seconds, slack=0.1 * seconds)[0]


def _texts(ran: Ran, step: str) -> tuple[str, str]:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(ran.files.get(f"{step}.gz", b""))).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        data = b""
    if len(data) > MAX_BYTES:
        raise _Unusable(f"the tools' output is over the limit of {MAX_BYTES >> 20} MiB")
    return data.decode(errors="replace"), ran.files.get(f"{step}.errors", b"").decode(errors="replace")


def _read(config: Config, setup: Setup, access: Access, earlier: FabricMap, seconds: float) -> Subnet:
    ran = _run(
        config, setup, access.node, [_READ, "fabric", str(int(0.8 * seconds)), *access.options], seconds
    )
    status, (dump, errors) = ran.files.get("map.status", b""), _texts(ran, "map")
    if status == _NOT_FOUND:
        raise _Unusable("infiniband-diags is not installed")
    if status in _KILLED:
        raise _Silence(ran.problem or "ibnetdiscover was stopped at its deadline")
    if "\nSwitch" not in dump:
        if status == b"0\n" or "bad status" in errors:
            raise _Silence("no switch answers, as when the subnet has a management key")
        last_words = "".join((dump + errors).strip().splitlines()[-1:])[-200:]
        raise _Unusable(
            printable(f"ibnetdiscover cannot use the port, as in a guest or without root: {last_words}")
        )
    fabric = parse_dump(dump)
    # A subnet keeps its name, whichever of its switches go.
    name = min(
        (each.subnet for id, each in earlier.switches.items() if id in fabric.switches),
        default=min(fabric.switches),
    )
    fabric = fabric._replace(
        switches={id: each._replace(subnet=name) for id, each in fabric.switches.items()}
    )
    totals: Totals | str
    try:
        totals = Totals(time.time(), "ibqueryerrors", parse_query(*_texts(ran, "counters"), fabric))
    except GateError as error:
        totals = str(error)
    return Subnet(fabric, silent_ports(fabric, dump, errors), totals)


def _own(setup: Setup) -> list[Access]:
    source = Source(setup.root)
    managed, (ports, _) = managed_adapters(source), rdma.list_ports(source)
    usable = (port for port in ports if port.name in managed and not rdma.manages_switch(source, port))
    named = [
        with_guids(NodePort(None, port.address, port.name, port.number, managed=True), source.text)
        for port in usable
        if rdma.read_link_layer(source, port) == "InfiniBand" and rdma.read_port(source, port, False).active
    ]
    # Some adapters, such as a simulator's, are known to the tools alone.
    return [Access(setup.node, port) for port in named or [NodePort(None, None, None, 1, managed=True)]]


def _accesses(setup: Setup, reports: Reports) -> dict[str, list[Access]]:
    """The nodes' come in a new order each time, so that a few bad nodes cannot hide a subnet for good."""
    ports = [Access(node, port) for node, port in ports_on(reports, "InfiniBand") if port.up and port.guid]
    random.shuffle(ports)
    return {
        HOST: _own(setup),
        RAILS: [access for access in ports if access.port.rail],
        OTHERS: [access for access in ports if not access.port.rail],
    }


class Discovery:
    """Goes on until each port that is up lies in a subnet that was read, or too many tries have failed."""

    def __init__(self, config: Config, setup: Setup, earlier: FabricMap, ends: float) -> None:
        self._config, self._setup, self._earlier, self._ends = config, setup, earlier, ends
        self._covered: set[tuple[str, int]] = set()
        self.subnets: list[Subnet] = []
        self.failures: dict[str, Failure] = {}  # by way, for each that gave nothing

    def read(self, reports: Reports, barred: Collection[str]) -> None:
        ways = _accesses(self._setup, reports if self._config.fleet["fetch"] else {})
        failures = {way: self._try(each) for way, each in ways.items() if each and way not in barred}
        for way, failure in failures.items():
            own = {key for access in ways[way] for key in access.port.keys}
            # A host without InfiniBand is no obstacle, and nor is one whose subnet a node has read.
            if failure and (own or failure.silent) and own.isdisjoint(self._covered):
                self.failures[way] = failure

    def _untried(self, accesses: list[Access], failed: list[Access]) -> Iterator[Access]:
        """After a failure, another node and another rail come first."""
        while accesses := [
            each for each in accesses if each not in failed and self._covered.isdisjoint(each.port.keys)
        ]:
            nodes, rails = {each.node for each in failed}, {each.port.rail for each in failed}
            chosen = min(accesses, key=lambda each: (each.node in nodes) + (each.port.rail in rails))
            accesses.remove(chosen)
            yield chosen

    def _try(self, accesses: list[Access]) -> Failure | None:
        """The most telling of the failures."""
        usable, failed, failures = [each for each in accesses if each.port.managed], list[Access](), []
        if not usable:
            return Failure("no port has a management device, as in a guest or without the module ib_umad")
        for access in self._untried(usable, failed):
            if (seconds := self._ends - time.monotonic()) < 2:
                failures.append(Failure("the deadline left no time for it"))
                break
            try:
                self._add(_read(self._config, self._setup, access, self._earlier, seconds))
            except GateError as error:
                failed.append(access)
                why = f"{error} (tried on {' '.join(filter(None, (access.node, access.port.name)))})"
                failures.append(Failure(why, isinstance(error, _Unusable), isinstance(error, _Silence)))
            silent = sum(each.silent for each in failures)
            if silent >= _MOST_SILENT or len(failed) >= _MOST_FAILED or len(self.subnets) >= _MOST_SUBNETS:
                break
        return max(failures, key=lambda each: (each.silent, each.lasting), default=None)

    def _add(self, subnet: Subnet) -> None:
        switches, earlier = subnet.fabric.switches, self._earlier
        if all(each.fabric.switches.keys().isdisjoint(switches) for each in self.subnets):
            self.subnets.append(subnet)
        self._covered |= {link.adapter[:2] for link in subnet.fabric.host_links}
        if subnet.silent:  # asking through the ports behind a mute switch would only meet it again
            names = {earlier.switches[id].subnet for id in switches if id in earlier.switches}
            links = (link for link in earlier.host_links if earlier.switches[link.end.switch].subnet in names)
            self._covered |= {link.adapter[:2] for link in links}


def trace_routes(
    config: Config, setup: Setup, access: Access, pairs: Sequence[tuple[Adapter, Adapter]], seconds: float
) -> Routes:
    """The routes of the forwarding tables, by the LIDs of the map. One that ends at another adapter is left out."""
    routes: Routes = {}
    with suppress(GateError):
        lids = "\n".join(f"{a.lid} {b.lid}" for a, b in pairs if a.lid and b.lid)
        routes = parse_traces(
            _run(config, setup, access.node, [_TRACE, "routes", lids, *access.options], seconds).output
        )
    return {(a.id, b.id): routes[a.id, b.id] for a, b in pairs if (a.id, b.id) in routes}
