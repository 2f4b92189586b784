"""A tree under test, and the `gate` command pointed at it."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from gate.cli.main import main

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Run(NamedTuple):
    code: int
    out: str
    err: str


def gate(*argv):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            code = main([str(word) for word in argv])
        except SystemExit as stop:
            code = stop.code
    return Run(code, out.getvalue(), err.getvalue())


class Checked:
    """What `gate check --json` said."""

    def __init__(self, run):
        assert run.code in (0, 1), run.err
        self.document = json.loads(run.out)
        self.verdict, self.findings, self.unknown = (
            self.document[key] for key in ("verdict", "findings", "unknown")
        )
        assert run.code == (self.verdict == "fail")

    def at(self, *severities):
        return {
            (each["check"], each["device"], each["hop"])
            for each in self.findings
            if each["severity"] in severities
        }

    @property
    def faults(self):
        return self.at("fail", "drain")

    @property
    def warnings(self):
        return self.at("warn")

    def __repr__(self):
        return repr(self.document)


class Subject:
    """Has an empty config until `learn` is called."""

    def __init__(self, root, folder):
        self.root = Path(root)
        self.config = Path(folder, "gate.toml")
        self.config.parent.mkdir(exist_ok=True)
        self.config.write_text("")
        self.flags = [
            "--root",
            self.root,
            "--config",
            self.config,
            "--state-dir",
            Path(folder, "state"),
            "--node",
            "n1",
        ]

    def __fspath__(self):
        return str(self.root)

    def run(self, *argv):
        return gate(*argv, *self.flags)

    def command(self, *argv):
        return [Path(sys.executable).with_name("gate"), *argv, *self.flags]

    def learn(self):
        self.init = self.run("init")
        assert self.init.code == 0, self.init.err
        self.config.write_text(self.init.out)
        return self

    def edit(self, old, new):
        text = self.config.read_text()
        assert old in text, text
        self.config.write_text(text.replace(old, new, 1))
        return self

    def prepend(self, settings):
        self.config.write_text(f"{settings}\n{self.config.read_text()}")
        return self

    @property
    def settings(self):
        return tomllib.loads(self.config.read_text())

    @property
    def profile(self):
        (profile,) = self.settings["profiles"].values()
        return profile

    @property
    def roles(self):
        """As `Machine.roles` has them."""
        ports = self.profile.get("ports", [])
        return {
            (port.get("netdev") or port.get("address") or port["name"], port["port"]): port["role"]
            for port in ports
        }

    def check(self):
        return Checked(self.run("check", "--json"))

    def paths(self, *argv):
        run = self.run("topo", "--json", *argv)
        assert run.code == 0, run.err
        return {frozenset((pair["a"], pair["b"])): pair["path"] for pair in json.loads(run.out)["pairs"]}
