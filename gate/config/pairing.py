"""Which rail serves which GPU, and which Data Direct function belongs to which rail."""

from __future__ import annotations

from collections import Counter

from gate.model.facts import Facts, Function
from gate.model.profile import Device
from gate.model.topology import DATA_DIRECT, NEAR, PATH_CLASSES, distance, shared_depth

# With this share of the GPUs beside a rail, the others are misplaced and not wired so by design.
_MOSTLY = 0.75


def data_direct_functions(survey: Facts) -> list[Function]:
    return sorted(each for each in survey.functions.values() if each.id == DATA_DIRECT)


def with_data_direct(survey: Facts, rails: list[Device]) -> tuple[list[Device], list[str]]:
    """Gives each rail its card's function. Also returns what the admin should confirm."""
    functions = data_direct_functions(survey)
    adapters = {rail: survey.functions[rail.address] for rail in rails if rail.address in survey.functions}
    by_card = {each.card: each.address for each in functions if each.card}
    found = {at.slot: by_card[at.card] for at in adapters.values() if at.card in by_card}
    notes = []
    if functions and not by_card:
        for numa in {each.numa for each in functions}:
            slots = sorted({at.slot for at in adapters.values() if at.numa == numa})
            near = [each.address for each in functions if each.numa == numa]
            found.update(zip(slots, near) if len(slots) == len(near) else ())
        notes.append(
            "The VPD of the Data Direct functions could not be read (it takes root), so "
            + (
                "they are given to the rails in the order of their addresses, which may be wrong."
                if found
                else "no rail has one."
            )
        )
    elif lacking := sorted({at.address for at in adapters.values() if found and at.slot not in found}):
        notes.append(f"No Data Direct function, unlike the other rails: {', '.join(lacking)}. Is it missing?")
    return [
        rail._replace(data_direct=found.get(adapters[rail].slot)) if rail in adapters else rail
        for rail in rails
    ], notes


def with_rails(
    survey: Facts, gpus: list[Device], rails: list[Device], layout: dict[str, Function]
) -> list[Device]:
    """Gives each GPU the nearest rail that the fewest others have: on its own leaf switch, else on a free card."""
    rails = [rail for rail in rails if rail.address in survey.functions]
    if not rails:
        return gpus
    tree = layout if all(device.address in layout for device in (*gpus, *rails)) else survey.functions
    # With Data Direct, a rail is as near as its card's function for that.
    at = {each: tree.get(each.data_direct or "") or tree[str(each.address)] for each in (*gpus, *rails)}
    apart = {(gpu, rail): distance(at[gpu], at[rail]) for gpu in gpus for rail in rails}
    card = {rail: survey.functions[str(rail.address)].slot for rail in rails}
    places = Counter(rail.place for rail in rails)
    nearest = {gpu: min(apart[gpu, rail] for rail in rails) for gpu in gpus}
    switched = sum(steps <= NEAR for steps in nearest.values()) >= _MOSTLY * len(gpus)
    load: Counter[Device | str] = Counter()

    def cost(pair: tuple[Device, Device]) -> tuple[int, ...]:
        gpu, rail = pair
        # Of two equally near rails, one in an unusual place may belong to another GPU.
        aside = len(rails) == len(gpus) and places[rail.place] == 1
        return (
            nearest[gpu],
            apart[pair],
            load[rail],
            -shared_depth(at[gpu], at[rail]),
            load[card[rail]],
            aside,
        )

    paired: dict[Device, Device] = {}
    while waiting := [gpu for gpu in gpus if gpu not in paired]:
        # With no rail left over, the GPU has none of its own, which no profile can put right.
        free = [rail for rail in rails if not load[rail] and len(rails) % len(gpus) == 0]
        misplaced = [gpu for gpu in waiting if switched and nearest[gpu] > NEAR and free]
        gpu, rail = min(
            ((gpu, rail) for gpu in waiting for rail in (free if gpu in misplaced else rails)), key=cost
        )
        load.update((rail, card[rail]))
        steps = distance(survey.functions[str(gpu.address)], survey.functions[str(rail.address)])
        if gpu in misplaced and tree is not layout and not any(each.data_direct for each in rails):
            steps = NEAR
        paired[gpu] = gpu._replace(rail=rail.rail, locality=PATH_CLASSES[max(steps, NEAR)])
    return [paired[gpu] for gpu in gpus]
