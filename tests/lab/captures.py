"""Output of real machines, read in place from beside the checkout."""

import subprocess
from pathlib import Path

import pytest

CAPTURES = Path(__file__).resolve().parents[3] / "shared" / "captures"


def capture(name):
    if not CAPTURES.is_dir():
        pytest.skip("../shared/captures is absent")
    return CAPTURES / name


def unpack(name, folder):
    """With tar, since tarfile takes ten times as long."""
    archive = capture(name)
    Path(folder).mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, "-C", folder], check=True)
    return Path(folder)


class Dell:
    """The real HGX H100. GPU n and rail n share a switch; the storage cards share those of GPUs 0 and 4."""

    GPUS = tuple(f"0000:{bus}:00.0" for bus in ("19", "3b", "4c", "5d", "9b", "bb", "cb", "db"))
    RAILS = tuple(f"0000:{bus}:00.0" for bus in ("1a", "3c", "4d", "5e", "9c", "bc", "cc", "dc"))
    STORAGE = ("0000:1b:00.0", "0000:1b:00.1", "0000:9d:00.0", "0000:9d:00.1")

    @staticmethod
    def unpack(folder):
        return unpack("nodes/dell-hgx-h100.tar.gz", folder) / "dell-hgx-h100"
