"""Learns this node's profile, and says what on it is not like its siblings."""

from __future__ import annotations

from gate.config.learn import learn, with_health
from gate.config.setup import Setup
from gate.health import NVML_SECONDS, read_host
from gate.inspection import grade, judge
from gate.model.errors import GateError
from gate.model.facts import Facts, Function
from gate.model.profile import Profile
from gate.model.settings import Settings
from gate.node.nccl_topology import find_topology_file, read_topology_file
from gate.node.nvml import read_gpus
from gate.node.reader import Request, read_node

# A survey reads far more than a hook, slow VPD included, and a person is waiting for it, not a job.
_SURVEY_SECONDS = 30


def survey_node(setup: Setup, seconds: float = _SURVEY_SECONDS) -> Facts:
    setup.require_root()
    survey = read_node(setup.root, Request(None), seconds)
    if survey.failure:
        raise GateError(f"the devices could not be read: {survey.failure}")
    return survey


def published_layout(root: str, survey: Facts, path: str | None = None) -> dict[str, Function]:
    """What NCCL's topology file says, on a machine that shows no PCIe switch of its own."""
    if not path and all(len(function.chain) <= 2 for function in survey.functions.values()):
        path = find_topology_file(root)
    return read_topology_file(path) if path else {}


def learn_node(setup: Setup) -> tuple[Profile, Facts, list[str]]:
    survey = survey_node(setup)
    stuck = {**survey.hung, **survey.late}
    if stuck:
        raise GateError(f"/{next(iter(stuck.values()))} does not answer; learn the profile on a good node")
    profile, notes = learn(survey, published_layout(setup.root, survey))
    gpus = (
        read_gpus(setup.root, [str(gpu.address) for gpu in profile.gpus], NVML_SECONDS * 4)
        if profile.gpus
        else {}
    )
    if isinstance(gpus, str):
        notes.append(f"{gpus}, so the profile has no NVLink count and lets idle GPUs lower their PCIe speed.")
    profile = with_health(profile, survey, {} if isinstance(gpus, str) else gpus, *read_host(setup.root))
    findings, unknown = grade(judge(survey, profile), Settings())
    notes += [
        f"{finding.line()}. Not learned as normal." for finding in findings if finding.severity != "info"
    ]
    notes += [f"{each.check} {each.device} is unknown: {each.why}" for each in unknown]
    if (
        profile.rails
        and len(profile.gpus) > 2
        and len(profile.gpus) % len(profile.rails)
        and len(profile.rails) % len(profile.gpus)
    ):
        notes.append(
            f"{len(profile.gpus)} GPUs and {len(profile.rails)} rails do not pair up. Is one of them missing?"
        )
    return profile, survey, notes
