import json

import pytest

from gate.cli.report import main
from gate.fleet import cables
from gate.store.fleet.cables import note
from tests.lab import faults
from tests.lab.fleet import Fleet
from tests.lab.gated import RAIL
from tests.lab.ibsim import Subnet
from tests.lab.sshd import Sshd


@pytest.mark.system
def test_a_dead_link_shows_its_switch_ports_counters(tmp_path, monkeypatch, capsys):
    with Sshd(tmp_path / "sshd") as sshd, Subnet(tmp_path / "subnet") as subnet:
        fleet = Fleet(tmp_path, sshd, monkeypatch, count=1)
        fleet.with_subnet(subnet)
        fleet.config.write_text(f'slurm_bin = "{tmp_path}/no-slurm"\n{fleet.config.read_text()}')
        with fleet.database() as database:
            note(
                database, "n1", cables.trace(subnet.runner("n1"), {"0": ("mlx5_0", 1), "1": ("mlx5_1", 1)}), 1
            )
        subnet.tell('PerformanceSet "leaf-a"[3] PortCounters.SymbolErrorCounter=123')
        subnet.unplug("n1-mlx5_0")
        faults.port_down(fleet.machines["n1"].root, RAIL)

        assert main(["n1"]) == 0
        shown = " ".join(capsys.readouterr().out.split())
        assert "Far end of the cable: leaf-a port 3" in shown
        assert "That port now: Down/Polling; SymbolErrorCounter 123" in shown

        assert main(["n1", "--no-refresh", "--json"]) == 0
        (finding,) = json.loads(capsys.readouterr().out)["nodes"][0]["findings"]
        assert finding["cable"]["port"] == 3 and "far_end" not in finding
