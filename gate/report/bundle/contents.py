"""The files of a bundle."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout

from gate.capture.archive import pack
from gate.capture.tree import FILE, Entry, Tree
from gate.model.text import iso_time, printable
from gate.report import terminal
from gate.report.bundle import pages
from gate.report.bundle.gather import Evidence
from gate.report.page import Block

BUNDLE_VERSION = 1
_MEANINGS = {
    "results.txt": "expected and observed for each GPU and rail, with both ends' counters",
    "reproduce.txt": "the exact commands of the tests",
    "map.txt": "GPUs, NICs, PCIe paths and NUMA nodes, with serial numbers and slots",
    "differences.txt": "what differs from a good node",
    "bundle.json": "all of this as data",
    "captures/": "what the checks read on the node, and on good ones",
    "commands/": "the output of other tools",
}


def _text(blocks: Iterable[Block]) -> str:
    with redirect_stdout(io.StringIO()) as text:
        terminal.show(blocks)
    return text.getvalue()


def _file_name(text: str) -> str:
    """A node chooses some of these, and none may lead out of the bundle's folder."""
    return re.sub(r"[^\w.+-]+", "_", text, flags=re.ASCII).strip("._")[-100:] or "unnamed"


def _command_files(found: Evidence) -> Iterator[tuple[str, bytes]]:
    for number, (command, ran) in enumerate(found.commands, 1):
        name = f"commands/{number:02}-{_file_name(' '.join(command))}"
        text = f"$ {shlex.join(command)}\n{ran.output}{ran.errors}\n[exit status {ran.status}]\n"
        # Tabs and line ends stay; colours and other escapes become text.
        lines = ("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))
        yield f"{name}.txt", "\n".join(lines).encode()
        yield from ((f"{name}/{_file_name(path)}", data) for path, data in ran.files.items())


def _data(found: Evidence) -> str:
    parts = found.inventory.parts.values() if found.inventory else ()
    far_ends = {rail: end._asdict() for rail, end in found.far_ends.items()}
    document = {
        "schema": 1,
        "version": BUNDLE_VERSION,
        "node": found.node,
        "time": iso_time(found.time),
        "report": found.report,
        "check": found.status.get("check"),
        "paths": found.status.get("paths", []),
        "devices": [
            dict(name=part.name, device=part.address, port=part.port, state=part.state, **part.identity)
            for part in parts
        ],
        "tests": [{**test, "time": iso_time(test["time"])} for test in found.tests],
        "cables": [
            {"rail": rail, **cable._asdict(), "far_end": far_ends.get(rail)}
            for rail, cable in found.cables.items()
        ],
        "differences": {
            name: [each._asdict() for each in comparison.differences]
            for name, comparison in found.comparisons.items()
        },
        "not_included": found.gaps,
    }
    return json.dumps(document, indent=2) + "\n"


def contents(found: Evidence) -> Tree:
    texts = {
        "results.txt": _text(pages.results(found)),
        "reproduce.txt": "".join(f"{printable(line)}\n" for line in pages.reproducer(found)),
        "map.txt": _text(pages.machine_map(found)),
        "differences.txt": _text(pages.differences(found)),
        "bundle.json": _data(found),
    }
    files = {name: text.encode() for name, text in texts.items() if text}
    for name, tree in found.captures.items():
        files[f"captures/{name}.tar.gz"] = pack(tree, time=found.time)
    files.update(_command_files(found))
    included = {name: text for name, text in _MEANINGS.items() if any(f.startswith(name) for f in files)}
    files = {"summary.txt": _text(pages.summary(found, included)).encode(), **files}
    return {name: Entry(FILE, data) for name, data in files.items()}
