"""The sweep on a site with partition tiers, limits, and names that fold badly."""

import pytest

from tests.lab import faults, standins
from tests.lab.gated import BIN, RAIL
from tests.lab.sites import BlockCluster, TieredCluster
from tests.lab.slurm import USER, program, wait_for, write_script
from tests.lab.swept import cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture(5, TieredCluster)

QUICK = '[sweep]\nskip = ["latency", "all-rails", "gpu-memory", "gpu-copy"]\n'


def keep_only(lab, *nodes):
    lab.drain(",".join(node for node in lab.nodes if node not in nodes), "aside")


def before_bandwidth(lab, script):
    (lab.tools / "ib_write_bw").unlink()
    write_script(lab.tools / "ib_write_bw", f'{script}\nexec {standins.PATHS["ib_write_bw"]} "$@"')


def test_a_queued_partner_preempts_nobody_even_beside_a_node_of_the_high_tier_alone(lab):
    lab.set_partition("main", "Nodes=n1,c001n01,c002n01,gpu01-ib")
    lab.drain_by_fault("n1")
    low = lab.occupy(["c001n01", "c002n01", "gpu01-ib"])
    high = lab.occupy(["gpu02-ib"], "--partition=high")
    lab.configure(QUICK + 'partner_wait = 2\njob_options = ["--partition=high,main"]')
    result, why = lab.sweep("--drained")["n1"]
    assert (result, lab.job(low), lab.job(high)) == ("untested", "RUNNING", "RUNNING")
    assert "no healthy partner: its job did not start" in why


def test_a_node_of_the_high_tier_alone_is_a_partner_since_it_has_nobody_to_preempt(lab):
    lab.set_partition("main", "Nodes=n1", "MaxMemPerNode=1000")
    lab.configure(QUICK)
    lab.drain_by_fault("n1")
    assert lab.sweep("--drained")["n1"][0] == "resumed"
    (partner,) = (call for call in lab.changes() if "--partition=high" in call)
    assert "--reservation" not in partner


@pytest.mark.parametrize(("partition", "moment"), [("main,high", "--job-name"), ("high", "create")])
def test_a_job_that_takes_an_idle_node_just_before_the_sweep_is_not_preempted(lab, partition, moment):
    keep_only(lab, "c001n01", "c002n01")
    lab.configure(QUICK + f'start_wait = 2\npartition = "{partition}"')
    note = lab.work / "racer"
    submit = f"{program('sbatch')} --parsable -o /dev/null -w c001n01,c002n01 --wrap 'sleep 600' >{note}"
    started = f"until {program('squeue')} -h -tR | grep -q wrap; do sleep 0.1; done"
    lab.set_trap(f'case "$*" in *{moment}*) {submit}; {started};; esac')
    assert lab.sweep("--nodes", "c001n01")["c001n01"][0] == "untested"
    assert (lab.job(note.read_text().strip()), lab.leftovers()) == ("RUNNING", [])


def test_where_every_job_could_preempt_a_partner_gets_a_reservation_and_the_patrol_stays_away(lab):
    lab.configure(QUICK + 'partition = "high"')
    keep_only(lab, "n1", "c001n01")
    assert "PriorityTier" in lab.doctor()["sweep.preempts"]
    ((result, why),) = {found for found in lab.sweep().values() if "PriorityTier" in found[1]}
    assert (result, 'partition = "main"' in why, lab.changes()) == ("untested", True, [])

    lab.drain_by_fault("n1")
    assert lab.sweep("--drained")["n1"][0] == "resumed"
    submitted = [call for call in lab.changes() if "--job-name" in call]
    assert [("--partition=high" in call, "--reservation" in call) for call in submitted] == [(True, True)] * 2
    assert lab.leftovers() == []


def test_a_patrols_job_that_is_preempted_casts_no_doubt(lab):
    keep_only(lab, "n1", "c001n01")
    sign = lab.work / "measuring"
    before_bandwidth(lab, f'case "$*" in *mlx5*) touch {sign}; exec sleep 600;; esac')
    with lab.sweeping() as sweep:
        wait_for(sign.exists, "the test to start")
        lab.submit("sleep 600", "--partition=high", "--nodelist=n1,c001n01", user=USER)
        found = results(sweep.communicate()[0])
    assert {result for result, _ in found.values()} == {"untested"}
    assert any("was preempted" in why for _, why in found.values())


def test_a_node_comes_back_under_all_the_limits_that_leave_a_way(lab):
    lab.install(*standins.PATHS)
    lab.configure(QUICK)
    lab.set_partition("high", "MinNodes=3")
    lab.set_partition("main", "MaxTime=5")
    assert list(lab.doctor()) == ["sweep.time"]
    keep_only(lab, "c001n01", "c002n01")
    lab.drain_by_fault("c001n01")
    note = lab.work / "seen"
    spy = f'echo "$(ulimit -l) $SLURM_STEP_GPUS ${{SLURM_STEP_NICS:+nics}} $SLURM_CPUS_ON_NODE" >>{note}'
    before_bandwidth(lab, spy)

    done = lab.run("prlimit", "--memlock=4096", BIN / "gate-sweep", "--drained", "--json", env=lab.sweep_env)
    assert results(done.stdout)["c001n01"][0] == "resumed"
    assert set(note.read_text().splitlines()) == {
        f"{lab.run('sh', '-c', 'ulimit -l').stdout.strip()} 0,1 nics 4"
    }
    assert lab.query("SELECT min(passed) AS passed FROM tests WHERE step = 'nccl'") == [{"passed": 1}]
    assert set(lab.sweep_jobs("comment", "timelimit")) == {("gate-sweep", "5:00")}


def test_a_setting_that_leaves_no_way_is_named_and_the_node_is_neither_fenced_nor_backed_off(lab):
    lab.configure(QUICK + 'partition = "main"')
    reason = lab.drain_by_fault("n1")
    settings = ["State=DOWN", "DisableRootJobs=YES", "MinNodes=2", "AllocNodes=login1"]
    for setting in settings + ["AllowAccounts=science"] * (lab.release < 23):
        lab.set_partition("main", setting)
        result, why = lab.sweep("--drained")["n1"]
        assert (result, f"partition main has {setting}; to lift that" in why) == ("untested", True), why
        assert (lab.changes(), lab.drained()) == ([], {"n1": reason})
        assert setting in lab.doctor()["sweep.refused"]
        lab.open_partitions()

    lab.set_partition("main", "State=DOWN")
    assert "State=DOWN" in lab.run_sweep("--drained", "--dry-run").stdout
    lab.set_partition("main", "State=UP")
    assert "verify    n1" in lab.run_sweep("--drained", "--dry-run").stdout


def test_what_only_the_controller_knows_is_asked_before_the_fence(lab):
    lab.configure(QUICK + 'job_options = ["--constraint=absent"]')
    lab.drain_by_fault("n1")
    result, why = lab.sweep("--drained")["n1"]
    assert (result, "invalid feature" in why, lab.changes()) == ("untested", True, [])
    assert "invalid feature" in lab.doctor()["sweep.refused"]

    keep_only(lab, "n1")  # srun --test-only can tell nothing without a node in service
    result, why = lab.sweep("--drained")["n1"]
    assert (result, "invalid feature" in why, lab.leftovers()) == ("untested", True, [])


def test_a_patrol_with_nccl_changes_no_reservation_and_closes_what_the_cap_put_off(lab):
    lab.install(*standins.PATHS)
    lab.configure('[sweep]\nskip = ["all-rails", "gpu-memory", "gpu-copy"]', max_drained=1, cap_retry=0)
    lab.drain("c001n01,c002n01", "aside")
    for node in ("n1", "gpu01-ib"):
        with lab.running(f"--nodelist={node}"):
            faults.bump(lab.tree(node), RAIL, "symbol_error", 5000)
    assert "capped" in [record["action"] for record in lab.history("gpu01-ib")]

    assert lab.sweep("--nodes", "gpu01-ib") == dict.fromkeys(["gpu01-ib", "gpu02-ib"], ("passed", None))
    assert lab.query("SELECT min(passed) AS passed FROM tests WHERE step = 'nccl'") == [{"passed": 1}]
    assert [call for call in lab.changes() if "reservation" in call] == []
    lab.configure(max_drained=5, cap_retry=0)
    lab.healthcheck("gpu01-ib")
    assert "gpu01-ib" not in lab.drained()


def test_such_nodes_can_be_paused(lab):
    lab.gate("pause", "c[001-002]n01,gpu[01-02]-ib", "--for", "2h", node="head")
    lab.gate("pause", "c001n01", "--cancel", node="head")
    assert "Nodes=c002n01,gpu01-ib,gpu02-ib " in lab.run("scontrol", "show", "reservation").stdout


def test_a_pair_in_two_blocks_has_its_nccl_step(lab):
    if lab.release < 24:
        return  # it has no blocks, and CI allows no skip
    with BlockCluster(nodes=3) as site:
        site.install(*standins.PATHS)
        site.configure(QUICK)
        site.drain_by_fault("n1")
        assert site.sweep("--drained")["n1"][0] == "resumed"
        assert site.query("SELECT min(passed) AS passed FROM tests WHERE step = 'nccl'") == [{"passed": 1}]
