"""A private cluster of real munged, slurmctld and slurmd daemons. It needs root, and nothing in /etc.

with Cluster(nodes=2) as cluster:
    job = cluster.submit("hostname", "--nodes=2")
    cluster.wait_job(job)
"""

from __future__ import annotations

import json
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.lab.slurm_conf import write_conf

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
COMMANDS = ("scontrol", "sinfo", "squeue", "sbatch", "srun", "salloc", "scancel", "sacct")
USER = "nobody"
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "NODE_FAIL", "TIMEOUT")


class Node(NamedTuple):
    state: str  # base and flags, as in "idle+drain"
    reason: str

    @property
    def drained(self):
        return "drain" in self.state.split("+")


def wait_for(condition, what, timeout=90):
    """Returns the first true value of `condition()`."""
    deadline, pause = time.monotonic() + timeout, 0.1
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)  # asking Slurm costs a process each time
    return value


def program(name):
    path = shutil.which(name, path=SYSTEM_PATH)
    if path is None:
        raise RuntimeError(f"{name} is not installed; run `make setup`")
    return path


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Cluster:
    """Nodes n1, n2, ... each have a slurmd; `declared` more, d1, d2, ..., are only named in slurm.conf.

    `conf` holds further slurm.conf lines. Jobs run in `work`, where anyone may write.
    """

    # With this, no slurmd has a slurm.conf: each fetches it from the controller, into a /run of its own.
    configless = False

    def __init__(self, nodes=4, declared=0, conf=(), gres=None):
        self.gres = gres  # of the declared nodes
        self.nodes = [f"n{i}" for i in range(1, nodes + 1)]
        self.declared = declared
        self.conf = list(conf)

    def __enter__(self):
        if os.geteuid() != 0:
            raise RuntimeError("Slurm's daemons need root; run `make test`, which uses sudo")
        with ExitStack() as self._cleanup:
            # Not pytest's folder: other users cannot enter that, and its name is too long for a socket.
            self.folder = Path(tempfile.mkdtemp(prefix="slurm-lab-"))
            self.env = {"PATH": SYSTEM_PATH, "SLURM_CONF": f"{self.folder}/slurm.conf", "LC_ALL": "C.UTF-8"}
            self._start_keeper()
            self._cleanup.push(self._show_logs_on_error)
            self.prepare()
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *error):
        self._cleanup.__exit__(*error)

    def prepare(self):
        """Writes the cluster's files; no daemon runs yet."""
        self.work = self.folder / "work"
        for name, mode in {".": 0o755, "spool": 0o755, "log": 0o755, "work": 0o1777}.items():
            (self.folder / name).mkdir(exist_ok=True)
            (self.folder / name).chmod(mode)
        (self.folder / "munge.key").touch(0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        self.spy_bin = self.folder / "spy"
        self._calls = self.folder / "log" / "calls"
        self._calls.touch()
        self._trap = write_script(self.spy_bin / "trap", "")
        for name in COMMANDS:
            note = f'printf "%s\\n" "${{SLURMD_NODENAME:--}} {name} $*" >>{self._calls}'
            write_script(self.spy_bin / name, f'{note}\n. {self._trap}\nexec {program(name)} "$@"')

    def _free_port(self):
        # Bound but not listening: Slurm can take the port, and the kernel gives it to nobody else.
        holder = self._cleanup.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        return holder.getsockname()[1]

    def _start_keeper(self):
        keeper = [sys.executable, "-I", Path(__file__).with_name("slurm_keeper.py"), self.folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._keeper = self._cleanup.enter_context(
            subprocess.Popen(keeper, env=self.env, cwd=self.folder, start_new_session=True, **pipes)
        )

    def _start(self):
        self.release = release = int(self.run("slurmd", "-V").stdout.split()[1][:2])
        self.conf += ["SlurmctldParameters=enable_configless"] * self.configless
        write_conf(self.folder, release, self.nodes, self.declared, self.conf, self._free_port, self.gres)
        conf = self.folder / "slurm.conf"
        conf.write_text(self.edit_conf(conf.read_text()))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._spawn("munged", "--foreground", "--force", f"--socket={self.folder}/munge.socket", *files)
        wait_for((self.folder / "munge.pid").exists, "munged")
        self.start_controller()
        self.slurmd = {node: self._start_slurmd(node) for node in self.nodes}
        self.wait_registered()

    def edit_conf(self, text):
        """The text of slurm.conf, for a subclass to change before any daemon has read it."""
        return text

    def stop_slurmd(self, node):
        self.slurmd[node].terminate()
        wait_for(lambda: not self.slurmd[node].is_running(), f"the slurmd of {node} to end")

    def start_slurmd(self, node):
        self.slurmd[node] = self._start_slurmd(node)

    def _start_slurmd(self, node):
        if not self.configless:
            return self._spawn("slurmd", "-D", "-N", node)
        conf = (self.folder / "slurm.conf").read_text()
        address, port = re.search(r"SlurmctldHost=.*\((.*)\)\nSlurmctldPort=(\d+)", conf).groups()
        # Until it has its configuration, slurmd looks for munge at the usual place.
        script = f"""mount -t tmpfs tmpfs /run
            mkdir /run/munge
            ln -s {self.folder}/munge.socket /run/munge/munge.socket.2
            exec env -u SLURM_CONF slurmd -D -N {node} --conf-server {address}:{port}"""
        return self._spawn("unshare", "--mount", "sh", "-ec", script)

    def _spawn(self, name, *arguments):
        request = [[program(name), *arguments], str(self.folder / "log" / f"{name}.out")]
        print(json.dumps(request), file=self._keeper.stdin, flush=True)
        return psutil.Process(int(self._keeper.stdout.readline()))

    def _show_logs_on_error(self, kind, *_):
        if kind and issubclass(kind, Exception):
            print(self.logs(), file=sys.stderr)

    def processes(self):
        return psutil.Process(self._keeper.pid).children(recursive=True)

    def logs(self, lines=40):
        paths = sorted(self.folder.glob("log/*"))
        tails = {path.name: path.read_text(errors="replace").splitlines()[-lines:] for path in paths}
        return "\n".join(f"{name}: {line}" for name, tail in tails.items() for line in tail)

    def start_controller(self):
        self._controller = self._spawn("slurmctld", "-D")
        wait_for(lambda: " is UP" in self.run("scontrol", "ping", check=False).stdout, "slurmctld")

    def stop_controller(self):
        self._controller.terminate()
        wait_for(lambda: not self._controller.is_running(), "slurmctld to end")

    def kill_controller(self):
        """It loses what it has not saved, which is up to five seconds' work."""
        self._controller.kill()
        wait_for(lambda: not self._controller.is_running(), "slurmctld to end")

    def restart_controller(self):
        self.stop_controller()
        self.start_controller()

    @contextmanager
    def stalled(self):
        """The controller accepts connections and answers none, until the block ends."""
        self._controller.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: self._controller.status() == psutil.STATUS_STOPPED, "slurmctld to stall")
            yield
        finally:
            self._controller.send_signal(signal.SIGCONT)

    @contextmanager
    def stalling_at(self, text):
        """As `stalled`, from the first command run from `spy_bin` whose arguments contain `text`."""
        write_script(self._trap, f'case "$*" in *{text}*) kill -STOP {self._controller.pid};; esac')
        try:
            yield
            if self._controller.status() != psutil.STATUS_STOPPED:
                raise RuntimeError(f"no command contained {text}: {self.calls()}")
        finally:
            write_script(self._trap, "")
            self._controller.send_signal(signal.SIGCONT)

    def wait_registered(self):
        def registered():
            states = self.states()
            return not any("unknown" in states[n].state or "respond" in states[n].state for n in self.nodes)

        wait_for(registered, "the nodes to register")

    def run(self, *argv, user=None, env=None, cwd=None, check=True, stdin=""):
        """Runs a command against this cluster, as root or as `user`."""
        identity = {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []} if user else {}
        done = subprocess.run(
            [str(word) for word in argv],
            env={**self.env, **(env or {})},
            cwd=cwd or self.work,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=150,
            **identity,
        )
        if check and done.returncode:
            raise RuntimeError(f"{argv} exited {done.returncode}: {done.stdout}{done.stderr}")
        return done

    def submit(self, script, *options, **how):
        """Submits shell commands as a batch job and returns its id. `how` is as for `run`."""
        output = [f"--output={self.work}/%j.out", "--open-mode=append"]
        done = self.run("sbatch", "--parsable", *output, *options, stdin=f"#!/bin/sh\n{script}\n", **how)
        return done.stdout.strip()

    def output(self, job):
        """What all the runs of a job have printed."""
        path = self.work / f"{job}.out"
        return path.read_text() if path.exists() else ""

    def job(self, job, field="State"):
        """One field of `squeue --Format`."""
        field = field.replace("AdminComment", "admin_comment")  # scontrol's name, and squeue's
        done = self.run("squeue", "-h", "-tall", f"-j{job}", f"-O{field}:")
        if "Invalid job format" in done.stderr:  # squeue still exits 0
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    def wait_job(self, job, states=ENDED):
        """Returns the job's state once it is one of `states`. An ended job's epilogs have run."""
        return wait_for(lambda: (state := self.job(job)) in states and state, f"job {job} to be {states}")

    def states(self):
        listing = self.run("sinfo", "-haN", "-Onodelist:|,statecomplete:|,reason:").stdout
        rows = (line.split("|", 2) for line in listing.splitlines())
        return {name: Node(state.lower(), reason.strip()) for name, state, reason in rows}

    def node(self, name):
        return self.states()[name]

    def drained(self):
        """The reason of each drained node."""
        return {name: node.reason for name, node in self.states().items() if node.drained}

    def drain(self, nodes, reason):
        self.run("scontrol", "update", f"nodename={nodes}", "state=drain", f"reason={reason}")

    def resume(self, nodes):
        # "resume" would leave the nodes not responding until the controller's next ping.
        self.run("scontrol", "update", f"nodename={nodes}", "state=undrain")

    def reservations(self):
        """Names, in the controller's order."""
        lines = self.run("scontrol", "--oneliner", "show", "reservation").stdout.splitlines()
        return [line.split()[0].partition("=")[2] for line in lines if line.startswith("ReservationName=")]

    def calls(self):
        """Each command that ran from `spy_bin`, as "NODE COMMAND ARGUMENTS"; NODE is "-" outside a hook."""
        return self._calls.read_text().splitlines()

    def reset(self):
        """Leaves no job, reservation, drain or noted call."""
        if jobs := self.run("squeue", "-h", "-o%i").stdout.split():
            self.run("scancel", "--signal=KILL", "--quiet", *jobs, check=False)
            wait_for(lambda: not self.run("squeue", "-h").stdout, "the queue to empty")
        for name in self.reservations():
            self.run("scontrol", "delete", f"reservationname={name}")
        if drained := self.drained():
            self.resume(",".join(drained))
        self._calls.write_text("")
