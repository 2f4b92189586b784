import pytest

from tests.admin.doctor_site import Site


@pytest.fixture
def site(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("GATE_DEFAULTS", str(tmp_path / "defaults"))
    return Site(tmp_path, capsys)
