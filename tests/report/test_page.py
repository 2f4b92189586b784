import json
import re
import shutil
import subprocess

import pytest

from tests.lab.sample_fleet import RAILS, SampleFleet

# The page allows no script, so a second page measures it in a frame.
PROBE = """<iframe src="page.html" width="1440" height="1200" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const boxes = all('.map rect:not(.s-drained)').map(each => each.getBoundingClientRect());
  const fill = query => getComputedStyle(page.querySelector(query)).fill;
  const node = page.getElementById('node-gpu0005'), shown = node.checkVisibility();
  page.querySelector('.map a[href$=gpu0005] rect').dispatchEvent(new MouseEvent('click', {bubbles: true}));
  document.body.textContent = JSON.stringify({
    squares: boxes.length,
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
