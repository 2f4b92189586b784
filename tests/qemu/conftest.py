import os
import shutil

import pytest

from tests.lab import qemu
from tests.lab.qemu.image import kernel_package

pytest.register_assert_rewrite("tests.qemu.node", "tests.qemu.rails")

FOLDER = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Only a guest's console tells why its kernel has killed a process."""
    report = yield
    if report.failed and (folder := item.config.stash.get(FOLDER, None)):
        report.sections += [(path.name, path.read_text()) for path in sorted(folder.glob("*.console"))]
    return report


@pytest.fixture(scope="module")
def guests(tmp_path_factory, pytestconfig):
    needed = ("qemu-system-x86_64", "ib_write_bw", "setpci", "ethtool", "cpio", "apt-get")
    missing = [name for name in needed if not shutil.which(name, path=f"/usr/sbin:{os.defpath}")]
    if missing:
        pytest.skip(f"not installed: {', '.join(missing)}; run make setup")
    if not kernel_package():
        pytest.skip("the QEMU lab needs Debian's package lists for amd64")
    pytestconfig.stash[FOLDER] = folder = tmp_path_factory.mktemp("qemu")
    with qemu.guests(folder) as pair:
        yield pair
