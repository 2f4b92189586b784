"""Asks many nodes at once over ssh. Each has its own deadline and size limit, and fails alone."""

from __future__ import annotations

import os
import re
import selectors
import shlex
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import IO

from gate.config.cluster import Config
from gate.config.setup import VARIABLES, Setup, locate
from gate.fleet import wire
from gate.model.errors import GateError
from gate.model.text import printable
from gate.node.programs import SYSTEM_PATH

SWITCHED_OFF = "no node can be asked, since fetching is switched off"
_CONNECT_SECONDS = 10
_ERROR_LENGTH = 500
_POLL_SECONDS = 0.1
# A start takes seven descriptors and a running ssh two, so the widest fan-out stays under the usual limit.
_STARTING = threading.Lock()


def _read(ssh: subprocess.Popen[bytes], ends: float, stop: threading.Event) -> tuple[bytearray, bytes]:
    """All of its output and the end of its errors, until both pipes close or the time is up."""
    output, errors = bytearray(), b""
    with selectors.PollSelector() as pipes:
        for pipe in filter(None, (ssh.stdout, ssh.stderr)):
            pipes.register(pipe, selectors.EVENT_READ)
        while pipes.get_map():
            if stop.is_set() or time.monotonic() > ends:
                raise TimeoutError
            for key, _ in pipes.select(_POLL_SECONDS):
                if not (data := os.read(key.fd, 1 << 16)):
                    pipes.unregister(key.fd)
                elif key.fileobj is ssh.stderr:
                    errors = (errors + data)[-_ERROR_LENGTH:]
                else:
                    output += data
            if len(output) > wire.SIZE_LIMIT:
                raise GateError(f"the answer is larger than {wire.SIZE_LIMIT >> 20} MiB")
    return output, errors


def _run(argv: list[str], question: bytes, seconds: float, stop: threading.Event) -> bytearray:
    """The output of one ssh. Raises GateError with the cause of a failure."""
    with _STARTING, open(os.memfd_create("question"), "wb") as stdin:
        os.pwrite(stdin.fileno(), question, 0)
        ssh = subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    ends = time.monotonic() + seconds
    with ssh:
        try:
            output, errors = _read(ssh, ends, stop)
            status = ssh.wait(max(ends - time.monotonic(), _POLL_SECONDS))
        except (TimeoutError, subprocess.TimeoutExpired):
            raise GateError(f"no answer within {seconds:.0f} s") from None
        finally:
            ssh.kill()
    if status:
        last_words = "".join(errors.decode(errors="replace").strip().splitlines()[-1:])
        raise GateError(last_words or f"exit status {status if status > 0 else 128 - status}")
    return output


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


def _ssh(config: Config, seconds: float) -> list[str]:
    """The site's options come first, since ssh takes the first value of each."""
    user = ["-l", config.fleet["ssh_user"]] if "ssh_user" in config.fleet else []
    ours = ["-T", "-oForwardAgent=no", "-oForwardX11=no", "-oBatchMode=yes", *user]
    patience = f"-oConnectTimeout={int(min(_CONNECT_SECONDS, seconds))}"
    return ["ssh", *map(os.path.expanduser, config.fleet["ssh_options"]), *ours, patience]


def without_name(text: str, node: str) -> str:
    """The text with NODE for the node's name, so that like answers can be folded."""
    return re.sub(rf"\b{re.escape(node)}\b", "NODE", text)


def require_ssh(config: Config) -> None:
    if not config.fleet["fetch"]:
        raise GateError(SWITCHED_OFF)


def _answer(spool: IO[bytes], call: Future[tuple[int, int]]) -> wire.Message | str:
    try:
        start, length = call.result()
        spool.seek(start)
        message = wire.unpack(spool.read(length))
    except GateError as error:
        return printable(str(error))
    except OSError as error:
        return f"cannot run ssh: {error.strerror}"
    return printable(str(message["error"])[:_ERROR_LENGTH]) if "error" in message else message


def ask(
    config: Config,
    setup: Setup,
    questions: Mapping[str, wire.Message],
    seconds: float | None = None,
    in_all: float | None = None,
) -> Iterator[tuple[str, wire.Message | str]]:
    """Each node with its answer, or with the reason why there is none.

    After in_all seconds it gives up, and leaves out the nodes whose turn has not come.
    """
    seconds = seconds or config.fleet["deadline"]
    ssh, command = _ssh(config, seconds), _command(config, setup)
    stop, turn = threading.Event(), threading.Lock()
    # One question for all may hold a large config.
    packed = {key: wire.pack(each) for key, each in {id(each): each for each in questions.values()}.items()}

    def call(node: str) -> tuple[int, int]:
        """The answer's place in the spool. Parsing it at once would use up the other nodes' time."""
        argv = [*ssh, node, shlex.join([*command, f"--node={node}"])]
        output = _run(argv, packed[id(questions[node])], seconds, stop)
        with turn:
            return spool.tell(), spool.write(output)

    with tempfile.TemporaryFile() as spool:
        with ThreadPoolExecutor(config.fleet["fanout"]) as pool:
            try:
                calls = {node: pool.submit(call, node) for node in questions}
                wait(calls.values(), in_all)
            finally:  # on Ctrl-C too
                pool.shutdown(wait=False, cancel_futures=True)
                stop.set()
        yield from ((node, _answer(spool, done)) for node, done in calls.items() if not done.cancelled())


def ask_one(
    config: Config, setup: Setup, node: str, question: wire.Message, seconds: float | None = None
) -> wire.Message:
    require_ssh(config)
    ((_, answer),) = ask(config, setup, {node: question}, seconds)
    if isinstance(answer, str):
        raise GateError(f"{node}: {answer}")
    return answer
