"""The gate's commands, hooks and readers in guest a, on a real kernel and real config space."""

import json
import re
from contextlib import contextmanager

import pytest

from tests.lab.qemu import bring_up
from tests.lab.qemu.machine import RAILS
from tests.lab.subject import Checked, Run, tomllib

FIRST, SECOND = RAILS
DEVICES = "/sys/bus/pci/devices"
CONFIG = f"""
deadline = 100
[profiles.lab]
nodes = "a"
acs = "off"
gpus = [{{ address = "{FIRST.gpu}", rail = "0" }}, {{ address = "{SECOND.gpu}", rail = "1" }}]
ports = [
  {{ address = "{FIRST.nic}", netdev = "rail0", rail = "0", rate = 100, mtu = 4200 }},
  {{ address = "{SECOND.nic}", netdev = "rail1", rail = "1", rate = 100, mtu = 4200 }},
]
"""
AS_USER = ("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups")


def write(guest, path, text):
    assert guest.run("sh", "-c", 'printf %s "$1" >"$0"', path, text) == (0, "")


@pytest.fixture(scope="module")
def node(guests):
    write(guests[0], "/tmp/gate.toml", CONFIG)
    write(guests[0], "/tmp/class", "0x038000\n")
    for rail in RAILS:  # with its own class, the stand-in for a GPU is rightly taken for a console's display
        guests[0].sh(f"mount -o bind /tmp/class {DEVICES}/{rail.gpu}/class")
    return guests[0]


def gate(node, *words, prefix=(), config="/tmp/gate.toml"):
    return node.run(*prefix, "gate", *words, GATE_CONFIG=config)


def check(node, **how):
    status, output = gate(node, "check", "--json", **how)
    return Checked(Run(status, output, output))


def observed(checked):
    return {(found["check"], found["device"], found["observed"]) for found in checked.findings}


def evaluate(node, imports, expression):
    status, output = node.run("python3", "-Sc", f"import json; {imports}; print(json.dumps({expression}))")
    assert status == 0, output
    return json.loads(output)


def enumerate_again(node, rail):
    node.sh(
        f"[ ! -e {DEVICES}/{rail.nic} ] || echo 1 >{DEVICES}/{rail.nic}/remove; echo 1 >/sys/bus/pci/rescan"
    )
    bring_up(node, rail)


@contextmanager
def link_down(node, rail):
    state = f"/sys/class/infiniband/{rail.device}/ports/1/state"
    node.monitor(f"set_link nic{rail.number} off")
    try:
        node.wait_for(f"grep -q DOWN {state}")
        yield
    finally:
        node.monitor(f"set_link nic{rail.number} on")
        node.wait_for(f"grep -q ACTIVE {state}")


@contextmanager
def registers(node, name, values):
    """Sets one register of each bridge. Gives a function that reads them, with setpci as the witness."""

    def read():
        return dict(zip(values, node.sh("\n".join(f"setpci -s {at} {name}" for at in values)).split()))

    def put(words):
        node.sh("\n".join(f"setpci -s {at} {name}={word}" for at, word in words.items()))

    before = read()
    put(values)
    try:
        yield read
    finally:
        put(before)


@contextmanager
def job(node, prefix):
    """A process below a stand-in for slurmstepd: a shell of that name."""
    node.sh("cp /usr/bin/dash /tmp/slurmstepd; rm -f /tmp/started; mkfifo -m 666 /tmp/started")
    task = [*prefix, "sh", "-c", "echo $$ >/tmp/started; exec sleep 600"]
    step = node.start(["/tmp/slurmstepd", "-c", '"$@"; exit', "slurmstepd", *task], {}, 60)
    try:
        yield node.sh("cat /tmp/started")
    finally:
        step.stop()
        step.wait()


def test_init_learns_the_machine_and_then_it_passes(node):
    assert gate(node, "init", prefix=("sh", "-c", '"$@" >/tmp/learned.toml', "sh")).exit_status == 0
    [profile] = tomllib.loads(node.sh("cat /tmp/learned.toml"))["profiles"].values()
    assert (profile["nodes"], profile["acs"]) == ("a", "ignore")
    assert [(gpu["address"], gpu["rail"]) for gpu in profile["gpus"]] == [
        (r.gpu, str(r.number)) for r in RAILS
    ]
    assert [(port["address"], port["netdev"], port["rate"], port["mtu"]) for port in profile["ports"]] == [
        (rail.nic, rail.netdev, 100, 4200) for rail in RAILS
    ]
    assert check(node, config="/tmp/learned.toml").verdict == "pass"


def test_topo(node):
    pairs = json.loads(gate(node, "topo", "--json").output)["pairs"]
    near = [{pair["a"], pair["b"]} for pair in pairs if pair["path"] == "PIX"]
    assert sorted(near, key=min) == [{rail.gpu, rail.nic} for rail in RAILS]
    assert [pair["path"] for pair in pairs].count("SYS") == 4


def test_check_sees_a_link_that_is_down(node):
    with link_down(node, SECOND):
        assert observed(check(node)) == {("link.state", SECOND.nic, "DOWN/Polling")}


def test_check_sees_a_removed_device(node):
    node.sh(f"echo 1 >{DEVICES}/{SECOND.nic}/remove")
    try:
        assert observed(check(node)) == {("device.missing", SECOND.nic, "absent")}
    finally:
        enumerate_again(node, SECOND)


def test_check_sees_a_device_that_fell_off_the_bus(node):
    with registers(node, "SECONDARY_BUS", {FIRST.gpu_port: "ff"}):
        assert observed(check(node)) == {("device.missing", FIRST.gpu, "off-the-bus")}


def test_check_sees_the_acs_word_and_acs_clear_clears_it(node):
    redirecting = dict.fromkeys((FIRST.gpu_port, SECOND.nic_port, FIRST.root_port), "001d")
    with registers(node, "ECAP_ACS+6.w", redirecting) as words:
        assert check(node).faults == {
            ("pcie.acs", FIRST.gpu, FIRST.gpu_port),
            ("pcie.acs", SECOND.nic, SECOND.nic_port),
        }
        with job(node, AS_USER) as pid:
            status, output = gate(node, "acs", "clear")
        assert status != 0 and f"jobs are running on a (pid {pid})" in output
        assert words() == redirecting
        with job(node, ()):
            status, output = gate(node, "acs", "clear")
        assert (status, output.count("0x001d -> 0x0011")) == (0, 2)
        assert words() == {FIRST.gpu_port: "0011", SECOND.nic_port: "0011", FIRST.root_port: "001d"}
        assert check(node).verdict == "pass"


def test_without_root_the_acs_word_is_unknown(node):
    with registers(node, "ECAP_ACS+6.w", {FIRST.gpu_port: "001d"}):
        checked = check(node, prefix=AS_USER)
    assert (checked.verdict, checked.findings) == ("warn", [])
    assert {unknown["check"] for unknown in checked.unknown} == {"pcie.acs"}


def test_the_ioctl_reads_what_ethtool_reads(node):
    def by_ethtool():
        return {name: int(n) for name, n in re.findall(r"(\w+): (\d+)", node.sh("ethtool -S management"))}

    before = by_ethtool()
    ours = evaluate(node, "from gate.node.ethtool import statistics", "statistics('management')")
    after = by_ethtool()
    assert ours.keys() == before.keys()
    assert ours["tx_bytes"] > 0
    assert all(before[name] <= ours[name] <= after[name] for name in ours)


def hook(node, name):
    status, output = node.run(f"gate-{name}", GATE_CONFIG="/tmp/gate.toml", SLURM_JOB_ID="7")
    assert status == 0, output


def test_a_jobs_window_holds_what_the_kernel_saw_during_it(node):
    """And neither an error from before the job nor an Xid that was written from user space."""
    node.monitor("pcie_aer_inject_error nic1 POISON_TLP")
    node.wait_for(f"grep -q 'TOTAL_ERR_NONFATAL 1' {DEVICES}/{SECOND.nic}/aer_dev_nonfatal")
    hook(node, "prolog")
    forged = f"NVRM: Xid (PCI:{FIRST.gpu[:-2]}): 79, pid=1, GPU has fallen off the bus."
    node.sh(f"echo '<0>{forged}' >/dev/kmsg; dmesg | grep -qF '{forged}'")
    with link_down(node, SECOND):
        node.wait_for(f"grep -qx down /sys/class/net/{SECOND.netdev}/operstate")
    try:
        for count, error in enumerate(("POISON_TLP", "DLP"), 1):  # The second is fatal, and resets the NIC.
            node.monitor(f"pcie_aer_inject_error nic0 {error}")
            node.wait_for(f"[ $(dmesg | grep -c '{FIRST.nic_port}: AER: device recovery') = {count} ]")
        hook(node, "epilog")
    finally:
        enumerate_again(node, FIRST)
    [record] = json.loads(gate(node, "history", "--job", "7", "--json").output)["records"]
    assert {(found["check"], found["device"], found["severity"]) for found in record["findings"]} == {
        ("pcie.aer", FIRST.nic, "fail"),
        ("link.flap", SECOND.nic, "warn"),
    }
    window = record["window"]
    assert [port["deltas"] for port in window["ports"]] == [{}, {"link_downed": 1, "carrier_changes": 2}]
    assert [(each["device"], each["deltas"]) for each in window["pcie"]] == [(FIRST.nic, {"aer_nonfatal": 1})]
    assert [(event["kind"], event["device"]) for event in window["log"]] == [("aer", FIRST.nic)]
