"""The view of many named nodes, which is printed a node at a time."""

import sqlite3
import sys

import pytest

from gate.report.views import nodes


@pytest.mark.parametrize("flags", [["--json"], ["--csv"], ["--all"]], ids=" ".join)
def test_a_node_is_printed_before_the_next_is_read(story, monkeypatch, flags):
    read, printed = nodes.with_site_checks, []

    def noting(*arguments):
        printed.append(len(sys.stdout.getvalue()))
        return read(*arguments)

    monkeypatch.setattr(nodes, "with_site_checks", noting)
    assert story.report("gpu[01-04]", *flags).code == 0
    assert len(printed) == 4 and printed == sorted(set(printed))


@pytest.mark.parametrize("flags", [["--json"], ["--csv"], []], ids=" ".join)
def test_a_database_that_fails_on_the_way_is_named(story, monkeypatch, flags):
    def failing(*_):
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr(nodes.outcomes, "doubted_rails", failing)
    run = story.report("gpu[01-04]", *flags)
    assert run.code == 0 and "disk I/O error" in " ".join((run.out + run.err).split())
