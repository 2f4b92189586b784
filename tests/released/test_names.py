"""Each public name of release 5080e20 is still at its path, and takes the arguments that it took.

names.json lists them by module, each with its parameters; one that ends in "=" has a default.
"""

import inspect
import json
import subprocess
import sys
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.lab import faults
from tests.lab.hooked import RAIL, HookedFleet, job

RELEASED = json.loads((Path(__file__).with_name("5080e20") / "names.json").read_text())


def mismatch(found, released):
    signature = inspect.signature(found)
    words = [word for word in released.split() if not word.startswith("*")]
    names = [word.rstrip("=") for word in words]
    try:
        signature.bind(**{word: None for word in words if not word.endswith("=")})
        signature.bind(**dict.fromkeys(names))
    except TypeError as error:
        return str(error)
    present = [each.name for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
    return present[: len(names)] != names[: len(present)] and f"its parameters are now {present}"


@pytest.mark.parametrize("module", RELEASED)
def test_released_names(module):
    problems = {}
    for name, parameters in RELEASED[module].items():
        found = reduce(getattr, name.split("."), import_module(module))
        problems[name] = parameters is not None and mismatch(found, parameters)
    assert {name: problem for name, problem in problems.items() if problem} == {}


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError):
        from gate.policy.memory import no_such_name  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("gate.sweep.no_such_module")


def test_todays_names_do_not_load_the_table():
    script = "import sys, gate.cli.sweep, gate.hooks.prolog; sys.exit('gate.old_names' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("package", sorted({module.rpartition(".")[0] for module in RELEASED} - {"", "gate"}))
def test_a_folder_that_an_upgrade_has_emptied_hides_no_name(package, tmp_path, monkeypatch):
    above, _, name = package.rpartition(".")
    (tmp_path / name / "__pycache__").mkdir(parents=True)
    monkeypatch.setattr(import_module(above), "__path__", [str(tmp_path), *import_module(above).__path__])
    monkeypatch.delitem(sys.modules, package, raising=False)
    assert str(tmp_path / name) not in find_spec(package).submodule_search_locations


def test_a_hook_runs_through_its_old_names(tmp_path, monkeypatch):
    from gate.hooks.prolog import prolog
    from gate.hooks.runner import conclude, run_hook

    def own_steps(visit):
        visit.look(counters=False)
        visit.remember()
        return conclude(visit) and visit.record()["action"] == visit.action == "held"

    node = HookedFleet(tmp_path, monkeypatch)[1]
    faults.narrow(node, RAIL)
    assert (run_hook("prolog", prolog, node.setup, job()), node.reason.check) == (True, "pcie.width")
    assert run_hook("prolog", own_steps, node.setup, job())


def test_the_sweeps_objects_answer_to_their_old_words():
    from gate.sweep.bench import Seat
    from gate.sweep.probes import perftest

    from gate.policy.proof import OpenFault

    seat = Seat("n1")
    seat.station = "tools"
    assert perftest.Side(station=seat.station, end=None).station == seat.toolkit == "tools"
    assert OpenFault(None, None, mark="once").mark == "once"
