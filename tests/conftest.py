"""Rules for the whole suite."""

import os

import pytest

from tests.lab.captures import CAPTURES


def excused(cause):
    return "pyslurm" in cause or ("../shared" in cause and not CAPTURES.is_dir())


def fail_if_skipped_in_ci(report):
    """A missing program must not turn CI green."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        cause = report.longrepr[2]
        if not excused(cause):
            report.outcome = "failed"
            report.longrepr = f"In CI only a missing ../shared or pyslurm may skip a test. {cause}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
