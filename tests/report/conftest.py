import pytest

from tests.lab.sample_fleet import SampleFleet


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """The fleet of the docs. Tests only read it."""
    return SampleFleet(tmp_path_factory.mktemp("story")).tell_story()


@pytest.fixture(scope="session")
def _healthy(tmp_path_factory):
    return SampleFleet(tmp_path_factory.mktemp("healthy"), 40)


@pytest.fixture
def sample(_healthy):
    """Forty healthy nodes with no history."""
    _healthy.reset()
    return _healthy
