"""Rules for the whole suite."""

import gc
import os
import shutil
import sys
import tempfile
from collections import Counter
from functools import cache

import pytest
from hypothesis import settings

from gate.cli import main
from tests.lab.captures import CAPTURES
from tests.lab.spare_trees import lending
from tests.lab.unforked import read_in_process

# The same examples in every run, and no deadline, which would measure the machine's load.
settings.load_profile("ci")

# The longest files, which would leave the other workers idle if they started last.
LONG_FIRST = (
    "tests/qemu/",
    "tests/capture/test_replay",
    "tests/promises/",
    "tests/sweep/test_resume",
    "tests/slurm/test_sweep_",
    "tests/slurm/test_repair_loop",
    "tests/slurm/test_demo",
    "tests/slurm/",
)


def keep_files_in_memory(folder="/dev/shm"):
    """The tests build thousands of small files, which takes a disk longer than the tests themselves."""
    if "TMPDIR" in os.environ or not os.access(folder, os.W_OK):
        return
    if shutil.disk_usage(folder).free > 2 << 30 and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = folder


def keep_bytecode(checkout):
    """Else each worker, and each program that a test starts, would compile all that it imports."""
    if checkout.stat().st_uid == os.geteuid():  # under sudo, the checkout stays the user's
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        sys.dont_write_bytecode = False


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would go by the count of tests alone
    keep_files_in_memory()
    keep_bytecode(config.rootpath)


def pytest_collection_finish():
    gc.freeze()  # what has been collected stays to the end
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def _spare_trees(tmp_path_factory):
    return tmp_path_factory.mktemp("spare-trees")


@pytest.fixture
def tmp_path(tmp_path, _spare_trees, request):
    failures = request.session.testsfailed
    with lending(tmp_path, _spare_trees, lambda: request.session.testsfailed > failures):
        yield tmp_path


@pytest.fixture(scope="session", autouse=True)
def _each_parser_once():
    build = cache(main.build_parser)
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(
            main, "build_parser", lambda words=main.COMMANDS: build(frozenset(main.COMMANDS.keys() & words))
        )
        yield


@pytest.fixture(autouse=True)
def _quick_readings():
    """A tree changes only when its test changes it, so a second reading need not wait."""
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr("gate.inspection.SETTLE_SECONDS", 0)
        patches.setattr("gate.health.SETTLE_SECONDS", 0)
        read_in_process(patches)
        yield


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def file(item):
        return item.nodeid.partition("::")[0]

    def rank(item):
        return [not file(item).startswith(start) for start in LONG_FIRST], -sizes[file(item)], file(item)

    if hasattr(config, "workerinput"):
        sizes = Counter(map(file, items))
        items.sort(key=rank)


def excused(cause):
    return "pyslurm" in cause or "scrontab" in cause or ("../shared" in cause and not CAPTURES.is_dir())


def fail_if_skipped_in_ci(report):
    """A missing program must not turn CI green."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        cause = report.longrepr[2]
        if not excused(cause):
            report.outcome = "failed"
            report.longrepr = f"In CI only a missing ../shared, pyslurm or scrontab may skip a test. {cause}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
