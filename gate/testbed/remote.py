"""The sweep's end of the conversation with an agent. It is the probes' Host."""

from __future__ import annotations

import itertools
import json
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, Optional

from gate.model.errors import GateError
from gate.probes.host import EXPIRED, Outcome
from gate.scheduler.jobs import Srun
from gate.scheduler.srun_errors import cause

PROTOCOL = 1
# By this argument an agent knows that the sweep understands an error for an answer. Older agents ignore it.
TAKES_ERRORS = "--errors"
# What an agent knows whose greeting promises no errors. It passes over any other request in silence.
_FIRST_REQUESTS = ("look", "counters", "speeds", "close")
# An agent that hears nothing for this long ends its job.
SILENCE_SECONDS = 60
_HEARTBEAT_SECONDS = 10
# The passive checks have deadlines of their own, which this outlasts.
_ANSWER_SECONDS = 300


# The task that keeps a job alive. It greets as an agent does, and lasts as long as its input.
KEEPER = (
    *("sh", "-c", 'printf "$0" "$SLURMD_NODENAME" "$SLURM_JOB_ID"; exec cat >/dev/null'),
    json.dumps({"gate": PROTOCOL, "id": 0, "result": {"node": "%s", "job": "%s"}}) + "\\n",
)

Explain = Callable[[str], Optional[GateError]]


class AgentLost(GateError):
    """Its job did not start, or ended early."""


class AgentError(GateError):
    """The agent could not start, did not know a request, or failed at it. That says nothing against the node."""

    def __init__(self, node: str, words: object) -> None:
        super().__init__(f"slurm-gate on {node}: {words}")
        self.node, self.words = node, str(words)


class Agent:
    """explain may know a better cause for a job that ends early. It gets the job's id."""

    name = address = job = ""  # known once it has arrived
    _gives_errors = False

    def __init__(self, srun: Srun, explain: Explain = lambda job: None) -> None:
        self.explain, self._hung_up = explain, False
        self._srun, self._ids, self._turn = srun, itertools.count(1), threading.Lock()
        self._hello: futures.Future[Any] = futures.Future()
        self._waiting = {0: self._hello}
        self._remarks: deque[str] = deque(maxlen=8)  # srun's, or the end of a traceback
        self._lost: GateError | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def lost(self) -> bool:
        return self._lost is not None

    @property
    def remarks(self) -> str:
        """Why its srun has ended."""
        return cause(list(self._remarks))

    def _write(self, line: str) -> None:
        stdin = self._srun.process.stdin
        with self._turn, suppress(OSError, ValueError):  # the listener tells of a lost agent
            if stdin:
                stdin.write(line.encode() + b"\n")

    def _hear(self, line: str) -> None:
        try:
            answer = json.loads(line)
            version, id = answer["gate"], answer["id"]
        except (ValueError, LookupError, TypeError):
            self._remarks.extend(filter(None, [line.strip()[:200]]))
            return
        if version != PROTOCOL:
            self._remarks.append("the node has another release of slurm-gate")
            self.hang_up()
        elif id in self._waiting and "result" not in answer:
            self._waiting.pop(id).set_exception(AgentError(self.name, answer.get("error")))
        elif id in self._waiting:
            self._waiting.pop(id).set_result(answer["result"])

    def _listen(self) -> None:
        stdout, pending, beat = self._srun.process.stdout, b"", time.monotonic()
        assert stdout
        poller = select.poll()
        poller.register(stdout, select.POLLIN)
        while True:
            if poller.poll(_HEARTBEAT_SECONDS * 1000):
                received = os.read(stdout.fileno(), 1 << 20)
                if not received:
                    break
                *lines, pending = (pending + received).split(b"\n")
                for line in lines:
                    self._hear(line.decode(errors="replace"))
            if time.monotonic() - beat >= _HEARTBEAT_SECONDS:
                beat = time.monotonic()
                self._write("")
        stdout.close()
        what = f"the job on {self.name} ended early" if self._hello.done() else "its job did not start"
        known = self.explain(self.job) if self.job and not self._hung_up else None
        with self._turn:
            self._lost = known or AgentLost(f"{what}: {self.remarks}")
            while self._waiting:
                self._waiting.popitem()[1].set_exception(self._lost)

    def _ask(self, op: str, *arguments: Any) -> tuple[int, futures.Future[Any]]:
        answer: futures.Future[Any] = futures.Future()
        with self._turn:
            if self._lost:
                raise self._lost
            id = next(self._ids)
            self._waiting[id] = answer
        self._write(json.dumps([id, op, arguments]))
        return id, answer

    def is_awaited(self, seconds: float) -> bool:
        """Whether, after so long, it has neither arrived nor been lost."""
        return not futures.wait([self._hello], seconds).done

    def arrive(self, seconds: float, addresses: Mapping[str, str]) -> None:
        try:
            hello = self._hello.result(seconds)
        except futures.TimeoutError:
            raise AgentLost(f"its job did not start within {seconds:.0f} s") from None
        self.name, self.job, self._gives_errors = hello["node"], hello["job"], "errors" in hello
        self.address = addresses.get(self.name) or self.name

    def call(self, op: str, *arguments: Any) -> Any:
        """Calls the method of that name of the agent's LocalNode."""
        if op not in _FIRST_REQUESTS and not self._gives_errors:
            raise AgentError(self.name, f"its release of slurm-gate is older, and knows no request {op!r}")
        try:
            return self._ask(op, *arguments)[1].result(_ANSWER_SECONDS)
        except futures.TimeoutError:
            raise AgentLost(f"{self.name} did not answer within {_ANSWER_SECONDS} s") from None

    def start(self, argv: Sequence[str], env: Mapping[str, str], seconds: float) -> _Process:
        return _Process(self, *self._ask("start", list(argv), dict(env)), time.monotonic() + seconds)

    def stop(self, id: int) -> None:
        self._write(json.dumps([-1, "stop", [id]]))

    def hang_up(self) -> None:
        """The agent then ends. A job that has not started is withdrawn."""
        self._hung_up = True
        with self._turn, suppress(OSError):
            if self._srun.process.stdin:
                self._srun.process.stdin.close()
        if not self._hello.done():
            self._srun.process.terminate()

    def end(self) -> None:
        self.hang_up()
        self._srun.end(patience=10)
        self._listener.join(10)


class _Process:
    def __init__(self, agent: Agent, id: int, answer: futures.Future[Any], due: float) -> None:
        self._agent, self._id, self._answer, self._due = agent, id, answer, due

    def done(self) -> bool:
        return self._answer.done()

    def stop(self) -> None:
        self._agent.stop(self._id)

    def wait(self) -> Outcome:
        try:
            return Outcome(*self._answer.result(max(self._due - time.monotonic(), 0)))
        except futures.TimeoutError:
            self.stop()
            return Outcome(EXPIRED, "")
