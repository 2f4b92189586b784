"""Whose drain it is, once Slurm has had its say."""

import pytest

from gate.model.cluster import NodeState
from gate.model.ledger import Account, HookFailure
from gate.model.reason import decode
from gate.policy.ownership import failed_hook, meant_reason, our_reason, repeated_reason

OURS = "gate:pcie.width mlx5_0 got=x8 more=1 id=7f3a09 v=1"
TOO_FEW = "gres/gpu count reported lower than configured (7 < 8)"
ADDED = [
    " : Not responding",
    " : reboot issued : reboot timed out",
    " : reboot issued : reboot complete : Not responding",
    " : ResumeTimeout reached",
]
A_PERSONS = [
    " : do not resume",
    " : reboot me later",
    " : Not responding : RMA 4711",
    " : RMA : Not responding",
    " RMA",
]


def drained(reason, since=1000):
    return NodeState("n1", "idle", ("drain",), reason, "root", since)


@pytest.mark.parametrize("words", ADDED + A_PERSONS)
def test_only_slurms_additions_leave_the_drain_ours(words):
    slurms = words in ADDED
    assert our_reason(drained(OURS + words)) == (decode(OURS) if slurms else None)
    assert failed_hook(drained("Epilog error" + words)) == ("epilog" if slurms else None)
    assert meant_reason(drained(TOO_FEW + words), Account(OURS)) == (OURS if slurms else None)


@pytest.mark.parametrize(
    "reason", [TOO_FEW, "reboot issued", "reboot issued : reboot timed out", f"{TOO_FEW}, Low RealMemory"]
)
@pytest.mark.parametrize(
    ("on_the_node", "on_the_host", "ours"),
    [
        (OURS, None, True),
        (None, OURS, True),
        (None, None, False),
        (OURS, "fan 3", False),
        ("fan 3", OURS, False),
    ],
)
def test_a_replaced_reason_is_ours_if_the_last_that_anyone_saw_was(reason, on_the_node, on_the_host, ours):
    assert meant_reason(drained(reason), Account(on_the_node), on_the_host) == (OURS if ours else None)


def test_a_prolog_error_repeats_our_refusal():
    account = Account(None, HookFailure("prolog", OURS, until=1000))
    repeat = decode(meant_reason(drained("Prolog error"), account))
    assert (repeat.is_repeat, repeat.fields["id"], "more" in repeat.fields) == (True, "7f3a09", False)
    assert meant_reason(drained("Epilog error"), account) is None


def test_a_down_node_whose_drain_a_slow_reboot_has_cleared_is_ours():
    assert our_reason(NodeState("n1", "down", (), f"{OURS} : reboot issued : reboot timed out"))
    assert not our_reason(NodeState("n1", "down", (), OURS))


def test_our_own_reason_is_a_repeat_if_the_node_knows_that_drain_to_be_over():
    assert decode(repeated_reason(drained(OURS), Account(lifted=OURS))).is_repeat
    assert repeated_reason(drained(OURS), Account(OURS, lifted=OURS.replace("7f3a09", "000001"))) is None
