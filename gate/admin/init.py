"""Learns this node's profile, and says what on it is not like its siblings."""

from __future__ import annotations

from gate.config.learn import learn, with_health
from gate.config.setup import Setup
from gate.health import NVML_SECONDS, read_host
from gate.inspection import grade, judge
from gate.model.errors import GateError
from gate.model.facts import Facts, Function
from gate.model.finding import verdict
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
    if path:
        layout = read_topology_file(path)
        if layout.keys().isdisjoint(survey.functions):
            raise GateError(f"{path} names no device of this machine")
        return layout
    if all(len(function.chain) <= 2 for function in survey.functions.values()):
        path = find_topology_file(root)
    return read_topology_file(path) if path else {}


def _gaps(profile: Profile) -> list[str]:
    """A device that is not on the bus cannot be learned, but the others may show that it is wanting."""
    gpus, rails = len(profile.gpus), len(profile.rails)
    if gpus and rails and gpus % rails and rails % gpus:
        return [f"{gpus} GPUs and {rails} rails do not pair up. Is one of them missing?"]
    return []


def _own_faults(survey: Facts, profile: Profile) -> list[str]:
    """What the profile says of the node that it was learned on."""
    # The survey lists every port, so one that the profile adds is certainly not there.
    survey.absent.update(port.key for port in profile.ports if port.key not in survey.ports)
    findings, unknown = grade(judge(survey, profile), Settings())
    notes = [f"{each.line()}. Not learned as normal." for each in findings if each.severity != "info"]
    notes += [f"{each.check} {each.device or ''}".strip() + f" is unknown: {each.why}" for each in unknown]
    if verdict(findings, unknown) == "fail":
        notes.append(
            "This node fails the profile, and so will every node like it. "
            "Repair it or, if it is built so, edit the profile before you enforce it."
        )
    return notes


def learn_node(setup: Setup) -> tuple[Profile, Facts, list[str]]:
    survey = survey_node(setup)
    stuck = {**survey.hung, **survey.late}
    if stuck:
        raise GateError(f"/{next(iter(stuck.values()))} does not answer; learn the profile on a good node")
    profile, notes = learn(survey, published_layout(setup.root, survey))
    addresses = [str(gpu.address) for gpu in profile.gpus if gpu.may_be_nvidia]
    gpus = read_gpus(setup.root, addresses, NVML_SECONDS * 4) if addresses else {}
    if isinstance(gpus, str):
        notes.append(f"{gpus}, so the profile has no NVLink count and lets idle GPUs lower their PCIe speed.")
    profile = with_health(profile, survey, {} if isinstance(gpus, str) else gpus, *read_host(setup.root))
    return profile, survey, notes + _gaps(profile) + _own_faults(survey, profile)
