import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def tmp_path(monkeypatch):
    """In memory: these tests lay out several hundred trees."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
