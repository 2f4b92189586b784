"""Output of real machines, read in place from beside the checkout."""

import tarfile
from pathlib import Path

import pytest

CAPTURES = Path(__file__).resolve().parents[3] / "shared" / "captures"


def capture(name):
    if not CAPTURES.is_dir():
        pytest.skip("../shared/captures is absent")
    return CAPTURES / name


def unpack(name, folder):
    with tarfile.open(capture(name)) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(folder)
    return Path(folder)
