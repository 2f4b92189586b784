"""A program for on_event that keeps what it is given, and fails or hangs when a test says so."""

import json

from tests.lab.slurm import write_script


class Listener:
    def __init__(self, folder):
        self.program, self.heard, self._before = (folder / name for name in ("on-event", "heard", "before"))
        self.heard.write_text("")
        self.first("")
        write_script(self.program, f". {self._before}\ncat >> {self.heard}")
        self.command, self._taken = [str(self.program)], 0

    def first(self, script):
        """Shell lines that it runs before it takes an event."""
        self._before.write_text(script)

    def all(self):
        return list(map(json.loads, self.heard.read_text().splitlines()))

    def new(self):
        """The kind and the nodes of each event since the last call."""
        events = self.all()[self._taken :]
        self._taken += len(events)
        return [" ".join([event["event"], *event["nodes"]]) for event in events]
