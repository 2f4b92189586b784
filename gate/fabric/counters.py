"""The counters of switch ports: what rose between two readings, and which rises are a fault."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gate.fabric.map import End, FabricMap, guid
from gate.model.counters import CEILINGS
from gate.model.errors import GateError

WAIT, LOST = "port_xmit_wait", "link_downed"
# The names of infiniband-diags, and the kernel's, which the config's thresholds go by.
NAMES = {
    "SymbolErrorCounter": "symbol_error",
    "LinkErrorRecoveryCounter": "link_error_recovery",
    "LinkDownedCounter": LOST,
    "PortRcvErrors": "port_rcv_errors",
    "PortXmitDiscards": "port_xmit_discards",
    "LocalLinkIntegrityErrors": "local_link_integrity_errors",
    "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    "PortXmitWait": WAIT,
}
_ROW = re.compile(r"(?m)^ +GUID (0x[0-9a-f]{1,16}) port (\d{1,3}):(.{0,4000})$")
_COUNT = re.compile(r"\[(\w{1,40}) == (\d{1,20})\b")
_FAILED = re.compile(r"(?m)query failed on .{0,200} Lid (\d{1,5}) port \d{1,3}$")

PortTotals = dict[int, dict[str, int]]  # each port that was read, with its counters that are not zero


class Totals(NamedTuple):
    """One reading of some switches."""

    time: float
    source: str  # totals compare only with those of the same source
    switches: dict[str, PortTotals]


class Rise(NamedTuple):
    switch: str
    port: int
    counter: str
    start: float  # the two readings
    end: float
    amount: int

    @property
    def at(self) -> End:
        return End(self.switch, self.port)


def linked_ends(fabric: FabricMap) -> Iterator[End]:
    yield from (link.end for link in fabric.host_links)
    yield from (end for link in fabric.switch_links for end in (link.a, link.b))


def parse_query(output: str, errors: str, fabric: FabricMap) -> dict[str, PortTotals]:
    """Reads ibqueryerrors on one subnet. It prints no zeros, so a switch that failed a query is left out whole."""
    failed = set(map(int, _FAILED.findall(errors)))
    if "## Summary:" not in output or ("PMA query failures" in output and not failed):
        raise GateError("ibqueryerrors did not read the switches")
    totals: dict[str, PortTotals] = {
        id: {} for id, switch in fabric.switches.items() if switch.lid and switch.lid not in failed
    }
    for switch, port in linked_ends(fabric):
        if switch in totals:
            totals[switch][int(port)] = {}
    for id, number, counts in _ROW.findall(output):
        if (ports := totals.get(guid(id))) is not None and int(number):
            ports[int(number)] = {
                NAMES[name]: int(count) for name, count in _COUNT.findall(counts) if name in NAMES
            }
    return totals


def rises(switch: str, before: PortTotals, after: PortTotals, start: float, end: float) -> Iterator[Rise]:
    """A total that has fallen was reset by a reboot or by another tool, so all of it is new."""
    for port, counters in after.items():
        for counter, total in counters.items() if port in before else ():
            last = before[port].get(counter, 0)
            if total != last:
                yield Rise(switch, port, counter, start, end, total - last if total > last else total)


def summed(moved: Iterable[Rise]) -> dict[End, Counter[str]]:
    sums: dict[End, Counter[str]] = {}
    for rise in moved:
        sums.setdefault(rise.at, Counter())[rise.counter] += rise.amount
    return sums


def stuck(totals: Mapping[str, PortTotals]) -> list[End]:
    """The ports with a narrow counter that has stopped at its ceiling, and can show no rise."""
    return [
        End(switch, port)
        for switch, ports in totals.items()
        for port, counters in ports.items()
        if any(total == CEILINGS[counter] for counter, total in counters.items())
    ]
