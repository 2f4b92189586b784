import subprocess

import pytest

from tests.lab import faults
from tests.lab.hooked import RAIL


@pytest.fixture
def textfiles(node, tmp_path):
    node.fleet.configure(textfile_dir=str(tmp_path / "metrics"))
    with node.running():
        faults.bump(node, RAIL, "symbol_error", 5000)
        faults.bump(node, RAIL, "port_xmit_data", 10)
    node.healthcheck()
    return tmp_path / "metrics"


def lines(folder):
    return [line for path in folder.iterdir() for line in path.read_text().splitlines()]


def test_verdicts_and_rail_counters(textfiles):
    assert set(lines(textfiles)) >= {
        'slurm_gate_verdict{hook="prolog",verdict="pass"} 1.0',
        'slurm_gate_verdict{hook="epilog",verdict="fail"} 1.0',
        'slurm_gate_findings{hook="epilog",check="link.errors",severity="fail"} 1.0',
        'slurm_gate_action{hook="epilog",action="drained"} 1',
        'slurm_gate_hook_errors{hook="epilog"} 0',
        f'slurm_gate_rail_events_total{{rail="0",device="{RAIL}",counter="symbol_error"}} 5000',
        f'slurm_gate_rail_bytes_total{{rail="0",device="{RAIL}",direction="sent"}} 40',
    }


def test_a_config_that_has_become_wrong_shows_as_an_error(node, textfiles):
    node.fleet.config.write_text("mode = ")
    node.prolog()
    assert 'slurm_gate_hook_errors{hook="prolog"} 1' in lines(textfiles)


@pytest.mark.system
def test_promtool_accepts_each_file(textfiles):
    assert len(list(textfiles.iterdir())) == 4
    for path in textfiles.iterdir():
        subprocess.run(["promtool", "check", "metrics"], input=path.read_bytes(), check=True)
