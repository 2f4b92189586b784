"""gate-sweep accept on real daemons: it takes nodes as they are, and leaves them so, however it ends."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.lab.gated import BIN
from tests.lab.slurm import wait_for
from tests.lab.swept import cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture(3)

QUICK = '[sweep]\nskip = ["latency", "all-rails"]\n'


def burn_in(lab, flags, user="daemon"):  # Slurm 26.05 refuses the user "nobody" here
    where = ("reservationname=burn-in", "nodes=n[1-2]", f"users={user}", f"flags={flags}")
    lab.run("scontrol", "create", "reservation", *where, "starttime=now", "duration=60")
    wait_for(lambda: "reserved" in lab.node("n1").state, "the reservation to begin")


def as_it_is(lab):
    """Each node's state, its drain's reason, and the reservations. An undrain makes a node look silent for a moment."""
    nodes = {
        name: (set(n.state.split("+")) - {"not_responding"}, n.drained and n.reason)
        for name, n in lab.states().items()
    }
    return nodes, lab.run("scontrol", "-o", "show", "reservation").stdout, lab.leftovers()


def stored(lab):
    return json.loads(
        lab.run_sweep("accept", "n[1-2]", "--show", "last", "--json", check=False).stdout or "{}"
    )


def test_a_maintenance_with_a_drained_node_and_a_terminal(lab):
    lab.configure(QUICK)
    burn_in(lab, "maint,ignore_jobs", "root")
    lab.drain("n1", "new, ticket 7")
    before, (screen, terminal), shown = as_it_is(lab), pty.openpty(), b""
    command = [BIN / "gate-sweep", "accept", "n[1-2]", "--reservation", "burn-in", "--json"]
    env = {**lab.env, **lab.sweep_env, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, suppress(OSError):  # which is how a terminal ends
            while True:
                shown += output.read(65536)
        said = results(process.stdout.read())
    assert (process.returncode, [result for result, _ in said.values()]) == (0, ["passed"] * 2)
    assert re.search(rb"about \d+[sm] left: n1 and n2: bandwidth", shown)
    assert as_it_is(lab) == before
    assert lab.wait_job(lab.submit("true", "--reservation=burn-in")) == "COMPLETED"


def test_a_node_stays_drained_while_a_job_of_its_maintenance_could_land_on_it(lab):
    burn_in(lab, "maint,ignore_jobs")
    lab.drain("n[1-2]", "new")
    done = lab.run_sweep("accept", "n[1-2]", "--reservation", "burn-in", "--json", check=False)
    why, _, advice = results(done.stdout)["n1"][1].partition("run: ")
    assert done.returncode == 1 and "a user's job in maintenance burn-in could start" in why
    lab.run(*advice.split())
    assert "MAINT" not in lab.run("scontrol", "-o", "show", "reservation", "burn-in").stdout
    lab.run("scontrol", "update", "reservationname=burn-in", "flags+=maint", "users=root")
    lab.submit("true", "--reservation=burn-in")
    done = lab.run_sweep("accept", "n[1-2]", "--reservation", "burn-in", "--json", check=False)
    assert done.returncode == 1 and "a job waits in reservation burn-in" in results(done.stdout)["n1"][1]
    assert not [call for call in lab.writes() if "undrain" in call]
    done = lab.run_sweep("accept", "n1", "--reservation", "burnin", check=False)
    assert (done.returncode, done.stderr) == (2, "gate-sweep: Slurm has no reservation burnin\n")


def test_an_interrupted_run_in_a_plain_reservation_keeps_its_figures_and_leaves_nothing(lab):
    burn_in(lab, "ignore_jobs")
    lab.drain_by_fault("n2")
    before = as_it_is(lab)
    with (
        lab.holding_tools("n1", "n2") as held,
        lab.sweeping("accept", "n[1-2]", "--reservation", "burn-in") as process,
    ):
        held()
        process.send_signal(signal.SIGTERM)
        document = json.loads(process.communicate()[0])
        assert process.returncode == 130
        assert as_it_is(lab) == before and not lab.tool_processes()
    assert {(row["result"], row["why"]) for row in document["nodes"]} == {
        ("untested", "the run was interrupted")
    }
    assert [figure["value"] for figure in document["nodes"][0]["figures"]] == [390, 390]


def test_a_killed_run_keeps_its_figures_and_leaves_nothing(lab):
    lab.drain("n1", "new")
    before, earlier = as_it_is(lab), stored(lab).get("sweep")
    with lab.holding_tools("n1", "n2") as held, lab.sweeping("accept", "n[1-2]") as process:
        held()
        wait_for(lambda: stored(lab).get("sweep") != earlier, "the figures to be stored")
        process.kill()
        wait_for(lambda: not lab.run("squeue", "-h").stdout and not lab.tool_processes(), "its job to end")
    wait_for(lambda: as_it_is(lab) == before, "its reservation to go")
    assert not lab.query("SELECT * FROM fences")
    row = stored(lab)["nodes"][0]
    assert (row["why"], row["figures"][0]["value"]) == ("the run had not finished", 390)
