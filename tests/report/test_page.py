import json
import re
import shutil
import subprocess
from html import unescape

import pytest

from gate.report import html
from gate.report.charts import heat_map
from tests.lab.sample_fleet import HOUR, RAILS, SampleFleet, on_rail

# The page allows no script, so a second page measures it in a frame.
PROBE = """<iframe src="page.html" width="1440" height="1200" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  all('.map figure').forEach(each => each.style.contentVisibility = 'visible');
  const boxes = all('.map rect:not(.s-drained)').map(each => each.getBoundingClientRect());
  const fill = query => getComputedStyle(page.querySelector(query)).fill;
  const node = page.getElementById('node-gpu0005'), shown = node.checkVisibility();
  page.querySelector('.map a[href$=gpu0005] rect').dispatchEvent(new MouseEvent('click', {bubbles: true}));
  document.body.textContent = JSON.stringify({
    squares: all('.map rect:not(.s-drained)').reduce((sum, each) => sum + (each.height.baseVal.value + 1) / 10, 0),
    smallest: Math.min(...boxes.map(box => Math.min(box.width, box.height))),
    bottom: Math.max(...boxes.map(box => box.bottom)),
    width: page.documentElement.scrollWidth,
    fills: ['good', 'falling', 'low', 'poor', 'dead'].map(shade => fill('.map .s-' + shade)),
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    opened: [shown, node.checkVisibility()],
  })"></iframe>"""


def test_the_page_has_every_view_and_needs_no_other_file(story, tmp_path):
    assert story.report("--html", tmp_path / "page.html") == (0, "", "")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for text in [
        "CAP REACHED for link.state",
        "One probable switch event",
        "Observe mode would have drained",
        "&lt;== pcie.width",
        "Repair, in this order",
        "This link: gpu05 rail 2",
        "gpu19 rail 1: 215 Gb/s, expected 360",
        "<b>gpu02 rail 6</b>",
    ]:
        assert text in page
    targets = set(re.findall(r'(?:href|src)="([^"]*)"', page))
    assert targets and targets <= {f"#{id}" for id in re.findall(r'id="([^"]*)"', page)}
    assert not re.search("<script|url\\(|@import", page)


def test_the_page_of_a_fleet_with_no_database(sample):
    sample.save().database.unlink()
    assert sample.report("--html", sample.folder / "page.html").code == 0
    page = (sample.folder / "page.html").read_text(encoding="utf-8")
    assert "No node is drained" in page and "Could not see" in page


@pytest.mark.parametrize(
    "chosen", [[0, 2], range(20), range(0, 24, 2)], ids=["two", "a long range", "too long for its cell"]
)
def test_each_node_of_a_folded_row_leads_to_its_section(sample, chosen):
    nodes = [sample.nodes[place] for place in chosen]
    for node in nodes:
        sample.drain(node, HOUR, [on_rail("pcie.width", 1, "x8", "x16")])
    assert sample.save().report("--html", sample.folder / "page.html").code == 0
    page = (sample.folder / "page.html").read_text(encoding="utf-8")
    for section in ('id="drained"', "Repeat offenders, by part"):
        table = page.partition(section)[2].partition("</table>")[0]
        assert re.findall(r'href="#node-(\w+)"', table) == nodes
    assert re.findall(r'id="node-(\w+)"', page) == nodes


def test_among_many_troubled_nodes_each_is_shown_as_text(story, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "_MOST_IN_TABLES", 3)
    assert story.report("--html", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    shown = re.search('id="node-gpu03">\\s*<pre>(.*?)</pre>', page, re.S)[1]
    assert "&lt;== pcie.width" in shown
    assert unescape(re.sub("<.*?>", "", shown)) in story.report("gpu03", columns=140).out


def test_only_adjoining_good_rails_of_one_night_are_joined():
    def cell(node, rail, value=392, day=10):
        figures = {"value": value, "expected": 360, "low": value < 360, "falling": False}
        return {"node": node, "rail": str(rail), "verdict": "proven", "time": f"2026-03-{day}T02", **figures}

    cells = [cell("n1", 0), cell("n1", 1, 391), cell("n1", 2, 100), cell("n1", 3, 100), cell("n1", 4)]
    cells += [cell("n2", 0), cell("n2", 2), cell("n2", 3), cell("n2", 4, day=11)]
    ((_, (first, second)),) = heat_map(cells, set(), join=True)
    assert first.cells[0] == (0, "good", "n1 rails 0 to 1: 392 391 Gb/s, expected 360, proven, 2026-03-10")
    assert ([row for row, _, _ in first.cells], first.heights) == ([0, 2, 3, 4], {0: 2})
    assert ([row for row, _, _ in second.cells], second.heights) == ([0, 2, 4], {2: 2})


@pytest.mark.system
def test_the_heat_map_of_1000_nodes_in_chromium(tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    assert SampleFleet(tmp_path, 1000).tell_story().report("--html", tmp_path / "page.html").code == 0
    (tmp_path / "probe.html").write_text(PROBE)
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    ]
    flags = [
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}/own",
    ]
    command = [chromium, *flags, *offline, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200)
    seen = json.loads(re.search("<body>(.*)</body>", done.stdout, re.S)[1])

    assert seen["squares"] == 1000 * RAILS and seen["smallest"] >= 5
    assert seen["bottom"] <= 1200 and seen["width"] <= 1440
    assert len(set(seen["fills"])) == 5 and seen["fetched"] == 0
    assert seen["opened"] == [False, True]
