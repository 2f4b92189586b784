"""docs/configuration.md has the schema's keys and no others, each with its default."""

import json
import re
from pathlib import Path

import pytest

from gate.config import fabric, fleet, report, schema, sweep
from gate.config.cluster import parse
from gate.config.values import seconds
from gate.model.profile import Device, Profile
from gate.model.settings import THRESHOLDS, Settings
from gate.model.sweep import SweepSettings

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "configuration.md").read_text()
TABLES = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| \[(`.*?`)\]", PAGE, re.M))))
CONGESTION = report.REPORT({})["congestion"]


def section(heading):
    return PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def documented(heading):
    """Each key of the section's tables, with the cell beside it."""
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", section(heading), re.M)
    return {key: shown.strip() for names, shown in rows for key in re.findall(r"`(\w+)`", names)}


@pytest.mark.parametrize(
    ("heading", "keys", "defaults"),
    [
        ("Top-level keys", [key for key in schema.TOP if key not in TABLES], Settings._field_defaults),
        (
            "Profiles",
            [*schema.PROFILE, *schema.GPU, *schema.PORT, *schema.DATA_DIRECT],
            {**Profile._field_defaults, **Device._field_defaults},
        ),
        ("Site checks", schema.SITE_CHECK, {}),
        ("The sweep", sweep.SWEEP_KEYS, SweepSettings._field_defaults),
        ("The fleet", fleet.FLEET_KEYS, {}),
        ("Reports", [*report.REPORT_KEYS, *CONGESTION], CONGESTION),
        ("The fabric", [*fabric.FABRIC_KEYS, *fabric.UFM_KEYS], {}),
    ],
)
def test_a_section_has_its_keys_with_their_defaults(heading, keys, defaults):
    shown = documented(heading)
    assert shown.keys() == set(map(str, keys))
    for key in keys:
        default = key.default() if callable(getattr(key, "default", None)) else defaults.get(str(key))
        if default in (None, "", (), [], {}) or key == "bundle_commands":
            continue
        value = json.loads(shown[str(key)].strip("`"))
        if isinstance(value, str) and not isinstance(default, str):
            value = seconds()(value)
        assert value == json.loads(json.dumps(default)), key


def test_the_contents_name_only_tables_of_the_schema():
    assert set(map(str, schema.TOP)) >= TABLES


def test_the_keys_of_an_override_are_named():
    assert [key for key in schema.OVERRIDE if f"`{key}`" not in section("Levels and overrides")] == []


def test_the_thresholds_are_the_defaults():
    rows = re.findall(r"^\| (`.*?) \| (\d+) \| (\d+)", section("Thresholds"), re.M)
    shown = {
        key: (int(count), int(rate)) for names, count, rate in rows for key in re.findall(r"`(\w+)`", names)
    }
    assert shown == THRESHOLDS


def test_the_commands_of_a_bundle_are_the_defaults():
    example = re.findall(r"```toml\n(.*?)```", section("The fleet"), re.S)[-1]
    assert "bundle_commands" in example
    assert parse(example, "").document["fleet"] == fleet.FLEET({})


def test_no_other_page_has_a_table_of_keys():
    pages = [
        page.name for page in DOCS.rglob("*.md") if re.search(r"^\| Key.*\| Default", page.read_text(), re.M)
    ]
    assert pages == ["configuration.md"]
