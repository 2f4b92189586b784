"""Plain mistakes in a site's shell script on the way to the gate. Where a script is not plain, this is silent."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress

from gate.admin.doctor.entries import Wiring, programs_in, read_code
from gate.admin.doctor.host import PROBLEM, WARN, Advice
from gate.node.programs import SYSTEM_PATH, run

_SHELL_SECONDS = 5
_SHEBANG = re.compile(r"#!\s*\S*/(?:env\s+)?(sh|dash|bash)\b(.*)")
_COMMENT = re.compile(r"\s+#.*")
# exec with nothing but redirections goes on to the next line.
_ENDS_SCRIPT = re.compile(r"""exit(\s+[\w$?{}"]+)?\s*;?|exec\s+["$/a-zA-Z][^|&]*(\d?>&\d\s*)?""")
# A program with its variables, arguments and redirections, and what follows it on the line.
_CALL = re.compile(r"(?:\w+=\S*\s+)*(?P<program>[^\s|;&<>]+)(?:[<>]&|&>|[^|;&])*(?P<rest>.*)")
_IGNORES_STATUS = re.compile(r"&|(\|\|\s*(true|:|exit\s+0)|;\s*exit\s+0)\s*;?")
_STOPS_AT_FAILURE = re.compile(r"\bset\b[^\n;]*\s-[a-zA-Z]*e|\berrexit\b|\btrap\b")


class _Script:
    """A shell script. Lines count from 0."""

    def __init__(self, path: str) -> None:
        self.path, self.code = path, read_code(path)
        self.lines = [_COMMENT.sub("", line).strip() for line in self.code.split("\n")]
        self.shell, self.options = None, ""
        with suppress(OSError), open(path, errors="replace") as file:
            if found := _SHEBANG.match(file.readline(200)):
                self.shell, self.options = shutil.which(found[1], path=SYSTEM_PATH), found[2]

    def _parses(self, code: str) -> bool:
        """With -n, a shell runs nothing."""
        return run([str(self.shell), "-n"], _SHELL_SECONDS, {}, code).status == 0

    def is_unconditional(self, line: int) -> bool:
        """Whether all that is above the line is whole, so that it is in no block, quote or list."""
        above = "".join(f"{each}\n" for each in self.code.split("\n")[:line])
        # A stray bracket is an error everywhere but in a here-document.
        return not above.endswith("\\\n") and self._parses(above) and not self._parses(f"{above})\n")

    def end_above(self, line: int) -> int | None:
        """An earlier line at which the script always ends."""
        ends = (each for each in range(line) if _ENDS_SCRIPT.fullmatch(self.lines[each]))
        return next(filter(self.is_unconditional, ends), None)

    def loses_status(self, line: int, program: str) -> bool:
        """Whether the script succeeds although the program that this line starts with fails."""
        call = _CALL.fullmatch(self.lines[line])
        if not call or call["program"].strip("\"'") != program or self.lines[line].endswith("\\"):
            return False
        rest = call["rest"].strip()
        following = next(filter(None, self.lines[line + 1 :]), "")
        if re.search(r"\$\{?[?!]|PIPESTATUS", f"{rest} {following}") or re.match(r"exit\s*$|wait", following):
            return False
        if _IGNORES_STATUS.fullmatch(rest) and not (rest.startswith(";") and self._stops_at_failure):
            return True
        if re.match(r"\|[^|]", rest):
            return "pipefail" not in self.code
        return not rest and bool(following) and not self._stops_at_failure and self.is_unconditional(line)

    @property
    def _stops_at_failure(self) -> bool:
        return bool(re.search(r"-\w*e", self.options) or _STOPS_AT_FAILURE.search(self.code))


def _judge(script: _Script, hook: str, target: str | None) -> Iterator[Advice]:
    """target is the next script on the way, or None where this one starts the hook itself."""
    calls = [
        number
        for number, line in enumerate(script.lines)
        if (target in programs_in(line, script.path) if target else re.search(rf"\bgate-{hook}\b", line))
    ]
    if not (script.shell and calls):
        return
    place, end = f"line {calls[0] + 1} of {script.path}", script.end_above(calls[0])
    if end is not None:
        what = f"gate-{hook} never runs: {place} comes after {script.lines[end]!r} in line {end + 1}"
        fix = f"in {script.path}: move the gate's part above line {end + 1}"
        yield Advice(WARN if hook == "healthcheck" else PROBLEM, "hooks.wired", what, fix)
    elif target and hook != "healthcheck" and all(script.loses_status(call, target) for call in calls):
        harm = "a refused job can run" if hook == "prolog" else "a node whose drain failed takes the next job"
        what = f"{place} drops the exit status of {os.path.basename(target)}, so {harm}"
        fix = f"in {script.path}: {target} || exit 1"
        yield Advice(PROBLEM if hook == "prolog" else WARN, "hooks.refusal", what, fix)


def dead_ends(wired: Wiring) -> Iterator[Advice]:
    """Findings on a call of the gate that is never reached, or whose refusal is lost."""
    for path, target in zip(wired.route, [*wired.route[1:], None]):
        yield from _judge(_Script(path), wired.hook, target)
