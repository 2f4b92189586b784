"""What srun prints when it fails becomes one sentence."""

import pytest

from gate.scheduler.srun_errors import cause

CASES = {
    "the nodes did not become free in time": "srun: error: Unable to allocate resources: Requested nodes are busy",
    "a prolog failed, or a node did not boot": "srun: error: Something is wrong with the boot of the nodes.",
    "the gate's prolog refused it, since node n2 failed link.state": (
        "srun: slurm-gate: node n2 failed link.state before the job started\n"
        "srun: error: Something is wrong with the boot of the nodes."
    ),
    "/opt/gate/python is not installed on the node": (
        "slurmstepd-n1: error: execve(): /opt/gate/python: No such file or directory\n"
        "srun: error: n1: task 0: Exited with exit code 2"
    ),
    "it was cancelled": (
        "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-03-10T02:00:00 ***\n"
        "srun: error: n1: task 0: Terminated"
    ),
    "it reached its time limit": (
        "[2026-03-10T02:00:00.123] error: *** STEP 7.0 ON n1 CANCELLED AT 2026-03-10T02:00:00 DUE TO TIME LIMIT ***"
    ),
    "Slurm has lost contact with n3": "srun: error: Node failure on n3\nsrun: Job step aborted",
    "Name a project; unspecified error": "srun: error: Name a project\nallocation failure: Unspecified error",
    "invalid qos specification": "srun: error: Unable to allocate resources: Invalid qos specification",
    'its task ended with exit status 1 after "KeyError: 3"': (
        "Traceback (most recent call last):\nKeyError: 3\nsrun: error: n1: task 0: Exited with exit code 1"
    ),
    "its task was ended (Killed)": "srun: error: n1: tasks 0-1: Killed",
    "what a later Slurm says": "srun: error: what a later Slurm says",
    "srun gave no reason": "\n",
}


@pytest.mark.parametrize("sentence", CASES)
def test_the_cause(sentence):
    assert cause(CASES[sentence].splitlines()) == sentence
