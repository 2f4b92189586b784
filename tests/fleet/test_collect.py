import json
import shutil

import pytest

from gate.fleet import wire
from gate.store.journal import Journal
from tests.lab import faults
from tests.lab.fleet import BIN
from tests.lab.subject import gate

pytestmark = pytest.mark.system


def status(fleet, node):
    return json.loads(fleet.rows("SELECT status FROM nodes WHERE node = ?", node)[0][0])


def test_records_and_the_path_with_its_bad_hop_are_fetched(fleet):
    fleet.hook("prolog", "n1", job=7)
    faults.bump(fleet.machines["n1"], "0000:14:00.0", "port_xmit_data", 1000)
    fleet.hook("epilog", "n1", job=7)
    faults.narrow(fleet.machines["n2"], "0000:21:00.0")
    fleet.hook("prolog", "n2", job=8)

    assert fleet.fetch() == {}

    assert fleet.rows("SELECT node, hook, job, verdict, action FROM records ORDER BY node") == [
        ("n1", "epilog", "7", "pass", "none"),
        ("n2", "prolog", "8", "fail", "observed"),
    ]
    assert [status(fleet, node)["check"]["verdict"] for node in fleet.nodes] == ["pass", "fail", "pass"]
    (path,) = (path for path in status(fleet, "n2")["paths"] if path["name"] == "mlx5_1")
    assert [
        (h["address"], h["kind"], h["width"], h["expected_width"], h["acs"], h["faults"])
        for h in path["hops"]
    ] == [
        ("0000:20:01.0", "root port", None, None, None, []),
        ("0000:21:00.0", "switch", 8, 16, None, ["pcie.width"]),
        ("0000:22:01.0", "switch port", None, None, 0, []),
        ("0000:24:00.0", "endpoint", 16, 16, None, []),
    ]

    shutil.rmtree(fleet.state("n1"))  # a diskless node reboots
    fleet.hook("epilog", "n1", job=9)
    assert fleet.fetch("n1") == {}
    assert fleet.rows("SELECT job FROM records WHERE node = 'n1' ORDER BY time") == [("7",), ("9",)]


def test_a_node_that_misbehaves_fails_alone(fleet, monkeypatch):
    """The stand-in for gate does to each node what its name says."""
    monkeypatch.setattr(
        wire, "SIZE_LIMIT", 2 << 20
    )  # a busy machine does not move 64 MiB before the deadline
    standin = fleet.folder / "bin/gate"
    standin.parent.mkdir()
    (fleet.folder / "misshapen").write_bytes(wire.pack({"records": 5}))
    standin.write_text(f"""#!/bin/sh
case $2 in
--node=hangs) while echo >&2; do sleep 0.2; done ;;
--node=floods) exec cat /dev/zero ;;
--node=garbles) printf 'Welcome\\033[2J' ;;
--node=misshapen) cat {fleet.folder}/misshapen ;;
--node=cut) head -c 40 {fleet.folder}/misshapen ;;
--node=crashes) echo MemoryError >&2; exit 1 ;;
*) echo a login script; exec {BIN}/gate "$@" ;;
esac
""")
    standin.chmod(0o755)
    fleet.configure(f'gate_bin = "{standin.parent}"\ndeadline = 10')
    fleet.sshd.refuse("refuses")
    fleet.sshd.stall("stalls")
    causes = {
        "hangs": "no answer within 10 s",
        "floods": "larger than 2 MiB",
        "garbles": "not a message of the gate",
        "misshapen": "garbled",
        "cut": "cut short",
        "crashes": "MemoryError",
        "refuses": "Connection refused",
        "stalls": "",
        "rootless": "has no sys folder",
    }

    errors = fleet.fetch(*causes, "n1")

    assert errors.keys() == causes.keys()
    assert all(cause in errors[node] and errors[node].isprintable() for node, cause in causes.items()), errors
    assert dict(fleet.rows("SELECT node, error FROM nodes WHERE fetched IS NULL")) == errors
    assert status(fleet, "n1")["check"]["verdict"] == "pass"


def test_the_last_status_outlives_an_outage(fleet):
    fleet.fetch("n1")
    fleet.sshd.refuse("n1")
    assert list(fleet.fetch("n1")) == ["n1"]
    assert fleet.rows("SELECT tried > fetched, status IS NOT NULL FROM nodes") == [(1, 1)]
    fleet.sshd.mend()
    assert fleet.fetch("n1") == {}
    assert fleet.rows("SELECT tried = fetched, error FROM nodes") == [(1, None)]


def test_fetching_can_be_switched_off(fleet):
    fleet.configure("fetch = false")
    assert fleet.fetch() == {}
    assert fleet.rows("SELECT * FROM nodes") == []
    assert "Accepted" not in (fleet.sshd.folder / "log").read_text()


def test_a_record_that_is_rewritten_becomes_a_drain_and_a_damaged_one_holds_nothing_up(fleet, capsys):
    faults.port_down(fleet.machines["n1"], "0000:14:00.0")
    fleet.hook("prolog", "n1")
    journal = Journal(str(fleet.state("n1")))
    (record,) = journal.records()
    record.update(action="pending", reason=f"gate:link.state mlx5_0 id={record['id']} v=1", node="n2")
    journal.write(record, 100, 90)
    (fleet.state("n1") / "journal/faults/00000000000000001-cut.json").write_text('{"id": "cu')
    assert fleet.fetch("n1") == {}
    assert "n1: damaged journal records were passed over: 1" in capsys.readouterr().err
    assert fleet.rows("SELECT node, action FROM records") == [("n1", "pending")]

    journal.write({**record, "action": "drained"}, 100, 90)
    fleet.fetch("n1")
    assert fleet.rows("SELECT node, action FROM records") == [("n1", "drained")]
    assert fleet.rows('SELECT node, id, "check", ended FROM drains') == [
        ("n1", record["id"], "link.state", None)
    ]


def test_healthy_nodes_are_captured_for_a_diff_of_then_and_now(fleet):
    fleet.configure(capture_days=7)
    faults.port_rate(fleet.machines["n2"], "0000:14:00.0")
    fleet.fetch("n1", "n2")
    faults.narrow(fleet.machines["n1"], "0000:14:00.0")
    fleet.fetch("n1")
    assert fleet.rows("SELECT node, verdict FROM captures") == [("n1", "pass")]

    def differences(*words):
        return [
            (each["what"], each["suspect"])
            for each in json.loads(gate("diff", "--json", *words).out)["differences"]
        ]

    assert differences("n1") == [("PCIe width", "x8")]
    assert differences("n3", "n2") == [("rate", "200Gb/s 4X")]
    assert "no healthy capture of n1 from before" in gate("diff", "n1", "--ago", "1d").err
