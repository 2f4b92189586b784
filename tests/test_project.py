"""The docs and the layout say what is so."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from gate.cli import main, report, sweep
from gate.config import cluster
from gate.model.catalogue import CHECKS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_a_part_imports_only_from_those_above_it_in_the_architecture():
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    order = ["__version__", "__init__", *re.findall(r"\w+", " ".join(rows))]
    upward = []
    for path in (ROOT / "gate").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "gate":
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, name) for name in used if order.index(name) > order.index(part)]
    assert upward == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text()))
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= linked


@each_page
def test_named_files_exist(page):
    for name in re.findall(r"`((?:gate|tests|conf|slurm|packaging)/[\w./-]*)`", page.read_text()):
        assert (ROOT / name).exists(), name


@each_page
def test_named_checks_exist(page):
    areas = "|".join({check.partition(".")[0] for check in CHECKS})
    assert set(re.findall(rf'[`"]((?:{areas})\.[a-z]+)[`"]', page.read_text())) <= set(CHECKS)


def words_of(parser):
    """Its flags, and each subcommand's parser."""
    flags, commands = set(), {}
    for action in parser._actions:
        flags.update(action.option_strings)
        commands.update(action.choices if isinstance(action.choices, dict) else {})
    return flags, commands


@each_page
def test_named_commands_and_flags_exist(page):
    parsers = {
        "gate": main.build_parser(),
        "gate-report": report.build_parser(),
        "gate-sweep": sweep.build_parser(),
    }
    for name, rest in re.findall(
        r"(?:`|^\S*[$#] |^)(gate(?:-report|-sweep)?) ([^`\n|>#]*)", page.read_text(), re.M
    ):
        flags, commands = words_of(parsers[name])
        words = shlex.split(rest.replace("'", "").replace('"', ""))
        if words and words[0] in commands:
            flags |= words_of(commands[words[0]])[0]
        elif name == "gate" and f"`gate {rest}" in page.read_text():
            assert not words or words[0].startswith("-"), f"gate {rest}"
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest)) <= flags, f"{name} {rest}"


@each_page
def test_config_examples_are_valid(page):
    for example in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S):
        assert cluster.parse(example, page.name).document


def test_make_targets_exist():
    named = {
        target for page in PAGES for target in re.findall(r"(?:`|^)make ([a-z-]+)", page.read_text(), re.M)
    }
    assert named and named <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M))


def test_every_check_id_in_the_source_is_in_the_catalogue():
    areas = "|".join({check.partition(".")[0] for check in CHECKS})
    for path in (ROOT / "gate").rglob("*.py"):
        texts = (
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        )
        ids = {text for text in texts if isinstance(text, str) and re.fullmatch(rf"({areas})\.[a-z]+", text)}
        assert {id for id in ids if not id.endswith((".json", ".txt"))} <= set(CHECKS), path
