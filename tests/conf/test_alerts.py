"""conf/alerts.yml, and the page that describes it."""

import ast
import re
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RULES = (CHECKOUT / "conf/alerts.yml").read_text()
CASES = Path(__file__).with_name("alerts-cases.yml")
PAGE = CHECKOUT / "docs/monitoring.md"


def metrics_in(text):
    return set(re.findall(r"\bslurm_gate_(\w+)\b(?!\.prom)", text))


def written_metrics():
    return {
        node.args[0].value
        for path in (CHECKOUT / "gate").rglob("metrics.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Metric"
    }


@pytest.mark.system
def test_the_rules_fire_when_they_should():
    done = subprocess.run(["promtool", "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_read_only_metrics_that_the_gate_writes():
    assert set() < metrics_in(RULES) <= written_metrics()


def test_the_page_lists_exactly_the_metrics_that_the_gate_writes():
    assert metrics_in(PAGE.read_text()) == written_metrics()


def test_each_alert_has_a_case_and_is_on_the_page():
    alerts = set(re.findall(r"alert: (\w+)", RULES))
    for path in (CASES, PAGE):
        assert set(re.findall(r"SlurmGate\w+", path.read_text())) == alerts
