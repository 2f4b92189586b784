import pytest

from tests.lab.testbed import FakeCluster


@pytest.fixture
def lab(tmp_path, monkeypatch):
    return FakeCluster(tmp_path, monkeypatch)
