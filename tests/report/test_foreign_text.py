"""Text from nodes, jobs and reasons stays text."""

import csv
import io
import os
import pty
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.lab.sample_fleet import HOUR, on_rail, port, window

TEXT = '=1+1 [red]x[/] <b id="x">{{7*7}}</b> \x1b[2J\r\u202e é'
SHOWN = r'=1+1 [red]x[/] <b id="x">{{7*7}}</b> \x1b[2J\r\u202e é'
VIEWS = ["", "gpu[01-02]", "--job 7", "--rails"]


@pytest.fixture
def odd(sample):
    """The text is a reason, a job's name, a device's, a rail's, a switch's, and the sweep's words."""
    finding = on_rail("link.errors", 0, TEXT, TEXT)._replace(name=TEXT)
    ports = [{**port(0, symbol_error=5000), "name": TEXT}, {**port(1), "rail": "@1"}]
    sample.drain("gpu01", HOUR, [finding], "epilog", job="7", window=window(sample.now, ports=ports))
    sample.set_state("gpu02", "idle+drain", HOUR, TEXT + "\nsecond line")
    sample.jobs.append(f"7|7|COMPLETED|gpu01|nobody|{TEXT}")
    sample.add("cables", "gpu01", "0", sample.now, "0x1", TEXT, 1, 1)
    sample.add("sweeps", 1, "patrol", sample.now, sample.now, None)
    sample.add("rails", "gpu01", "0", 1, sample.now, "blamed", 100, 360)
    sample.add("rails", "gpu01", TEXT, 1, sample.now, "blamed", 100, 360)
    sample.add("outcomes", "gpu01", 1, sample.now, "failed", TEXT)
    return sample.save()


@pytest.mark.parametrize("view", VIEWS)
def test_on_a_terminal(odd, view):
    out = odd.report(*view.split(), columns=400).out
    assert SHOWN in out and out.replace("\n", "").isprintable()


@pytest.mark.parametrize("view", VIEWS)
def test_in_csv(odd, view):
    rows = list(csv.reader(io.StringIO(odd.report(*view.split(), "--csv").out)))
    cells = [cell for row in rows for cell in row]
    assert len({len(row) for row in rows}) == 1 and f"'{SHOWN}" in "".join(cells)
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@")) or not cell.isprintable()] == []


def test_json_has_the_reason_as_in_slurm(odd):
    assert odd.json()["nodes"][1]["reason"] == TEXT + "\nsecond line"


def test_in_html(odd):
    class Reader(HTMLParser):
        text, ids = "", ()

        def handle_data(self, data):
            self.text += data

        def handle_starttag(self, tag, attributes):
            self.ids += (dict(attributes).get("id"),)

    assert odd.report("--html", odd.folder / "page.html", "--job", "7").code == 0
    reader = Reader()
    reader.feed((odd.folder / "page.html").read_text(encoding="utf-8"))
    assert "x" not in reader.ids and "node-gpu01" in reader.ids
    assert reader.text.count("<b id") == reader.text.count(SHOWN) > 10


def run_on(fleet, stdout, **variables):
    places = {"GATE_CONFIG": str(fleet.config), "GATE_STATE_DIR": str(fleet.database.parent)}
    command = [Path(sys.executable).with_name("gate-report"), "--no-refresh"]
    return subprocess.run(command, env={"TERM": "xterm", **places, **variables}, stdout=stdout, check=True)


@pytest.mark.parametrize(
    ("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_on_a_terminal(odd, variables, coloured):
    ours, theirs = pty.openpty()
    run_on(odd, theirs, **variables)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[" in shown) == coloured and b"drained" in shown and b"\x1b[2J" not in shown


def test_an_ascii_locale_and_no_colour_in_a_pipe(odd):
    shown = run_on(odd, subprocess.PIPE, PYTHONIOENCODING="ascii").stdout
    assert rb"\xe9" in shown and b"\x1b" not in shown
