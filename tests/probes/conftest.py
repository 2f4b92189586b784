import psutil
import pytest

from gate.probes.registry import find_tools
from tests.lab.standins import PATHS, VARIABLE, behave
from tests.lab.standins.in_process import SearchingOnce


def running_in(folder):
    found = psutil.process_iter(["environ"])
    return [p for p in found if (p.info["environ"] or {}).get(VARIABLE) == str(folder)]


@pytest.fixture
def toolkit(tmp_path):
    """Makes a node that has the stand-in tools. No test may leave one of them running."""

    def make(name, paths=PATHS, **behaviour):
        behave(tmp_path, name, **behaviour)
        return find_tools(SearchingOnce(name, tmp_path), paths, behaviour.get("gpus", ()))

    yield make
    _, alive = psutil.wait_procs(running_in(tmp_path), timeout=5)
    for process in alive:
        process.kill()
    assert alive == []
