"""The second reading, and the levels."""

import time
from types import SimpleNamespace

import pytest

from tests.lab import faults
from tests.lab.captures import Dell

GPU, RAIL = Dell.GPUS[1], Dell.RAILS[1]


@pytest.mark.parametrize("fault", [faults.narrow, faults.port_down, faults.remove, faults.drop_gids])
def test_a_fault_that_is_gone_at_the_second_reading_does_not_fail(dell, monkeypatch, fault):
    with fault(dell, RAIL) as passing, faults.narrow(dell, Dell.GPUS[5]):
        clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: passing.undo())
        monkeypatch.setattr("gate.inspection.time", clock)
        result = dell.check()
    assert result.faults == {("pcie.width", Dell.GPUS[5], Dell.GPUS[5])}
    assert [each["device"] for each in result.unknown if "not again" in each["why"]] == [RAIL]


@pytest.mark.parametrize(
    ("level", "verdict"), [("fail", "fail"), ("drain", "fail"), ("warn", "warn"), ("off", "pass")]
)
def test_a_level_sets_the_severity(either, level, verdict):
    with faults.narrow(either, RAIL):
        result = either.prepend(f'levels = {{ "pcie.width" = "{level}" }}').check()
    assert result.verdict == verdict
    assert [each["severity"] for each in result.findings] == [level] * (level != "off")


def test_an_override_beats_the_profile_which_beats_the_cluster(dell):
    def severity():
        return dell.check().findings[0]["severity"]

    def override(nodes):
        with dell.config.open("a") as config:
            config.write(f'[[overrides]]\nnodes = "{nodes}"\nlevels.pcie.width = "fail"\n')

    with faults.narrow(dell, RAIL):
        dell.prepend('levels.pcie.width = "warn"')
        assert severity() == "warn"
        dell.edit('nodes = "n1"', 'nodes = "n1"\nlevels.pcie.width = "drain"')
        override("n[2-9]")
        assert severity() == "drain"
        override("n[1-2]")
        assert severity() == "fail"


def test_no_level_makes_an_idle_gpu_or_a_storage_port_fail(dell):
    dell.prepend('levels = { "pcie.speed" = "fail", "link.state" = "fail" }')
    with faults.slow(dell, GPU), faults.port_down(dell, Dell.STORAGE[0]):
        assert [each["severity"] for each in dell.check().findings] == ["warn", "info"]
