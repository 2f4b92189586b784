"""Tells a node's rails from its storage, unused and NVSwitch-management ports."""

from __future__ import annotations

from collections import Counter

from gate.checks.link import shows_sdr
from gate.config.remarks import describe, port_remarks
from gate.model.facts import Facts, Function, Port
from gate.model.topology import FAST_GBPS, NEAR, computes, distance, is_adapter

_DISPLAY_CLASS = 0x03


def gpus_of(survey: Facts) -> list[Function]:
    # An adapter's card may have functions of the accelerator class.
    adapters = {each.slot for each in survey.functions.values() if is_adapter(each) and len(each.chain) > 1}
    gpus = [
        each
        for each in survey.functions.values()
        if computes(each) and (each.slot not in adapters or (each.class_code or 0) >> 16 == _DISPLAY_CLASS)
    ]
    return sorted(gpus, key=lambda gpu: (len(gpu.address), gpu.address))


def with_unbound(survey: Facts) -> list[Port]:
    """The RDMA ports, and those that an adapter lacks although the others of its model have them."""
    ports = list(survey.ports.values())
    numbers: dict[tuple[str | None, str], set[tuple[int, bool]]] = {}
    for port in ports:
        if port.address in survey.functions and not port.parent:
            numbers.setdefault((survey.functions[port.address].id, port.address[-1]), set()).add(
                (port.number, port.rdma)
            )
    bound = {port.address for port in ports}
    for address, function in survey.functions.items():
        if function.id and address not in bound:
            lacking = sorted(numbers.get((function.id, address[-1]), ()))
            ports += [Port("", number, address, None, rdma=rdma) for number, rdma in lacking]
    # The survey's own order is that in which the devices happened to answer.
    return sorted(ports, key=lambda port: (len(port.address or ""), port.address or port.name, port.number))


def _cabled(port: Port) -> bool:
    return port.active or port.physical == "LinkUp"


def _card(port: Port) -> str:
    return port.parent or (port.address or "")[:-2] or port.name


def _position(port: Port) -> tuple[str, int]:
    return (port.address or "0")[-1], port.number


def _virtual_rails(survey: Facts) -> dict[str, Port]:
    """By physical function, the VF that has the address in its stead, as on a multi-planar host."""
    found: dict[str, Port] = {}
    for port in with_unbound(survey):
        function = survey.functions.get(port.address or "")
        if function and function.physical and port.active and port.gid:
            gids = {
                own.gid for own in survey.ports.values() if own.address == function.physical and own.active
            }
            if gids <= {""}:
                found.setdefault(function.physical, port)
    return found


def _plain_candidates(ports: list[Port], has_gpus: bool) -> list[Port]:
    """The ports without RDMA that may carry the jobs' traffic, and not just that of logins and storage."""
    plain = [port for port in ports if not port.rdma]
    if any(port.fabric for port in plain):
        return [port for port in plain if port.fabric or not port.name]
    has_rdma = any(
        port.link_layer != "Ethernet" or (port.rate or 0) >= FAST_GBPS for port in ports if port.rdma
    )
    alone = [port for port in plain if not port.bond]
    several = sum((port.rate or 0) >= FAST_GBPS for port in alone) > 1
    return alone if has_gpus and several and not has_rdma else []


class _Layout:
    """The ports that could be rails, with what makes two of them alike."""

    def __init__(self, survey: Facts) -> None:
        self.survey = survey
        self.gpus = gpus_of(survey)
        management = {_card(port) for port in survey.ports.values() if port.manages_switch}
        ports = [port for port in with_unbound(survey) if _card(port) not in management]
        virtual, plain = _virtual_rails(survey), _plain_candidates(ports, bool(self.gpus))
        # A VF is a rail where its siblings are, whatever its own state.
        like = {
            (self.survey.functions[at].id, _position(port))
            for at, port in virtual.items()
            if at in survey.functions
        }
        for port in ports:
            physical = survey.functions.get(((function := self.function(port)) and function.physical) or "")
            own = (each for each in ports if physical and each.address == physical.address)
            if physical and (physical.id, _position(port)) in like and not any(each.gid for each in own):
                virtual.setdefault(physical.address, port)
        self.virtual = list(virtual.values())
        self.planes = [port for port in ports if port.address in virtual and port.key in survey.ports]
        self.ports = [
            port
            for port in ports
            if (port.rdma or port in plain)
            and port.address not in virtual
            and (port in self.virtual or not ((function := self.function(port)) and function.virtual))
        ]
        self.ports_on = Counter(map(_card, self.ports))

    def function(self, port: Port) -> Function | None:
        return self.survey.functions.get(port.address or "")

    def model(self, port: Port) -> tuple[str, int]:
        function = self.function(port)
        return (function and function.id) or port.name.rstrip("0123456789"), self.ports_on[_card(port)]

    def kind(self, port: Port) -> tuple[object, ...]:
        return self.model(port), port.link_layer, port.rate

    def beside(self, port: Port) -> frozenset[str]:
        """The GPUs that share a switch with the port."""
        function = self.function(port)
        return frozenset(gpu.address for gpu in self.gpus if function and distance(gpu, function) <= NEAR)

    def plain_rails(self) -> list[Port]:
        """The kind of port with the most bandwidth in all. Beside a GPU it counts more."""
        cabled = [port for port in self.ports if _cabled(port)]
        fastest = max((port.rate or 1 for port in cabled), default=1)
        weights: dict[tuple[object, ...], float] = {}
        for port in cabled:
            # A port that waits for its subnet manager has no rate yet, and SDR may be a rate unknown.
            rate = port.rate if port.rate and not shows_sdr(port) else fastest * 0.99
            weight = rate * (4 if self.beside(port) else 1)
            weights[self.kind(port)] = weights.get(self.kind(port), 0) + weight
        best = max(weights, key=weights.__getitem__, default=None)
        alike = [port for port in cabled if self.kind(port) == best]
        return [port for port in alike if self.beside(port)] or alike

    def lookalikes(self, rails: list[Port]) -> list[Port]:
        """The other ports of the rails' model, in the same position on their cards."""
        positions, models = set(map(_position, rails)), set(map(self.model, rails))
        return [
            port
            for port in self.ports
            if port not in rails
            and self.function(port)
            and self.model(port) in models
            and _position(port) in positions
        ]

    def odd_rails(self, rails: list[Port]) -> list[Port]:
        """Ports like the rails but down, slow or far away, where a GPU would go short without them."""
        odd = self.lookalikes(rails)
        groups = Counter(map(self.beside, rails))
        if frozenset() in groups:
            odd = [port for port in odd if port.link_layer in (rails[0].link_layer, None)]
            wanted = len(self.gpus) * len(set(map(_position, rails)))
            few = not self.gpus and 3 * len(odd) <= len(rails)
            return odd if few or len(rails) + len(odd) == wanted else []
        per_gpu = max(count / len(group) for group, count in groups.items())
        taken = []
        for port in sorted(odd, key=lambda port: (not self.beside(port), not port.active)):
            group = self.beside(port)
            if group:
                short = groups[group] < per_gpu * len(group)
            else:
                full_speed = self.kind(port) == self.kind(rails[0])
                short = full_speed and sum(groups.values()) < per_gpu * len(self.gpus)
            if short:
                groups[group] += 1
                taken.append(port)
        return taken


def _rails(layout: _Layout) -> list[Port]:
    rails = layout.plain_rails()
    rails += layout.odd_rails(rails) if rails else []
    cabled = list(filter(_cabled, rails))
    # Sites do cable only some of the adapters that a server comes with.
    return rails if len(rails) - len(cabled) < max(len(cabled), 2) else cabled


def assign_roles(survey: Facts) -> tuple[dict[str, str], list[str]]:
    """Each port's role by its key, and what the admin should confirm."""
    layout = _Layout(survey)
    rails = _rails(layout)
    plenty = 0 < len(layout.gpus) <= len(rails)
    doubtful = [port for port in layout.lookalikes(rails) if not plenty or port.rate == rails[0].rate]
    roles = {key: "unused" for key, port in survey.ports.items() if port.rdma or port in layout.ports}
    roles.update({port.key: "other" for port in layout.planes if port.active})
    notes, down = [], []
    for port in layout.ports:
        if port in rails:
            roles[port.key] = "rail"
        elif port.key not in roles:
            continue
        elif port.active or port.state is None:  # what could not be read is not known to be unused
            roles[port.key] = "other"
            if port in doubtful:
                notes.append(
                    f'{describe(port)} is of the rails\' model, and is learned as "other". '
                    "If it should be a rail, see whether it is slow or its GPU is missing."
                )
        else:
            down.append(describe(port))
    if any(port in rails for port in layout.virtual):
        notes.append(
            'The rails are VFs. Their physical functions have no address, and are learned as "other".'
        )
    notes += port_remarks(survey, with_unbound(survey), roles, doubtful + layout.planes)
    if down:
        notes.append(
            f'Not up, and learned as "unused": {", ".join(down)}. '
            "If one should be a rail, repair it and run gate init again."
        )
    return roles, notes
