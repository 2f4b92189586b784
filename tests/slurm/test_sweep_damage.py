"""A repaired node comes back although the fleet's database is damaged."""

import json
from pathlib import Path

import pytest

from tests.lab.swept import cluster_fixture, results

pytestmark = pytest.mark.slurm
shared_lab = cluster_fixture(nodes=2)


def test_the_sweep_sets_a_damaged_database_aside_and_resumes_the_node(lab):
    lab.drain_by_fault("n2")
    lab.database.parent.mkdir(parents=True)
    lab.database.write_text("not a database, " * 99)
    for argv in (["--dry-run"], ["release", "n2"]):
        done = lab.run_sweep(*argv, check=False)
        assert done.returncode == 2 and "(file is not a database); as root, gate-sweep" in done.stderr

    done = lab.run_sweep("--drained", "--json")
    aside = json.loads(done.stdout)["set_aside"]
    assert (results(done.stdout)["n2"][0], lab.drained(), lab.leftovers()) == ("resumed", {}, [])
    assert f"it is kept as {aside}" in done.stderr
    assert Path(aside).read_text().startswith("not a database")
