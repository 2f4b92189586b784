"""Each GPU is as close to its rail as the profile says."""

from __future__ import annotations

from collections.abc import Iterator

from gate.model.facts import Facts
from gate.model.finding import Finding, Unknown
from gate.model.profile import Profile
from gate.model.topology import PATH_CLASSES, distance


def check_locality(facts: Facts, profile: Profile) -> Iterator[Finding | Unknown]:
    rails = [rail for rail in profile.rails if rail.address]
    for gpu in profile.gpus:
        endpoint = facts.endpoint(gpu)
        candidates = [rail for rail in rails if gpu.rail in (rail.rail, None)]
        adapters = [adapter for rail in candidates if (adapter := facts.endpoint(rail))]
        # A device that is missing has its own finding.
        if not endpoint or not adapters or len(adapters) < len(candidates):
            continue
        steps, nearest = min((distance(endpoint, adapter), index) for index, adapter in enumerate(adapters))
        if steps <= PATH_CLASSES.index(gpu.locality):
            continue
        if gpu.locality == "NODE" and any(end.numa in (None, -1) for end in (endpoint, *adapters)):
            yield gpu.unknown("topo.locality", "the NUMA node of the GPU or its rail is not known")
            continue
        observed = f"{PATH_CLASSES[steps]}:{adapters[nearest].address}"
        finding = gpu.finding("topo.locality", facts.name(gpu, profile), observed, gpu.locality)
        yield finding._replace(rail=candidates[nearest].rail)
