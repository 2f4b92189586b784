"""A site's long check in the patrol and as a proof, on the fake testbed."""

import pytest

from gate.model.reason import decode
from gate.probes import site
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL
from tests.lab.slurm import write_script
from tests.lab.testbed import FakeCluster

BAD_GPU = f"""echo '{{"findings": [{{"device": "{GPU}", "observed": "memory test failed"}}]}}'"""
QUICK = '[sweep]\nskip = ["latency", "all-rails", "gpu-memory"]'
CLEAN = """echo '{"findings": []}'"""


class Lab(FakeCluster):
    def long_check(self, more="", **settings):
        body = f'echo "$NODE" >>{self.work}/runs; [ ! -e {self.work}/"$NODE".sh ] || . {self.work}/"$NODE".sh; {CLEAN}'
        script = write_script(self.work / "diag", f"NODE=$SLURMD_NODENAME; {body}")
        table = f'[[site_checks]]\nname = "diag"\ncommand = ["{script}"]\nhooks = ["sweep"]\noutput = "json"'
        self.configure(f"{QUICK}\n{table}\n{more}", **settings)

    def gives(self, node, body):
        (self.work / f"{node}.sh").write_text(f"{body}; exit")

    def runs(self):
        """The nodes on which it has run since the last call."""
        (path := self.work / "runs").touch()
        nodes = sorted(path.read_text().split())
        path.unlink()
        return nodes


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "SETTLE_SECONDS", 0)
    lab = Lab(tmp_path, monkeypatch, gpus=1)
    lab.long_check()
    return lab


def test_the_patrol_drains_for_a_confirmed_failure_and_only_a_pass_resumes(lab):
    lab.gives("n1", BAD_GPU)
    lab.healthcheck("n1")
    assert lab.runs() == []
    results = lab.sweep("patrol")
    assert results.pop("n1") == ("drained", f"fails site.diag gpu0 {GPU}: memory test failed")
    assert set(results.values()) == {("passed", None)}
    assert lab.runs() == ["n1", "n1", "n2", "n3", "n4"]
    assert decode(lab.drained()["n1"]).finding()[:4] == ("site.diag", GPU, "gpu0", "memory test failed")

    assert lab.sweep("nodes", "n1")["n1"][0] == "failed"
    lab.gives("n1", "echo no licence")
    result, why = lab.sweep("nodes", "n1")["n1"]
    assert result == "failed" and "its output cannot be read" in why
    lab.gives("n1", CLEAN)
    assert lab.sweep("patrol")["n1"][0] == "resumed"
    assert (lab.drained(), lab.leftovers()) == ({}, [])


def test_a_failure_that_does_not_come_again_only_makes_a_suspect(lab):
    lab.gives("n1", f"rm {lab.work}/n1.sh; {BAD_GPU}")
    result, why = lab.sweep("patrol")["n1"]
    assert (result, lab.drained()) == ("suspect", {}) and "but not in a second run" in why


@pytest.mark.parametrize(
    ("more", "settings", "result", "words"),
    [
        ("", {"mode": "observe"}, "suspect", "not drained: observe mode"),
        ('[levels]\n"site.diag" = "warn"', {}, "passed", "it warns of site.diag gpu0"),
    ],
)
def test_the_mode_and_the_level_hold(lab, more, settings, result, words):
    lab.long_check(more, **settings)
    lab.gives("n1", BAD_GPU)
    found = lab.sweep("patrol")["n1"]
    assert (found[0], lab.drained()) == (result, {}) and words in found[1]


def test_the_cap_holds_when_every_node_fails(lab):
    for node in lab.nodes:
        lab.gives(node, BAD_GPU)
    assert sorted(result for result, _ in lab.sweep("patrol").values()) == ["drained"] * 2 + ["suspect"] * 2
    assert len(lab.drained()) == 2


@pytest.mark.parametrize(("more", "result"), [("", "passed"), ('on_timeout = "fail"', "drained")])
def test_a_time_out_is_said_and_drains_only_if_the_site_wants_that(lab, more, result):
    lab.long_check(f'deadline = 0.3\nnodes = "n1"\n{more}')
    lab.gives("n1", "sleep 60")
    found = lab.sweep("patrol")["n1"]
    assert found[0] == result and "no answer within 0.3 s" in found[1]


def test_the_patrol_keeps_to_the_node_set_and_the_interval_but_a_named_node_is_tested(lab):
    lab.long_check('nodes = "n[1-2]"\ninterval = "7d"')
    lab.gives("n2", "exit 3")
    lab.sweep("patrol")
    assert lab.runs() == ["n1", "n2"]
    lab.sweep("patrol")
    assert lab.runs() == ["n2"]
    lab.sweep("nodes", "n1")
    assert lab.runs().count("n1") == 1


@pytest.mark.parametrize("named", [False, True])
def test_it_is_the_proof_of_the_checks_that_it_names_and_of_no_other(lab, named):
    lab.long_check('proves = ["pcie.width"]' * named)
    fault = faults.narrow(lab.tree("n1"), RAIL)
    lab.healthcheck("n1")
    fault.undo()
    lab.gives("n1", "exit 3")
    assert lab.sweep("drained")["n1"][0] == ("failed" if named else "resumed")
    assert lab.runs() == ["n1"] * named


def test_one_that_cannot_be_started_drains_no_node_and_reboots_none(lab):
    lab.long_check('proves = ["pcie.width"]\n[sweep.remedies]\n"pcie.width" = ["reboot"]')
    (lab.work / "diag").write_text("exit 2\n")
    lab.drain("n[3-4]", "an admin's")
    lab.drain_by_fault("n1")
    results = lab.sweep("patrol")
    why = f"site.diag cannot be started: {lab.work}/diag: its first two bytes are not #!"
    assert results["n1"] == ("failed", why) and "n2" not in lab.drained()


def test_a_node_without_a_partner_is_checked_too(lab):
    lab.drain("n[2-4]", "an admin's")
    lab.gives("n1", BAD_GPU)
    assert lab.sweep("patrol")["n1"][0] == "drained"


def test_the_sweeps_job_has_time_for_two_runs(lab):
    lab.long_check('deadline = "1h"')
    assert lab.setup.load().sweep_settings.job_time > 15 * 60 + 2 * 3600


def test_accept_runs_it_whatever_its_interval_and_passes_only_a_node_that_has_passed_it(lab):
    lab.long_check('interval = "7d"')
    lab.sweep("patrol")
    lab.gives("n1", BAD_GPU)
    lab.gives("n2", "exit 3")
    results = lab.accept(*lab.nodes)
    assert "memory test failed" in results["n1"][1] and "site.diag" in results["n2"][1]
    assert [results[node][0] for node in lab.nodes] == ["failed", "untested", "passed", "passed"]
    assert lab.drained() == {}


def test_a_profile_without_rails_is_patrolled_for_it(lab):
    own_table = lab.fleet.profile[lab.fleet.profile.index("\n[profiles.") :]
    lab.fleet.profile = own_table.partition("gpus")[0]
    lab.long_check()
    assert not lab.setup.load().profile_for("n1").rails
    lab.gives("n1", BAD_GPU)
    assert [result for result, _ in lab.sweep("patrol").values()] == ["drained", "passed", "passed", "passed"]


def test_a_short_check_that_is_unknown_is_named_in_the_result(lab):
    lab.configure(f'{QUICK}\n[[site_checks]]\nname = "a"\ncommand = ["/no/such"]\nnodes = "n1"')
    assert lab.sweep("patrol")["n1"] == ("passed", "site.a is unknown: /no/such: No such file or directory")
    assert lab.accept("n1", "n2")["n1"][0] == "untested"
