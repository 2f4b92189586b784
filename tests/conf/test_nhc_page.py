"""docs/nhc.md against real NHC configs."""

import re
from pathlib import Path

from gate.config.cluster import parse
from gate.model.catalogue import CHECKS
from tests.lab.captures import capture

PAGE = (Path(__file__).parents[2] / "docs/nhc.md").read_text()


def test_each_check_of_the_real_configs_is_on_the_page():
    configs = "".join(path.read_text() for path in capture("nhc").glob("*.conf"))
    theirs = set(re.findall(r"\|\| *(check_\w+)", configs))
    assert len(theirs) > 50
    assert theirs - set(re.findall(r"`(check_\w+)`", PAGE)) == set()


def test_the_page_names_only_checks_that_exist_and_a_valid_site_check():
    assert set() < set(re.findall(r"`([a-z]+\.[a-z]+)`", PAGE)) - {"nhc.conf", "site.nhc"} <= set(CHECKS)
    (example,) = re.findall(r"```toml\n(.*?)```", PAGE, re.S)
    assert parse(example, "the page").defaults.site_checks[0]["name"] == "nhc"
