"""A host that saves the sweep's tests most of their processes, which cost more than the sweep itself.

Both ends of a perftest stand-in run as calls, unless a node has a fault or an overhead, or a test has wrapped the
tool. The search for tools runs once for each way of installing them.
"""

import json
import os
import sys
import threading
from pathlib import Path

from gate.probes.host import Outcome
from tests.lab.standins import BIN, PATHS, VARIABLE, LocalHost

sys.path.append(str(BIN))
import standin_node
import standin_perftest

_PERFTEST = {os.path.realpath(PATHS[tool]): tool for tool in ("ib_write_bw", "ib_write_lat")}
_servers = {}  # by folder, node and port
_searches = {}


class Call:
    """In place of a process."""

    def __init__(self, figures=None):
        self.figures, self._ended = figures, threading.Event()

    def end(self, status, output):
        if not self.done():
            self._outcome = Outcome(status, output)
            self._ended.set()
        return self

    def done(self):
        return self._ended.is_set()

    def stop(self):
        self.end(137, "")

    def wait(self):
        self._ended.wait()
        return self._outcome


class SearchingOnce(LocalHost):
    @property
    def _folder(self):
        return self.env[VARIABLE]

    def _behaviour(self, tool, device=None):
        return standin_node.behaviour(tool, device, self.name, self._folder)

    def start(self, argv, env, seconds):
        if "find-tools" in argv:
            return self._search(argv, env, seconds)
        return super().start(argv, env, seconds)

    def _search(self, argv, env, seconds):
        installed = sorted(
            (path.name, os.readlink(path) if path.is_symlink() else str(path)) for path in self._programs()
        )
        way = json.dumps([argv, installed, [self._behaviour(tool)["cuda"] for tool in PATHS]])
        if way not in _searches:
            _searches[way] = self._folder, super().start(argv, env, seconds).wait()
        else:
            self.started.append(Call().end(0, ""))
        folder, (status, output) = _searches[way]
        return Call().end(status, output.replace(folder, self._folder))

    def _programs(self):
        return [path for path in Path(self._folder).iterdir() if os.access(path, os.X_OK)]


class InProcessHost(SearchingOnce):
    def start(self, argv, env, seconds):
        for index, word in enumerate(argv):
            if (tool := word[:1] == "/" and _PERFTEST.get(os.path.realpath(word))) and self._all_behave():
                return self._perftest(tool, argv[index + 1 :])
        return super().start(argv, env, seconds)

    def _all_behave(self):
        texts = "".join(path.read_text() for path in Path(self._folder).glob("*.json"))
        return '"fault"' not in texts and '"overhead"' not in texts

    def _perftest(self, tool, words):
        if words == ["--version"]:
            return Call().end(0, f"{standin_perftest.VERSION}\n")
        args = standin_perftest.arguments(tool, self._behaviour(tool)["cuda"], words)
        call = Call(standin_perftest.for_this_run(self._behaviour(tool, args.d), args))
        key = self._folder, args.server or self.name, args.p
        server = _servers.get(key)
        listening = server and not server.done()
        if not args.server:
            if listening:
                return call.end(1, f"Couldn't listen to port {args.p}\n{standin_perftest.NO_SOCKET}\n")
            _servers[key] = call
            return call
        if not listening:
            return call.end(1, f"Couldn't connect to {args.server}:{args.p}\n{standin_perftest.NO_SOCKET}\n")
        if standin_perftest.unrouted((call.figures, server.figures)):
            server.end(1, standin_perftest.PEER_LEFT)
            return call.end(1, standin_perftest.RETRIES_EXCEEDED)
        output = "\n".join([*standin_perftest.report(tool, args, (call.figures, server.figures)), ""])
        server.end(0, output)
        return call.end(0, output)
