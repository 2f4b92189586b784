"""What a group's output gives: a figure, or the cause of its absence."""

import re

from gate.probes import nccl_groups
from gate.probes.host import Outcome
from tests.lab.standins import launch
from tests.probes.test_gpu_tools import RAILS, pair


def test_a_rank_that_the_log_has_lost_does_not_cost_the_figure(toolkit):
    def cutting_lines(tasks, seconds):
        return Outcome(0, re.sub(r"( rank 2 |: 2\[).*", "", launch(tasks, seconds).output))

    members = pair(toolkit, RAILS)
    whole, cut = (
        nccl_groups.all_reduce(members, each, nccl_groups.SETTINGS) for each in (launch, cutting_lines)
    )
    assert cut.busbw == whole.busbw > 0
    assert cut.detail == "the log does not show each of the 4 ranks once"


def test_the_cause_is_what_mpi_said_and_not_that_srun_saw_it_exit(toolkit):
    output = "[n1:00225] Error: no home directory\nsrun: error: n1: task 0: Exited with exit code 14\n"
    result = nccl_groups.all_reduce(
        pair(toolkit, RAILS), lambda *_: Outcome(14, output), nccl_groups.SETTINGS
    )
    assert result.detail == "Error: no home directory (exit status 14)"


def test_words_that_no_pattern_knows_are_the_cause_too(toolkit):
    output = (
        "a new complaint\nsrun: error: n1: task 0: Exited with exit code 3\nsrun: Terminating StepId=7.1\n"
    )
    result = nccl_groups.all_reduce(pair(toolkit, RAILS), lambda *_: Outcome(3, output), nccl_groups.SETTINGS)
    assert result.detail == "a new complaint (exit status 3)"
