"""Time, memory and device reads of a passing prolog and a clean epilog, as whole processes.

The commands take turns, so that a change in the machine's load meets them all alike.
"""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from gate.node.kmsg import read_log
from gate.node.source import Source
from gate.store.journal import SHELVES, Journal
from tests.bench.cpu_time import adopt_orphans, cpu_seconds
from tests.bench.installed import install
from tests.lab.captures import unpack
from tests.lab.machines import cpu_node, gpu_node

ROUNDS = 100
KERNEL_RECORDS = 20_000  # about 2 MiB
# A stand-in for an adapter's firmware, through which each of these files goes.
SLOW_FIRMWARE = """
import os, time
def slow_open(path, *more, real=os.open):
    if "counters/" in path or path.endswith(("state", "/rate")):
        time.sleep(0.002)
    return real(path, *more)
os.open = slow_open
from gate.hooks.entry import prolog
prolog()
"""
# It opens its log for each line, since the hook's reader keeps no descriptor.
LOGGING_READS = """
import os, sys
def log(event, about):
    if event in ("open", "os.listdir") and str(about[0]).startswith(os.environ["GATE_ROOT"]):
        with open({log!r}, "a") as file:
            print(event, about[0], file=file)
sys.addaudithook(log)
from gate.hooks.entry import {hook}
{hook}()
"""
READS = {
    "files opened": r"^open (?!.*/recorded/)",
    "of them, port states and rates (firmware)": r"/ports/\d+/(state|phys_state|rate)$",
    "of them, in counters/ (firmware)": r"/counters/",
    "of them, in hw_counters/ (firmware, cached)": r"/hw_counters/",
    "of them, from PCI config space": r"/(config|current_link_\w+)$",
    "folders listed": r"^os.listdir ",
    "ethtool dumps (firmware)": r"/recorded/ethtool/",
}


class Node:
    def __init__(self, bin, folder, root):
        self.bin, self.root, self.config, self.state = bin, Path(root), folder / "gate.toml", folder / "state"
        folder.mkdir(exist_ok=True)
        places = {"GATE_ROOT": root, "GATE_CONFIG": self.config, "GATE_STATE_DIR": self.state}
        self.env = {
            "SLURMD_NODENAME": "n1",
            "SLURM_JOB_ID": "1",
            **{key: str(path) for key, path in places.items()},
        }
        self.config.write_text(self.init("--enforce"))

    def init(self, *options):
        return subprocess.run(
            [self.bin / "gate", "init", *options], env=self.env, capture_output=True, text=True, check=True
        ).stdout

    def hook(self, name):
        return [self.bin / f"gate-{name}"], self.env

    def age(self):
        """10,000 nodes in 50 profiles, a full journal and a full kernel log."""
        profile = self.init("--profile-only", "--name", "NAME", "--nodes", "NODES")
        others = (profile.replace("NAME", f"p{n}").replace("NODES", f"p{n}n[1-204]") for n in range(49))
        self.config.write_text(self.config.read_text() + "".join(others))
        subprocess.run(self.hook("prolog")[0], env=self.env, check=True)  # for a ledger beside the journal
        for shelf in SHELVES:
            (self.state / "journal" / shelf).mkdir(parents=True, exist_ok=True)
            for number in range(1000):
                (
                    self.state / "journal" / shelf / f"{int(time.time() * 1e6):017d}-{number:06x}.json"
                ).write_text("{}")
        text = "mlx5_core 0000:1a:00.0: Port module event: module 0, Cable plugged, and some more words"
        (self.root / "dev/kmsg").write_text("".join(f"6,{n},{n},-;{text}\n" for n in range(KERNEL_RECORDS)))
        return self

    def reads(self, hook):
        """How many of each kind the hook makes."""
        log = self.config.with_name(f"{hook}.reads")
        script = LOGGING_READS.format(log=str(log), hook=hook)
        subprocess.run([self.bin / "python", "-I", "-c", script], env=self.env, check=True)
        return {kind: len(re.findall(pattern, log.read_text(), re.M)) for kind, pattern in READS.items()}

    def assert_clean(self):
        last = list(Journal(str(self.state)).records())[-1]
        assert (last["verdict"], len(last["window"]["ports"])) == ("pass", 8), last


def milliseconds(commands):
    """Each command's median on the clock, and on the CPU."""
    clock, cpu = ({name: [] for name in commands} for _ in range(2))
    for _ in range(ROUNDS + 3):
        for name, (argv, env) in commands.items():
            used, start = cpu_seconds(), time.perf_counter()
            _, status = os.waitpid(os.posix_spawn(argv[0], argv, env), 0)
            clock[name].append((time.perf_counter() - start) * 1000)
            cpu[name].append((cpu_seconds() - used) * 1000)
            assert status == 0, name
    return [{name: statistics.median(each[3:]) for name, each in times.items()} for times in (clock, cpu)]


def against_python(times, name):
    return f"{times[name]:6.1f} ms {times[name] / times['python -c pass']:5.2f} x"


def megabytes(argv, env):
    """GNU time, because a child of this large process would start out with its peak."""
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *argv], env=env, capture_output=True, text=True, check=True
    )
    return int(done.stderr.split()[-1]) * 1024 / 1e6


def real_kernel_log():
    start = time.perf_counter()
    log = read_log(Source("/"), 2**62)
    if log:
        records = log.last - log.first + 1
        print(
            f"this machine's /dev/kmsg: {records} records, {(time.perf_counter() - start) * 1e6 / records:.1f} us each"
        )


def main(folder):
    bin = install(folder)

    def dell(name):
        (folder / name).mkdir()
        return Node(bin, folder / name, unpack("nodes/dell-hgx-h100.tar.gz", folder / name) / "dell-hgx-h100")

    new, old = dell("new"), dell("old").age()
    cpu = Node(bin, folder / "cpu", cpu_node(folder / "cpu-root"))
    commands = {
        "python -c pass": ([bin / "python", "-c", "pass"], {}),
        "prolog, CPU only": cpu.hook("prolog"),
    }
    for label, node in (("", new), (", large and old", old)):
        commands.update({f"{hook}{label}": node.hook(hook) for hook in ("prolog", "epilog")})
    for rails in (1, 8):
        node = Node(bin, folder / f"rails{rails}", gpu_node(folder / f"root{rails}", gpus=rails))
        commands[f"prolog, 2 ms a read, {rails} rails"] = (
            [bin / "python", "-I", "-c", SLOW_FIRMWARE],
            node.env,
        )
    adopt_orphans()
    times, used = milliseconds(commands)
    reads = [new.reads(hook) for hook in ("prolog", "epilog")]
    new.assert_clean()
    old.assert_clean()
    for name, command in commands.items():
        on_clock, on_cpu = against_python(times, name), against_python(used, name)
        print(f"{name:32} clock {on_clock}   CPU {on_cpu}   {megabytes(*command):5.1f} MB")
    for hook in ("prolog", "epilog"):
        print(f"{hook}, large and old against new: {times[f'{hook}, large and old'] / times[hook]:.2f}")
    print(
        f"8 slow rails against 1: {times['prolog, 2 ms a read, 8 rails'] / times['prolog, 2 ms a read, 1 rails']:.2f}"
    )
    for kind in READS:
        print(f"{kind:44} prolog {reads[0][kind]:4}, epilog {reads[1][kind]:4}")
    real_kernel_log()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
