import pytest

from tests.lab.hooked import HookedFleet


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return HookedFleet(tmp_path, monkeypatch)


@pytest.fixture
def node(fleet):
    return fleet[1]
