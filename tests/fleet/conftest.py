import pytest

from gate.store.fleet import open_database
from tests.lab.fleet import Fleet
from tests.lab.sshd import Sshd


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    with Sshd(tmp_path / "sshd") as sshd:
        yield Fleet(tmp_path, sshd, monkeypatch)


@pytest.fixture
def database(tmp_path):
    with open_database(str(tmp_path / "fleet.db"), write=True) as opened:
        yield opened
