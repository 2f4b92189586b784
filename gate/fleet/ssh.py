"""Asks many nodes at once over ssh. Each has its own deadline and size limit, and fails alone."""

from __future__ import annotations

import shlex
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self
from ClusterShell.Worker.Ssh import SshClient, WorkerSsh

from gate import keep_old_names
from gate.config.cluster import Config
from gate.config.setup import VARIABLES, Setup, locate
from gate.fleet import wire
from gate.model.errors import GateError
from gate.model.text import printable
from gate.node.programs import SYSTEM_PATH

_CONNECT_SECONDS = 10
_ERROR_LENGTH = 500


class _Call(EventHandler):  # type: ignore[misc]
    """One node's answer. It waits in a file: reading it at once would use up the other nodes' time."""

    def __init__(self, spool: IO[bytes], seconds: float) -> None:
        self.spool, self.seconds = spool, seconds
        self.output, self.errors = bytearray(), b""
        self.failure: str | None = "ssh was killed"
        self.start = self.length = 0

    def receive(self, worker: Any, stream: str, data: bytes) -> None:
        if stream == worker.SNAME_STDERR:
            self.errors = (self.errors + data)[-_ERROR_LENGTH:]
        else:
            self.output += data
        if len(self.output) > wire.SIZE_LIMIT:
            self.failure = f"the answer is larger than {wire.SIZE_LIMIT >> 20} MiB"
            worker.abort()

    def ev_hup(self, worker: Any, node: str, status: int) -> None:
        if len(self.output) <= wire.SIZE_LIMIT:
            last_words = self.errors.decode(errors="replace").strip().splitlines()[-1:]
            self.failure = "".join(last_words) or f"exit status {status}" if status else None

    def ev_close(self, worker: Any, timed_out: bool) -> None:
        if timed_out:
            self.failure = f"no answer within {self.seconds:.0f} s"
        if not self.failure:
            self.start, self.length = self.spool.tell(), self.spool.write(self.output)
        self.output = bytearray()

    def answer(self) -> dict[str, Any] | str:
        if self.failure:
            return printable(self.failure)
        self.spool.seek(self.start)
        try:
            message = wire.unpack(self.spool.read(self.length))
        except GateError as error:
            return printable(str(error))
        return printable(str(message["error"])[:_ERROR_LENGTH]) if "error" in message else message


class _Client(SshClient):  # type: ignore[misc]
    def _handle_read(self, stream: str) -> None:
        """ClusterShell would gather lines, of any length."""
        self.worker.eh.receive(self.worker, stream, self._read(stream))


class _Worker(WorkerSsh):  # type: ignore[misc]
    SHELL_CLASS = _Client


def handed_on(setup: Setup) -> dict[str, str]:
    """This host's GATE_* settings for a node, where %n is still to be filled in."""
    usual, settings = locate(node=setup.node), {}
    given = dict(usual.given + setup.given)
    for field, variable in VARIABLES.items():
        path, pattern = getattr(setup, field), given.get(variable, "")
        if "%n" in pattern and pattern.replace("%n", setup.node) == path:
            settings[variable] = pattern
        elif path != getattr(usual, field) or variable in dict(usual.given):
            settings[variable] = path
    return settings


def _command(config: Config, setup: Setup) -> list[str]:
    """Plain words, which every login shell reads alike."""
    folders = config.fleet.get("gate_bin") or f"{sysconfig.get_path('scripts')}:/opt/slurm-gate/bin"
    settings = {"PATH": f"{folders}:{SYSTEM_PATH}", **handed_on(setup)}
    return ["env", *(f"{name}={value}" for name, value in settings.items()), "gate", "answer"]


def require_ssh(config: Config) -> None:
    if not config.fleet["fetch"]:
        raise GateError("no node can be asked, since fetching is switched off")


def ask(
    config: Config, setup: Setup, questions: Mapping[str, dict[str, Any]], seconds: float | None = None
) -> Iterator[tuple[str, dict[str, Any] | str]]:
    """Each node with its answer, or with the reason why there is none."""
    fleet, task, command = config.fleet, task_self(), _command(config, setup)
    seconds = seconds or fleet["deadline"]
    task.set_info("fanout", fleet["fanout"])
    task.set_info("connect_timeout", min(_CONNECT_SECONDS, seconds))
    task.set_info("ssh_user", fleet.get("ssh_user"))
    task.set_info("ssh_options", shlex.join([*fleet["ssh_options"], "-T"]))
    # One question for all may hold a large config.
    packed = {key: wire.pack(each) for key, each in {id(each): each for each in questions.values()}.items()}
    with tempfile.TemporaryFile() as spool:
        calls = {node: _Call(spool, seconds) for node in questions}
        for node, call in calls.items():
            words = shlex.join([*command, f"--node={node}"])
            worker = _Worker(node, call, seconds, command=words, stderr=True)
            worker.write(packed[id(questions[node])])
            worker.set_write_eof()
            task.schedule(worker)
        try:
            if calls:
                task.resume()
        except OSError as error:
            task.abort()
            yield from ((node, f"cannot run ssh: {error.strerror}") for node in calls)
            return
        yield from ((node, call.answer()) for node, call in calls.items())


def ask_one(
    config: Config, setup: Setup, node: str, question: dict[str, Any], seconds: float | None = None
) -> dict[str, Any]:
    require_ssh(config)
    ((_, answer),) = ask(config, setup, {node: question}, seconds)
    if isinstance(answer, str):
        raise GateError(f"{node}: {answer}")
    return answer


keep_old_names(__name__)
