import os
import shutil

import pytest

from tests.lab import qemu
from tests.lab.qemu.image import kernel_package

pytest.register_assert_rewrite("tests.qemu.node", "tests.qemu.rails")


@pytest.fixture(scope="module")
def guests(tmp_path_factory):
    needed = ("qemu-system-x86_64", "ib_write_bw", "setpci", "ethtool", "cpio", "apt-get")
    missing = [name for name in needed if not shutil.which(name, path=f"/usr/sbin:{os.defpath}")]
    if missing:
        pytest.skip(f"not installed: {', '.join(missing)}; run make setup")
    if not kernel_package():
        pytest.skip("the QEMU lab needs Debian's package lists for amd64")
    with qemu.guests(tmp_path_factory.mktemp("qemu")) as pair:
        yield pair
