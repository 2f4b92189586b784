"""The choice between pyslurm and sinfo, with stand-ins for both. tests/slurm/test_contract.py has the real ones."""

import pytest

from gate.scheduler.commands import Commands, SlurmError
from gate.scheduler.library import LibrarySlurm
from tests.lab.slurm import write_script

SINFO = """\
[ "$1" != --version ] || exec echo slurm-wlm 23.02.7
echo "n1|idle+drain|main|root|5|from sinfo${5##*reason:}"
"""
PYSLURM = """\
from types import SimpleNamespace
__version__ = "23.2.2"
class RPCError(Exception): pass
class Nodes:
    def load():
        why = dict(reason="from pyslurm", reason_user="root", reason_time=5)
        return {"n1": SimpleNamespace(name="n1", state="IDLE+DRAIN", partitions=["main"], configured_gres={}, **why)}
"""


@pytest.fixture
def connect(tmp_path, monkeypatch):
    def connect(pyslurm, timeout=60):
        write_script(tmp_path / "sinfo", SINFO)
        (tmp_path / "pyslurm.py").write_text(pyslurm)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        return LibrarySlurm(Commands(str(tmp_path), timeout))

    return connect


@pytest.mark.parametrize(
    ("pyslurm", "reader"),
    [
        (PYSLURM, "pyslurm"),
        (PYSLURM.replace("23.2.2", "23.11.0"), "sinfo"),
        ("raise ImportError('libslurm.so.39: cannot open shared object file')", "sinfo"),
        ("import os; os._exit(1)", "sinfo"),
    ],
    ids=["matches", "other-release", "no-libslurm", "libslurm-exits"],
)
def test_pyslurm_is_used_only_if_it_imports_and_matches(connect, pyslurm, reader):
    assert connect(pyslurm).nodes() == {
        "n1": ("n1", "idle", ("drain",), f"from {reader}", "root", 5, ("main",))
    }


@pytest.mark.parametrize(
    ("state", "idle", "expected"),
    [
        ("ALLOCATED", 3, "mixed"),
        ("ALLOCATED+COMPLETING", 3, "mixed+completing"),
        ("ALLOCATED", 0, "allocated"),
        ("ALLOCATED+DRAIN", 3, "allocated+drain"),
        ("MIXED+DRAIN", 3, "mixed+drain"),
    ],
)
def test_a_node_that_is_partly_used_is_named_as_sinfo_names_it(connect, state, idle, expected):
    node = f'"{state}", idle_cpus={idle}, allocated_cpus={4 - idle}'
    assert connect(PYSLURM.replace('"IDLE+DRAIN"', node)).nodes()["n1"].state == expected


def test_a_refusal_by_the_controller_is_not_asked_again(connect):
    slurm = connect(PYSLURM.replace("why = ", "raise RPCError('Socket timed out'); why = "))
    with pytest.raises(SlurmError, match="pyslurm: Socket timed out"):
        slurm.nodes()
    assert slurm.uses_pyslurm


def test_a_call_that_hangs_is_ended(connect):
    with pytest.raises(SlurmError, match="answer within 1 s"):
        connect("import time; time.sleep(600)", timeout=1).nodes()
