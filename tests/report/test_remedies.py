"""What the report says of a node's remedy, and of reboots."""

import pytest

from gate.model.finding import Finding
from tests.lab.rebooting import SHIPPED_REMEDIES
from tests.lab.sample_fleet import HOUR

REBOOTED = ("reboot", "done", "it was back")
LOST = ("reboot", "failed", "it is not back 31 minutes after its reboot")
PERSON = ("person", "done", "it needs a person")


def drain(sample, node, code):
    sample.drain(node, HOUR, [Finding("gpu.xid", "0000:13:00.0", "gpu0", f"Xid{code}", "none", "fail")])


def test_nodes_that_need_a_reboot_share_one_safe_command(sample):
    drain(sample, "gpu01", 79), drain(sample, "gpu02", 79)
    sample.configure(tables=f'{SHIPPED_REMEDIES}[[overrides]]\nnodes = "gpu[01-02]"\nmode = "observe"')
    assert "Next: Reboot the node: scontrol reboot gpu[01-02]" in sample.save().report().out
    (entry,) = sample.json("gpu01")["nodes"]
    assert entry["next"] == entry["repair"][0] == "Reboot the node: scontrol reboot gpu01"
    assert entry["remedy"]["next"].endswith("not now, since it is in observe mode")


@pytest.mark.parametrize(
    ("state", "tried", "words"),
    [
        ("idle+drain", [], "Wait for the sweep, which tries a GPU reset"),
        ("idle+drain", [("reset", "failed", "in use")], "Wait for the sweep, which tries a reboot"),
        (
            "down+drain+reboot_issued",
            [("reboot", "started", "it has begun")],
            "Wait for the sweep: it has begun",
        ),
        ("down+drain", [LOST, PERSON], f"Look at its console, and power-cycle it: {LOST[2]}"),
        ("idle+drain", [REBOOTED, PERSON], "If it comes back, run nvidia-bug-report.sh"),
    ],
)
def test_the_next_step_follows_what_has_been_tried(sample, state, tried, words):
    drain(sample, "gpu01", 119)
    sample.configure(tables=SHIPPED_REMEDIES)
    _, id, _, reason, *_ = sample.rows["drains"][0]
    sample.set_state("gpu01", state, HOUR, reason)
    for step, result, text in tried:
        when = sample.now - HOUR / 2
        sample.add("attempts", None, "gpu01", id, "gpu.xid", step, when, result, text, when, "")
    (entry,) = sample.save().json("gpu01")["nodes"]
    assert entry["next"].startswith(words) and entry["repair"][0] == entry["next"]
    for view in ((), ("gpu01",), ("gpu01", "--csv")):
        shown = sample.report(*view, columns=200).out
        assert all(text in shown for _, _, text in tried)
