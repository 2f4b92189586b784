"""The settings cache across upgrades. Each reading is a process of its own, as a hook is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gate
from gate.config import cache

READ = """
import sys
sys.path.insert(0, ".")
from gate.config.cache import cached_settings
from gate.config.setup import locate
print(cached_settings(locate("gate.toml", "/", "state", "n1")).deadline)
print(*(name for name in sys.modules if name.startswith("gate.")))
"""


@pytest.fixture
def read(tmp_path):
    """Returns the deadline that a copy of the package reads, and the modules that it took."""
    ignored = shutil.ignore_patterns("__pycache__", "shipped")
    shutil.copytree(Path(gate.__file__).parent, tmp_path / "gate", ignore=ignored)
    (tmp_path / "gate.toml").write_text("")

    def read():
        output = subprocess.check_output([sys.executable, "-B", "-c", READ], cwd=tmp_path, text=True)
        deadline, *modules = output.split()
        return deadline, set(modules)

    return read


@pytest.mark.parametrize("replaced", [True, False], ids=["by-a-package", "in-place"])
def test_an_upgrade_that_keeps_the_version_the_size_and_the_time_renews_the_cache(tmp_path, read, replaced):
    assert read()[0] == "10"
    source = tmp_path / "gate/model/settings.py"
    before, written = source.stat(), source.with_suffix(".new") if replaced else source
    written.write_text(source.read_text().replace("deadline: float = 10", "deadline: float = 12"))
    os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
    written.replace(source)
    assert read()[0] == "12"


def test_the_cache_spares_the_parser_and_watches_all_of_it(read):
    parsing, cached = read()[1], read()[1]
    assert "gate.config.cluster" in parsing - cached
    assert {module.split(".")[1] for module in parsing - cached} <= set(cache._PARTS)
