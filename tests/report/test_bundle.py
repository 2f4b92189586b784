import io
import json
import os
import tarfile
import time
from contextlib import redirect_stderr, redirect_stdout

import pytest

from gate.cli.report import main
from gate.config.fleet import FLEET
from gate.fleet import cables, commands
from gate.fleet.commands import run_here
from gate.model.sweep import Status
from gate.policy.trials import Trial
from gate.probes.records import Invocation, Result
from gate.store.fleet.cables import note
from gate.store.fleet.sweeps import History
from tests.lab import faults
from tests.lab.fleet import Fleet
from tests.lab.ibsim import Subnet
from tests.lab.machine import write
from tests.lab.slurm import write_script
from tests.lab.sshd import Sshd
from tests.lab.subject import Run, gate

RAIL = "0000:24:00.0"
SENDER = "timeout -k 5 30 ib_write_bw -d mlx5_1 -i 1 -s 1048576 -D 5 --report_gbits -p 18515 n2"
KEYS = """
bundle_commands = [["perfquery", "-C", "{hca}", "-P", "{port}"], ["no-such-tool", "{hca}"], ["false"]]
bundle_tools.ibdiagnet = ["sh", "-c", "echo a stand-in > {dir}/ibdiagnet2.log"]
"""


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Its controller does not answer."""
    with Sshd(tmp_path / "sshd") as sshd:
        fleet = Fleet(tmp_path, sshd, monkeypatch)
        for name in ("sinfo", "scontrol", "squeue"):
            write_script(tmp_path / "slurm" / name, "echo 'Unable to contact slurm controller' >&2; exit 1")
        fleet.learned = f'slurm_bin = "{tmp_path}/slurm"\n{fleet.learned}'
        fleet.configure("bundle_commands = []")
        root = fleet.machines["n1"].root
        write(root / "sys/bus/pci/slots/7", address=RAIL[:-2])
        write(root / "sys/class/dmi/id", product_serial="SVCTAG9")
        yield fleet


def report(*argv):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        return Run(main([str(word) for word in argv]), out.getvalue(), err.getvalue())


def bundle(fleet, *argv):
    run = report("n1", "--bundle", fleet.folder / "n1.tar.gz", *argv)
    assert run.code == 0, run.err
    with tarfile.open(fleet.folder / "n1.tar.gz") as archive:
        files = {
            each.name.removeprefix("n1-bundle/"): archive.extractfile(each).read()
            for each in archive
            if each.isreg()
        }
    return {
        name: data if name.endswith(".gz") else " ".join(data.decode().split())
        for name, data in files.items()
    }


def add_slow_test(fleet):
    ends = (Invocation("n1", SENDER, 0, "mlx5_1", 1), Invocation("n2", SENDER[:-3], 0, "mlx5_1", 1))
    result = Result("bandwidth", Status.OK, "", {"gbps": 188.0}, ends, 1 << 20, time.time(), 5)
    body = {
        **result.as_dict(),
        "deltas": {"n1": {"symbol_error": 412, "port_xmit_data": 9}, "n2": {"packet_seq_err": 31}},
    }
    figures = {
        "rail": "1",
        "value": 188.0,
        "expected": 360.0,
        "unit": "Gb/s",
        "time": time.time(),
        "body": body,
    }
    trial = Trial("bandwidth", "n1", "n2", "ok", "188 Gb/s, expected 360", **figures)
    History(fleet.setup.load().database(fleet.setup.state_dir), "nodes").add_trials([trial])


@pytest.mark.system
def test_a_dead_cable_with_all_that_a_vendor_asks_for(fleet, tmp_path):
    with Subnet(tmp_path / "subnet") as subnet:
        fleet.with_subnet(subnet, KEYS)
        with fleet.database() as database:
            note(
                database, "n1", cables.trace(subnet.runner("n1"), {"0": ("mlx5_0", 1), "1": ("mlx5_1", 1)}), 1
            )
        add_slow_test(fleet)
        subnet.tell('PerformanceSet "leaf-b"[5] PortCounters.SymbolErrorCounter=123')
        subnet.unplug("n1-mlx5_1")
        faults.port_down(fleet.machines["n1"], RAIL)
        faults.narrow(fleet.machines["n1"], RAIL)
        faults.narrow(fleet.machines["n2"], RAIL)

        files = bundle(fleet, "--with", "ibdiagnet")

    summary, results = files["summary.txt"], files["results.txt"]
    assert "serial number SVCTAG9" in summary and "x8, expected x16 (slot 7, serial MT000124)" in summary
    assert "no-such-tool: not installed" in summary and "false: it failed with exit status 1" in summary
    assert "Unable to contact slurm controller" in summary
    assert f"PCIe link above {RAIL} 32GT/s x16 32GT/s x8 FAULT" in results
    assert "bandwidth, n1 to n2 360 Gb/s 188 Gb/s FAULT" in results
    assert "counters on n1: symbol_error +412 counters on n2: packet_seq_err +31" in results
    assert "port 5 That port is Down/Polling, read through n1 mlx5_0: SymbolErrorCounter 123" in results
    assert files["reproduce.txt"].endswith(f"# on n2: {SENDER[:-3]} # on n1: {SENDER}")
    assert f"mlx5_1 {RAIL} 1 7 model MCX75310AAS-NEAT, serial MT000124" in files["map.txt"]
    assert (
        files["differences.txt"].startswith("Against n3") and "state ACTIVE DOWN" in files["differences.txt"]
    )
    assert "SymbolErrorCounter" in files["commands/01-perfquery_-C_mlx5_0_-P_1.txt"]
    assert [text for name, text in files.items() if name.endswith("/ibdiagnet2.log")] == ["a stand-in"]
    assert json.loads(files["bundle.json"])["cables"][1]["switch_name"] == "leaf-b"
    for node, code in (("n1", 1), ("n3", 0)):
        (tmp_path / "capture").write_bytes(files[f"captures/{node}.tar.gz"])
        assert gate("check", "--root", tmp_path / "capture").code == code


@pytest.mark.system
def test_the_last_healthy_capture_names_a_card_that_is_gone_and_a_node_that_is_down(fleet):
    fleet.configure("bundle_commands = []", capture_days=7)
    fleet.fetch("n1")
    faults.remove(fleet.machines["n1"], RAIL)
    fleet.sshd.refuse("n2")
    assert "is not on the PCIe bus (slot 7, serial MT000124)" in bundle(fleet, "--peer", "n2")["summary.txt"]

    fleet.sshd.refuse("n1")
    files = bundle(fleet, "--peer", "n2")
    assert (
        "a capture of n1 as it is now" in files["summary.txt"]
        and "a good peer's capture: n2" in files["summary.txt"]
    )
    assert "last healthy capture" in files["map.txt"] and "MT000124" in files["map.txt"]
    assert "on the PCIe bus present absent FAULT" in files["results.txt"]


@pytest.mark.system
def test_with_no_ssh_no_slurm_and_a_database_cut_short_it_is_still_written(fleet):
    add_slow_test(fleet)
    with open(fleet.state("head") / "fleet.db", "r+b") as file:
        file.truncate(9000)
    fleet.configure("fetch = false")
    summary = bundle(fleet)["summary.txt"]
    assert "malformed" in summary and "fetching is switched off" in summary


@pytest.mark.system
def test_mistakes_are_named_before_any_work(fleet):
    assert 'did you mean "ibdiagnet"' in report("n1", "--bundle", fleet.folder / "x", "--with", "ibdiag").err
    assert "one other node" in report("n1", "--bundle", fleet.folder / "x", "--peer", "n1").err
    assert "no file can be written" in report("n1", "--bundle", fleet.folder / "no/x").err
    assert "Accepted" not in (fleet.sshd.folder / "log").read_text()


def test_a_tool_that_hangs_or_writes_too_much_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(commands, "FILES_LIMIT", 10)
    monkeypatch.setattr(commands, "SCRATCH", str(tmp_path))
    hung, large = commands.run_here([["sleep", "60"], ["sh", "-c", "seq 100 > numbers"]], 2)
    (kept,) = tmp_path.iterdir()
    assert hung["problem"] == "stopped at its deadline"
    assert large["problem"].endswith(f"stay in {kept}") and (kept / "numbers").exists()


def test_mlnx_tune_is_asked_for_its_report_and_for_no_profile(tmp_path, monkeypatch):
    (command,) = (each for each in FLEET({})["bundle_commands"] if each[0] == "mlnx_tune")
    assert run_here([command], 10)[0]["problem"] == "not installed"
    write_script(
        tmp_path / "mlnx_tune",
        'echo "a stand-in, asked $1"; echo details >"${2#--info_file_path=}"; test $# = 2',
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (ran,) = run_here([command], 10)
    assert (ran["status"], ran["output"], list(ran["files"])) == (
        0,
        "a stand-in, asked --report\n",
        ["mlnx_tune.log"],
    )
