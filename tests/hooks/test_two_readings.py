"""Nothing drains on one reading."""

import json

import pytest

from gate import health
from tests.lab.hooked import GPU, OTHER_GPU
from tests.lab.slurm import write_script


def site_check(node, statuses, hook="healthcheck"):
    """Configures a check that exits with these statuses in turn. Returns the file that counts its runs."""
    runs = node.fleet.folder / "runs"
    script = f"echo >>{runs}; set -- {' '.join(map(str, statuses))}; shift $(($(wc -l <{runs}) - 1)); exit $1"
    command = json.dumps([str(write_script(node.fleet.folder / "check", script))])
    node.fleet.configure(f'[[site_checks]]\nname = "scratch"\ncommand = {command}\nhooks = ["{hook}"]')
    return runs


@pytest.mark.parametrize("hook", ["prolog", "epilog", "healthcheck"])
@pytest.mark.parametrize(
    ("statuses", "drains"), [([2, 2], True), ([2, 0], False), ([2, 3], False), ([1], False)]
)
def test_a_site_check_must_fail_twice(node, hook, statuses, drains):
    runs = site_check(node, statuses, hook)
    getattr(node, hook)()
    assert (bool(node.reason), len(runs.read_text())) == (drains, len(statuses))


def test_gate_check_reads_twice_too(node):
    site_check(node, [2, 0])
    run = node.gate("check", "--full")
    assert (
        run.code,
        "UNKNOWN site.scratch: ended with exit status 2, and printed nothing (read once" in run.out,
    ) == (0, True)


def test_a_slow_health_check_leaves_the_second_reading_to_its_next_run(node, monkeypatch):
    monkeypatch.setattr(health, "QUICK_SECONDS", 0)
    runs, drained = site_check(node, [2, 0, 2, 2]), []
    for _ in range(4):
        node.healthcheck()
        drained.append(bool(node.reason))
    assert (drained, len(runs.read_text())) == ([False, False, False, True], 4)


@pytest.mark.parametrize("lasts", [False, True])
def test_a_check_that_the_config_has_raised_is_read_twice(node, monkeypatch, lasts):
    def processes(memlock):
        node.record_facts("processes", {"services": [], "memlock": memlock, "strays": []})

    node.fleet.configure('[levels]\n"host.memlock" = "drain"')
    processes(65536)
    check_health = health.check_health

    def reading(*arguments):
        yield from check_health(*arguments)
        processes(65536 if lasts else -1)

    monkeypatch.setattr(health, "check_health", reading)
    node.healthcheck()
    assert bool(node.reason) == lasts


def test_a_hook_in_a_jobs_cgroup_does_not_take_hidden_gpus_for_lost(node):
    node.fleet.slurm.nodes["n1"].base = "down"
    node.record_facts("nvml", {GPU: {"uncorrectable": 1}, OTHER_GPU: {}})
    node.healthcheck()
    node.fleet.slurm.nodes["n1"].base = "idle"
    node.record_facts("nvml", {GPU: {}, OTHER_GPU: {"lost": True}})
    (node.root / "proc/self").mkdir(exist_ok=True)
    (node.root / "proc/self/cgroup").write_text("0::/system.slice/slurmstepd.scope/job_7/step_extern/slurm\n")
    assert (node.prolog(), node.reason) == (False, None)
