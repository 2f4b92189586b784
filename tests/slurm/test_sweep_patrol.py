"""The patrol, suspects, and sweeps that run at the same time."""

import json

import pytest

from tests.lab.swept import cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture(nodes=8)

QUICK = '[sweep]\nskip = ["latency", "all-rails"]\nshare = "100%"'


def test_with_few_nodes_a_slow_one_is_only_a_suspect_and_running_jobs_are_left_alone(lab):
    lab.configure(QUICK)
    job = lab.submit("sleep 600", "--nodelist=n[4-8]")
    lab.wait_job(job, ["RUNNING"])
    lab.behave("n2", devices={"mlx5_0": {"gbps": 120}})
    found = {node: result for node, (result, _) in lab.sweep().items()}
    assert (found, lab.drained()) == ({"n1": "passed", "n2": "suspect", "n3": "passed"}, {})
    assert json.loads(lab.run_sweep("--dry-run", "--json").stdout)["profiles"][0]["first"] == ["n2"]


def test_a_named_node_does_not_wait_for_the_patrol_and_none_is_in_two_sweeps(lab):
    lab.drain("n[5-8]", "aside")
    lab.configure("[sweep]\npatience = 600")  # the held tool must not run out of time
    with lab.sweeping() as patrol:
        with lab.holding_tools(*lab.nodes, once=True) as started:
            started()
            in_patrol = {node for node, each in lab.states().items() if each.state == "allocated"}
            named = min({"n1", "n2", "n3", "n4"} - in_patrol)
            assert len(in_patrol) == 2
            assert "a patrol is running already" in lab.run_sweep().stdout
            found = lab.sweep("--nodes", named)
            assert (found[named][0], in_patrol & found.keys(), patrol.poll()) == ("passed", set(), None)
        assert [result for result, _ in results(patrol.communicate()[0]).values()] == ["passed"] * 4
