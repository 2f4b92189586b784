"""What the health check's NVML child must not take for a fault, and must not suffer."""

import os

import pynvml
import pytest

from gate.node import nvml
from gate.node.isolation import in_child
from tests.node.test_nvml import GPU, NOT_SUPPORTED, StandInLibrary

TIMEOUT = 10


@pytest.mark.parametrize(
    ("links", "mig", "expected"),
    [
        ([[1]] * 11 + [[0]], 0, 11),
        ([[1]] * 11 + [TIMEOUT], 0, None),
        ([[0]] * 12, 1, None),
        ([[1]] * 18, 1, 18),
    ],
    ids=["down", "unread", "off-under-mig", "up-under-mig"],
)
def test_only_a_link_that_is_known_to_be_down_lowers_the_count(monkeypatch, links, mig, expected):
    def link_state(gpu, link, state):
        answer = dict(enumerate(links)).get(StandInLibrary.number(link), NOT_SUPPORTED)
        return StandInLibrary.fill([state], answer) if isinstance(answer, list) else answer

    monkeypatch.setattr(nvml, "_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(pynvml, "nvmlLib", StandInLibrary(NvLinkState=link_state, MigMode=[mig, mig]))
    assert nvml.read_gpus("/", [GPU], 60)[GPU].nvlinks == expected


def test_a_child_that_must_not_be_killed_leaves_the_process_group_that_slurmd_kills():
    assert in_child(os.getpgrp, 60, kill=False) != os.getpgrp()
    assert in_child(os.getpgrp, 60) == os.getpgrp()
