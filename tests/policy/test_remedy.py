"""The steps that a config lists, the choice of the next, and the GPUs of a reset."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.config.cluster import parse
from gate.model.errors import GateError
from gate.model.finding import Finding
from gate.model.profile import Profile
from gate.model.remedy import Step, steps_of
from gate.policy.remedy import Situation, gpus_to_reset, next_step
from tests.lab.rebooting import SHIPPED_REMEDIES

SHIPPED = parse(SHIPPED_REMEDIES, "").sweep_settings


def found(check, observed="bad", device=None):
    return Finding(check, device, None, observed, "good")


def steps(entry):
    return steps_of(parse(f"[sweep.remedies]\ngpu.xid = {entry}", "").sweep_settings.remedies["gpu.xid"])


def course(findings, rules=SHIPPED):
    """The steps that follow each other if none helps."""
    situation = Situation(rules, "a", 1e6)
    while chosen := next_step(findings, situation):
        attempt = chosen.attempt("n1", situation)._replace(result="failed")
        situation = situation._replace(attempts=[*situation.attempts, attempt])
    return [each.command or each.step for each in situation.attempts]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('"/bin/fix"', [Step("command", ("/bin/fix",), repeats=True)]),
        ('["/bin/fix", "reset"]', [Step("command", ("/bin/fix", "reset"), repeats=True)]),
        ('[["/bin/fix"], "reset", "person"]', [Step("command", ("/bin/fix",)), Step("reset")]),
        ('"reboot"', [Step("reboot")]),
    ],
)
def test_an_entry_is_one_command_or_a_list_of_steps(entry, expected):
    assert steps(entry) == expected


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('["reset", "rebot"]', 'did you mean "reboot"'),
        ('["reset", "/bin/fix"]', "in a list of its own"),
        ('["nvidia-smi", "-r"]', "an absolute path"),
        ('[["fix"]]', "an absolute path"),
        ('["reboot", "reboot"]', "listed twice"),
        ('["person", "reboot"]', "must be the last"),
        ("[]", "expected a program"),
        ("[1]", "a step is"),
    ],
)
def test_a_wrong_entry_is_named(entry, words):
    with pytest.raises(GateError, match=f"sweep.remedies.gpu.xid.*{words}"):
        steps(entry)


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ([found("gpu.xid", "Xid48")], "reset reboot person"),
        ([found("gpu.xid", "Xid79")], "reboot person"),
        ([found("gpu.xid", "SXid12020")], "reboot person"),
        ([found("gpu.xid", "Xid154"), found("gpu.recovery", "reboot")], "reboot person"),
        ([found("device.hung"), found("gpu.ecc"), found("gpu.remap")], "reset reboot person"),
        ([found("link.state"), found("gpu.count")], "reboot person"),
        ([found("link.state")], ""),
    ],
)
def test_the_shipped_remedies(findings, expected):
    assert course(findings) == expected.split()


@settings(max_examples=30, deadline=None)
@given(st.lists(st.sampled_from(sorted(SHIPPED.remedies)), min_size=1), st.integers(0, 6))
def test_any_course_ends_with_a_person_within_the_limit(checks, limit):
    *taken, last = course(list(map(found, checks)), SHIPPED._replace(remedies_per_day=limit))
    assert (last, "reboot" in taken[:-1]) == ("person", False)
    assert len(set(taken)) == len(taken) <= limit


@pytest.mark.parametrize(("faulty", "covered"), [("a", "ab"), ("c", "c"), ("ac", "abc"), ([None], "abcd")])
def test_gpus_with_nvlinks_are_reset_together(faulty, covered):
    gpus = [{"role": "gpu", "address": at, "nvlinks": 18 if at in "ab" else None} for at in "abcd"]
    profile = Profile.from_json({"name": "p", "nodes": "n1", "gpus": gpus})
    assert gpus_to_reset([found("gpu.ecc", device=at) for at in faulty], profile) == list(covered)
