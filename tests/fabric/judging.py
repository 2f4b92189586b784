from gate.fabric.ibnetdiscover import parse_dump
from gate.fabric.judge import judge


def judged(fabric, **more):
    return judge(parse_dump(fabric.text()), **more)


def found(fabric, **more):
    """Each finding as its check, its nodes and its places, with a port's number."""
    return [
        (
            finding.check.removeprefix("fabric."),
            *finding.nodes,
            *(place.name if place.port is None else f"{place.name}:{place.port}" for place in finding.places),
        )
        for finding in judged(fabric, **more).findings
    ]
