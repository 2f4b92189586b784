import pytest

from tests.lab.gated import GatedCluster


@pytest.fixture(scope="module")
def shared_lab(request):
    with GatedCluster(nodes=getattr(request.module, "NODES", 4)) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    """A gated cluster as new, with as many nodes as the module's NODES, or four."""
    shared_lab.reset()
    yield shared_lab
    print(shared_lab.logs())  # pytest shows this for a failed test
