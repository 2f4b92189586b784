"""What gate init says of the adapters that it makes no rails, and of rails that lack something."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.facts import Facts, Port
from gate.model.text import first_few
from gate.model.topology import FAST_GBPS, has_fast_link, is_adapter, is_made_for_rdma

_NAMED = 8


def describe(port: Port) -> str:
    return f"{port.name} port {port.number} ({port.address or 'no PCI address'})".lstrip()


def _listed(ports: list[Port]) -> str:
    return ", ".join(map(describe, ports))


def _left_out(survey: Facts, ports: list[Port], roles: dict[str, str]) -> Iterator[str]:
    """Of adapters of whose card nothing is learned."""
    known = [survey.functions[p.address] for p in ports if p.key in roles and p.address in survey.functions]
    # A card may take several slots of its bus. On a root bus, as in a guest, they are as many cards.
    cards = {each.address[:-5] if len(each.chain) > 1 else each.slot for each in known}
    others = [
        each
        for each in sorted(survey.functions.values())
        if is_adapter(each) and cards.isdisjoint((each.address[:-5], each.slot))
    ]
    if driverless := [each.address for each in others if is_made_for_rdma(each)]:
        yield f"No RDMA device, and left out: {', '.join(driverless)}. Is the driver loaded?"
    names = {port.address: port.name for port in ports}
    fast = [
        f"{names[each.address]} ({each.address})" if each.address in names else each.address
        for each in others
        if not is_made_for_rdma(each)
        and (each.address in names or (has_fast_link(each) and each.slot not in survey.slow))
    ]
    if fast:
        fast = first_few(fast, _NAMED)
        yield (
            f"Fast adapters without an RDMA device, which are no rails and are not checked: {', '.join(fast)}. "
            "If jobs use one, load its driver and run gate init again, or list it with rdma = false."
        )


def port_remarks(survey: Facts, ports: list[Port], roles: dict[str, str], said: list[Port]) -> Iterator[str]:
    """said are the "other" ports that have a remark already."""
    rails = [port for port in ports if roles.get(port.key) == "rail"]
    yield from _left_out(survey, ports, roles)
    least = max([FAST_GBPS, *(rail.rate or 0 for rail in rails)])
    others = [port for port in ports if roles.get(port.key) == "other" and port not in said]
    if fast := [port for port in others if (port.rate or 0) >= least]:
        yield (
            f'As fast as the rails, and learned as "other": {_listed(fast)}. '
            'If jobs use one, give it role = "rail" and a label.'
        )
    if plain := [rail for rail in rails if not rail.rdma]:
        yield (
            f"Rails without an RDMA device: {_listed(plain)}. "
            "Their presence, PCIe links and link state are checked, and the sweep cannot measure them."
        )
    if not rails:
        yield "No rail was found, so the profile checks no network of the jobs."
