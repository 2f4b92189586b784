"""State that is broken, a clock that jumps, and many hooks at once."""

import errno
import os
import subprocess
import sys
import time

import pytest

from gate import files
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL, job


@pytest.fixture(params=[errno.ENOSPC, errno.EROFS], ids=["full", "read-only"])
def unwritable(request, node, monkeypatch):
    def refuse(path, flags, *more, real=os.open):
        creates = flags & os.O_CREAT and str(path).startswith(str(node.state))
        if creates and (request.param == errno.EROFS or not os.path.exists(path)):
            raise OSError(request.param, os.strerror(request.param))
        return real(path, flags, *more)

    node.prolog()
    monkeypatch.setattr(os, "open", refuse)


def test_unwritable_state_lets_a_healthy_nodes_job_run_loudly(node, unwritable, capfd):
    with node.running():
        node.healthcheck()
    assert node.fleet.slurm.calls == []
    complaints = capfd.readouterr().err
    assert "cannot save the snapshot" in complaints and "internal error" not in complaints


def test_unwritable_state_does_not_spare_a_bad_node(node, unwritable):
    faults.narrow(node, RAIL)
    assert node.prolog()


def test_an_event_that_cannot_be_ticked_off_does_not_drain_again_and_again(node, unwritable, capfd):
    faults.xid(node, GPU, 79)
    assert (node.prolog(), node.reason) == (False, None)
    assert "gpu.xid" in capfd.readouterr().err


@pytest.mark.parametrize("damage", [lambda text: "", lambda text: text[: len(text) // 2], lambda text: "[1]"])
def test_state_that_is_cut_short_drains_nothing_and_heals(node, damage, capfd):
    with node.running():
        pass
    run = job()
    node.prolog(run)
    for path in node.state.rglob("*"):
        if path.is_file():
            path.write_text(damage(path.read_text()))
    assert (node.epilog(run), node.prolog(), node.reason) == (False, False, None)
    (complaint,) = capfd.readouterr().err.splitlines()
    assert "ledger.json is damaged" in complaint
    shown = node.gate("history")
    assert (shown.code, shown.err.count("is damaged")) == (0, 1)
    assert "no snapshot" in shown.out


@pytest.mark.parametrize("jump", [-86400 * 30, 86400 * 30])
def test_a_clock_that_jumps_changes_neither_a_rate_nor_a_grace(node, monkeypatch, jump):
    now = time.time
    with node.running(seconds=7 * 86400):
        faults.bump(node, RAIL, "symbol_error", 5000)
        with faults.port_down(node, RAIL):
            node.healthcheck()
            monkeypatch.setattr(time, "time", lambda: now() + jump)
            node.wait(60)
            node.healthcheck()
    (window,) = (record["window"] for record in node.records if record["window"])
    assert (window["seconds"], node.reason) == (7 * 86400 + 60, None)
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 5000)
    assert node.reason.check == "link.errors"


def test_errors_still_drain_after_the_clock_has_been_set_back_past_a_drain(node, monkeypatch):
    with faults.narrow(node, RAIL):
        node.healthcheck()
    node.resume()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() - 86400)
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 5000)
    assert node.reason.check == "link.errors"


# Forked after the imports, so that they start at the same moment and cost little.
TOGETHER = """
import os, gate.hooks.{hook}, gate.hooks.runner
from gate.hooks.entry import {hook}
start, go = os.pipe()
for id in range(1, 65):
    if not os.fork():
        os.environ["SLURM_JOB_ID"] = str(id)
        os.close(go)
        os.read(start, 1)
        {hook}()
os.close(go)
assert [os.wait()[1] for _ in range(64)] == [0] * 64
"""


def test_64_hooks_at_once_lose_no_record_and_count_an_event_once(node):
    node.fleet.configure(mode="observe")
    places = dict(zip(("GATE_CONFIG", "GATE_ROOT", "GATE_STATE_DIR", "SLURMD_NODENAME"), node.setup))
    node.epilog()

    def together(hook):
        subprocess.run([sys.executable, "-c", TOGETHER.format(hook=hook)], env=places, check=True)

    together("prolog")
    faults.xid(node, GPU, 79)
    faults.bump(node, RAIL, "link_downed")
    together("epilog")
    records = node.records[1:]
    assert sorted(int(record["job"]) for record in records) == list(range(1, 65))
    assert all(record["window"]["shared"] for record in records)
    found = [(each["check"], each["observed"]) for record in records for each in record["findings"]]
    assert sorted(found) == [("gpu.xid", "Xid79")] + [("link.flap", "lost:1")] * 64


def test_stale_snapshots_and_drafts_are_cleaned_up(node):
    with node.running():
        node.prolog(job(1))
    node.prolog(job(2))
    draft = node.state / "journal/clean" / f".killed{files.DRAFT_SUFFIX}"
    draft.write_text("{")
    for path in (draft, *node.state.glob("snapshots/1.*")):
        os.utime(path, (0, 0))
    assert len(node.records) == 1
    node.healthcheck()
    assert {path.name[0] for path in node.state.glob("snapshots/*")} == {"2"}
    assert not draft.exists()
