"""The conversation between the sweep and a real agent, without Slurm."""

import sys

import pytest

from gate.scheduler.commands import Commands
from gate.scheduler.jobs import Srun
from gate.testbed.remote import KEEPER, TAKES_ERRORS, Agent, AgentError, AgentLost
from tests.lab.slurm import write_script

# The real server, on a node whose counters cannot be read.
PROGRAM = """
import sys
from gate.sweep import agent

class LocalNode:
    def __init__(self, setup): pass
    def speeds(self): return {}
    def counters(self): raise OSError("no counters")

agent.LocalNode = LocalNode
sys.exit(agent.main())
"""


@pytest.fixture
def start(tmp_path):
    write_script(tmp_path / "srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
    agents = []

    def start(*arguments, program=(sys.executable, "-c", PROGRAM)):
        agents.append(Agent(Srun(Commands(str(tmp_path), 10), [], [*program, *arguments])))
        agents[-1].arrive(60, {})
        return agents[-1]

    yield start
    for agent in agents:
        agent.end()


def test_an_unknown_request_and_one_that_fails_get_an_error_and_the_agent_goes_on(start):
    agent = start(TAKES_ERRORS)
    with pytest.raises(AgentError, match="knows no request 'dance'"):
        agent.call("dance")
    with pytest.raises(AgentError, match=r"counters failed: .*no counters"):
        agent.call("counters")
    assert agent.call("speeds") == {}


def test_a_sweep_that_takes_no_errors_gets_the_agents_last_words(start):
    with pytest.raises(AgentLost, match="no counters"):
        start().call("counters")


def test_an_agent_of_the_first_release_is_not_asked_what_it_would_never_answer(start):
    """The keeper greets as that agent does, and is as silent."""
    with pytest.raises(AgentError, match="is older, and knows no request 'parts'"):
        start(program=KEEPER).call("parts")
