"""The sweep's step on a node: python -m gate.sweep.agent. It answers requests, one line of JSON each.

One Slurm step serves a whole test, which spares the controller some hundred steps for each pair.
It ends with its input, so a sweep that is killed frees the node at once. It has one thread, since readers fork.
"""

from __future__ import annotations

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL, Popen
from typing import Any

from gate.config.setup import locate
from gate.model.errors import GateError
from gate.probes.host import NOT_FOUND
from gate.probes.records import MAX_TOOL_OUTPUT
from gate.scheduler import jobs
from gate.scheduler.slurm import connect
from gate.testbed.local_node import LocalNode
from gate.testbed.remote import PROTOCOL, SILENCE_SECONDS, TAKES_ERRORS

_POLL_SECONDS = 0.02


def _answer(id: int, **content: Any) -> None:
    print("\n" + json.dumps({"gate": PROTOCOL, "id": id, **content}), flush=True)


class _Tool:
    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.output = os.memfd_create("output")
        env, out = {**os.environ, **env}, self.output
        self.process = Popen(argv, stdin=DEVNULL, stdout=out, stderr=out, env=env, start_new_session=True)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def outcome(self) -> tuple[int, str]:
        self.kill()  # what it left in the background
        output = os.pread(self.output, MAX_TOOL_OUTPUT, 0).decode(errors="replace")
        os.close(self.output)
        return self.process.returncode, output


class _Server:
    def __init__(self, node: LocalNode, takes_errors: bool) -> None:
        self.node, self.takes_errors = node, takes_errors
        self.tools: dict[int, _Tool] = {}

    def handle(self, id: int, op: str, arguments: list[Any]) -> None:
        if op == "start":
            try:
                self.tools[id] = _Tool(*arguments)
            except OSError as error:
                _answer(id, result=(NOT_FOUND, str(error)))
        elif op == "stop":
            if arguments[0] in self.tools:
                self.tools[arguments[0]].kill()
        elif op in ("look", "counters", "speeds", "close", "parts", "throttling"):
            _answer(id, result=getattr(self.node, op)(*arguments))
        else:
            _answer(id, error=f"it knows no request {op!r}; its release of slurm-gate may be older")

    def hear(self, line: bytes) -> None:
        id, op = -1, "a request"
        try:
            id, op, arguments = json.loads(line)
            self.handle(id, op, arguments)
        except Exception as error:
            # A sweep of the first release would wait in vain, but it reports an agent's last words.
            if not self.takes_errors:
                raise
            _answer(id, error=f"{op} failed: {error if isinstance(error, GateError) else repr(error)}")

    def serve(self) -> bool:
        """Returns whether the input ended, and did not just fall silent."""
        pending, heard = b"", time.monotonic()
        while True:
            if select.select([0], [], [], _POLL_SECONDS if self.tools else 1)[0]:
                received = os.read(0, 1 << 16)
                if not received:
                    return True
                *lines, pending = (pending + received).split(b"\n")
                for line in filter(None, lines):
                    self.hear(line)
                heard = time.monotonic()
            elif time.monotonic() - heard > SILENCE_SECONDS:
                return False
            for id in [id for id, tool in self.tools.items() if tool.process.poll() is not None]:
                _answer(id, result=self.tools.pop(id).outcome())


def main() -> int:
    setup, job = locate(), jobs.own_job()
    try:
        server = _Server(LocalNode(setup), TAKES_ERRORS in sys.argv[1:])
    except GateError as error:
        print(error)
        return 2
    _answer(0, result={"node": setup.node, "job": job, "errors": True})
    try:
        ended = server.serve()
    finally:
        for tool in server.tools.values():
            tool.kill()
    if job and not ended:
        # srun has gone with the sweep, so nobody else would end the job before its time limit.
        jobs.cancel(connect(server.node.settings).commands, [job])
    return 0


if __name__ == "__main__":
    sys.exit(main())
