"""One running QEMU guest. It is also a Host for the sweep's probes."""

import itertools
import json
import socket
import subprocess
import threading
from concurrent import futures

from gate.probes.host import Outcome

# Only ever reached when something is broken; emulation on a busy machine is slow.
PATIENCE = 180


class GuestProcess:
    def __init__(self, outcome, stop, seconds):
        self._outcome, self.stop, self._seconds = outcome, stop, seconds

    def done(self):
        return self._outcome.done()

    def wait(self):
        try:
            return self._outcome.result(self._seconds)
        except futures.TimeoutError:
            self.stop()
            return Outcome(124, "")


class Guest:
    def __init__(self, name, address, argv, cables, console):
        """cables are the sockets that argv names by their descriptors."""
        self.name, self.address, self._console = name, address, console
        (self._agent, agent), (self._monitor, monitor) = socket.socketpair(), socket.socketpair()
        argv = [
            *argv,
            *("-chardev", f"socket,id=agent,fd={agent.fileno()}"),
            *("-device", "virtio-serial-pci,bus=pcie.0", "-device", "virtserialport,chardev=agent"),
            *("-chardev", f"socket,id=monitor,fd={monitor.fileno()}", "-mon", "monitor,mode=control"),
            *("-serial", "stdio"),
        ]
        with agent, monitor, console.open("w") as log:
            descriptors = [end.fileno() for end in (agent, monitor, *cables)]
            self._qemu = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=descriptors
            )
        self._monitor.settimeout(PATIENCE)
        self._replies = self._monitor.makefile()
        self._ids, self._sending = itertools.count(1), threading.Lock()
        self._outcomes = {0: futures.Future()}
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        try:
            with self._agent.makefile() as lines:
                for answer in map(json.loads, lines):
                    self._outcomes[answer["id"]].set_result(Outcome(answer["status"], answer["output"]))
        except ConnectionError:
            pass
        for outcome in list(self._outcomes.values()):
            if not outcome.done():
                outcome.set_exception(RuntimeError(f"{self.name} has died:\n{self._console.read_text()}"))

    def _send(self, **request):
        with self._sending:
            self._agent.sendall(json.dumps(request).encode() + b"\n")

    def _ask_qemu(self, command, **arguments):
        self._monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        reply = next(r for r in map(json.loads, self._replies) if "return" in r or "error" in r)
        assert "return" in reply, reply
        return reply["return"]

    def wait_until_up(self):
        booted, _ = futures.wait([self._outcomes[0]], PATIENCE)
        assert booted, f"{self.name} did not boot:\n{self._console.read_text()}"
        self._outcomes[0].result()
        self._ask_qemu("qmp_capabilities")

    def start(self, argv, env, seconds):
        id, outcome = next(self._ids), futures.Future()
        self._outcomes[id] = outcome
        self._send(id=id, argv=list(argv), env=dict(env))
        return GuestProcess(outcome, lambda: self._send(id=id), seconds)

    def run(self, *argv, **env):
        return self.start(argv, env, PATIENCE).wait()

    def sh(self, script):
        """The output of a script that must succeed."""
        status, output = self.run("sh", "-ec", script)
        assert status == 0, f"{self.name}: {script}\nended with {status}: {output}"
        return output.strip()

    def wait_for(self, condition):
        self.sh(f"until {condition}; do sleep 0.1; done")

    def monitor(self, line):
        """Gives a command to QEMU's human monitor."""
        return self._ask_qemu("human-monitor-command", **{"command-line": line})

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._listener.join()
        for stream in (self._replies, self._monitor, self._agent):
            stream.close()
