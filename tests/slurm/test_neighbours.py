"""The gate beside a site's own scripts, and on nodes that have neither slurm.conf nor a disk."""

import json
import shutil

import pytest

from tests.lab import faults
from tests.lab.gated import BIN, RAIL, GatedCluster, decode
from tests.lab.slurm import wait_for, write_script

pytestmark = pytest.mark.slurm

NODES = 2
# Slurm runs a folder from its last name to its first, and stops at a failure.
BEFORE, AFTER = "90-site", "10-site"


@pytest.fixture
def site(lab):
    """Puts the site's scripts on both sides of the gate's entries, and tells which ran."""
    log = lab.folder / "log/site"
    log.write_text("")
    for hook in ("prolog", "epilog"):
        for name in (BEFORE, AFTER):
            note = f'echo "{hook} {name} $SLURMD_NODENAME" >>{log}'
            write_script(
                lab.folder / f"etc/{hook}.d/{name}",
                f"{note}\n[ ! -e {lab.work}/{hook}-{name}-$SLURM_JOB_ID ]",
            )
    return lambda node: [
        line.rpartition(" ")[0] for line in log.read_text().splitlines() if line.endswith(node)
    ]


def test_a_sites_scripts_run_around_the_gate_and_its_epilogs_follow_a_refusal(lab, site):
    with lab.at_prolog("echo $SLURMD_NODENAME") as job:
        bad = lab.job(job, "NodeList")
        faults.narrow(lab.tree(bad), RAIL)
    assert lab.wait_job(job) == "COMPLETED"

    (good,) = set(lab.nodes) - {bad}
    assert lab.output(job) == f"{good}\n"
    assert site(good) == [f"prolog {BEFORE}", f"prolog {AFTER}", f"epilog {BEFORE}", f"epilog {AFTER}"]
    assert site(bad) == [f"prolog {BEFORE}", f"epilog {BEFORE}", f"epilog {AFTER}"]
    assert {node: decode(reason)["check"] for node, reason in lab.drained().items()} == {bad: "pcie.width"}


def test_the_requeue_neither_ends_nor_drains_a_slow_prolog_on_the_other_node(lab):
    slow = f'[ "$SLURMD_NODENAME" = n2 ] || exit 0\nuntil [ -e {lab.work}/go ]; do sleep 0.1; done'
    script = write_script(lab.folder / "etc/prolog.d/95-slow", slow)
    faults.narrow(lab.tree("n1"), RAIL)
    job = lab.submit("echo ran", "--nodes=2")
    wait_for(lambda: lab.events("epilog", job=job), "the refusal, and n1's epilog")
    (lab.work / "go").touch()
    lab.wait_job(job, ("PENDING",))
    script.unlink()

    assert {event.node: event.status for event in lab.events("prolog", job=job)} == {"n1": "1", "n2": "0"}
    assert {node: decode(reason)["check"] for node, reason in lab.drained().items()} == {"n1": "pcie.width"}
    assert lab.output(job) == ""


class Configless(GatedCluster):
    configless = True


@pytest.fixture(scope="module")
def configless():
    with Configless(nodes=3, health_interval=3600) as lab:
        yield lab


def on_node(lab, node, *argv):
    """As an admin who has logged in there, with no SLURM_CONF."""
    inside = ("nsenter", f"--target={lab.slurmd[node].pid}", "--mount", "--root", "--wd")
    lab.run(*inside, "test", "-e", "/run/slurm/conf/slurm.conf")
    env = {**lab.gate_env, "SLURMD_NODENAME": node, "GATE_DEFAULTS": str(lab.folder / "defaults")}
    return lab.run(*inside, "env", "-u", "SLURM_CONF", *argv, env=env, check=False)


def test_the_prolog_and_the_health_check_drain_configless_nodes(configless):
    lab = configless
    lab.reset()
    with lab.at_prolog("echo $SLURMD_NODENAME", "--exclude=n3") as job:
        bad = lab.job(job, "NodeList")
        faults.narrow(lab.tree(bad), RAIL)
    assert lab.wait_job(job) == "COMPLETED"
    assert lab.output(job).split() == list({"n1", "n2"} - {bad})

    faults.narrow(lab.tree("n3"), RAIL)
    on_node(lab, "n3", lab.folder / "etc/healthcheck")
    assert {node: decode(reason)["by"] for node, reason in lab.drained().items()} == {
        bad: "prolog",
        "n3": "healthcheck",
    }


def test_the_doctor_follows_the_hooks_of_a_configless_node(configless):
    configless.reset()
    document = json.loads(on_node(configless, "n1", BIN / "gate", "doctor", "--json").stdout)
    assert document["slurm"] and document["compute_node"]
    found = {each["check"] for each in document["findings"] if each["check"].startswith(("hooks.", "slurm."))}
    assert found == {"slurm.memlock", *["slurm.skipped_prologs"] * (configless.release == 22)}


def test_a_node_that_loses_its_state_keeps_its_reason_and_gates_on(lab):
    faults.narrow(lab.tree("n1"), RAIL)
    lab.healthcheck("n1")
    reason = lab.drained()["n1"]
    with lab.running("--nodelist=n2") as job:
        for node in lab.nodes:
            shutil.rmtree(lab.state_dir(node))
    lab.healthcheck("n1")

    assert lab.drained() == {"n1": reason}
    assert [event.status for event in lab.events("epilog", job=job)] == ["0"]
    assert [row["check"] for row in json.loads(lab.report("--json"))["nodes"]] == ["pcie.width"]


# Last, since 22.05's slurmd may report this failed prolog for ever, which drains the node after each resume.
def test_a_drain_for_a_sites_prolog_is_not_the_gates(lab, site):
    with lab.at_prolog("true", "--nodelist=n1", "--no-requeue") as job:
        (lab.work / f"prolog-{AFTER}-{job}").touch()
    wait_for(lambda: lab.drained() and lab.events("epilog", job=job), "the job to end")
    faults.narrow(lab.tree("n1"), RAIL)
    lab.healthcheck("n1")

    assert lab.drained() == {"n1": "Prolog error"}
    assert [row["owner"] for row in json.loads(lab.report("--json"))["nodes"]] == ["other"]
