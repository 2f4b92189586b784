"""Each view against its stored output. UPDATE_STORED=1 writes that, and the docs' copies of it, anew."""

import os
import re
from pathlib import Path

import pytest

from gate.cli.report import build_parser

STORED = Path(__file__).with_name("stored")
DOCS = Path(__file__).parents[2] / "docs/reports.md"
LOG = "job.out"
VIEWS = {
    "default": "",
    "node": "gpu03",
    "job": "--job 4211",
    "nccl": f"--nccl-log {LOG}",
    "rails": "gpu[01-02,18-20] --rails",
}
FORMS = {"txt": [], "json": ["--json"], "csv": ["--csv"]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("view", VIEWS)
def test_the_output_is_the_stored_one(story, monkeypatch, view, form):
    monkeypatch.chdir(story.folder)
    story.nccl_log(["gpu01", "gpu02"], through=lambda gpu: min(gpu, 2), gpus=range(4))
    run = story.report(*VIEWS[view].split(), *FORMS[form])
    if os.environ.get("UPDATE_STORED"):
        (STORED / f"{view}.{form}").write_text(run.out)
    assert run == (0, (STORED / f"{view}.{form}").read_text(), "")


@pytest.mark.parametrize("view", VIEWS)
def test_the_docs_show_the_stored_output(view):
    command = f"$ gate-report {VIEWS[view]}".strip() + "\n"
    stored, block = (
        (STORED / f"{view}.txt").read_text(),
        re.compile(f"(?s)(?<={re.escape(command)}).*?(?=```)"),
    )
    page = DOCS.with_name({"job": "slow-jobs.md", "nccl": "nccl-logs.md"}.get(view, DOCS.name))
    if os.environ.get("UPDATE_STORED"):
        page.write_text(block.sub(lambda _: stored, page.read_text(), 1))
    assert block.search(page.read_text())[0] == stored


def test_the_docs_name_every_option():
    own = set(re.findall(r"--[a-z-]+", build_parser().format_usage()))
    own -= {"--version", "--config", "--root", "--state-dir", "--node"}
    assert [word for word in own if word not in DOCS.read_text()] == []


@pytest.mark.parametrize("view", ["", "gpu[01-24] --all", "--job 4211 --all", "--rails --all"])
def test_each_view_fits_80_columns(story, view):
    assert max(map(len, story.report(*view.split()).out.splitlines())) <= 80
