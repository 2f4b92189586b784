"""gate explain, and the page that says the same."""

import re
from pathlib import Path

import pytest

from gate.model.catalogue import CHECKS
from tests.lab.subject import gate

PAGE = Path(__file__).parents[2] / "docs/checks.md"


def test_the_list_has_every_check():
    assert [line.split()[0] for line in gate("explain").out.splitlines()[1:]] == list(CHECKS)


@pytest.mark.parametrize("asked", ["pcie.width", "PCIe.Width", "gate:pcie.width mlx5_3 at=0000:3c:00.0 v=1"])
def test_a_check_or_a_whole_reason_is_explained(asked):
    run = gate("explain", asked)
    assert run.code == 0
    assert run.out.startswith("pcie.width: A PCIe link between a device and the CPU has lost lanes.")
    assert "\n1. Power-cycle the node.\n2. Reseat" in run.out


def test_a_site_check_is_explained():
    assert "the site's own checks" in gate("explain", "site.scratch").out


def test_a_typo_gets_the_likely_spelling():
    assert gate("explain", "pcie.widht") == (
        2,
        "",
        'gate: there is no check "pcie.widht"; did you mean "pcie.width"?\n',
    )


def test_the_page_is_in_step_with_the_catalogue():
    text = PAGE.read_text()
    levels = dict(re.findall(r"^\| \[`([\w.]+)`\]\S* \| (\w+) \|", text, re.M))
    assert levels == {id: check.level for id, check in CHECKS.items()}
    sections = dict(re.findall(r"^### (\S+)\n(.*?)(?=^#|\Z)", text, re.M | re.S))
    assert list(sections) == list(CHECKS)
    for id, check in CHECKS.items():
        section = " ".join(sections[id].replace("`", "").split())
        assert [words for words in (check.meaning, *check.repair) if words not in section] == []


def test_a_reason_is_put_into_words():
    run = gate("explain", "gate:link.flap mlx5_1 rail=1 got=lost:3 want=under-3 by=epilog id=503bce v=1")
    assert "This reason says: mlx5_1 rail 1: lost its link 3 times;" in run.out


def test_a_units_name_is_not_broken_across_lines():
    assert "slurm-gate-acs.service" in gate("explain", "pcie.acs").out
