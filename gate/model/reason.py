"""The structured drain reason: one line that names the fault, and is enough to verify the node."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from gate.model.catalogue import SITE_PREFIX
from gate.model.finding import Finding

PREFIX = "gate:"
MAX_LENGTH = 200
VERSION = "1"
_NEVER_CUT = ("at", "port", "hop", "by", "job", "more", "boot", "id", "sp", "v")
# A site's check speaks in sentences. In its reason one of these stands for each space, and the key sp says which.
_SPACES, _SENTENCES = "_~+", ("", "got", "want")
_UNREADABLE = str.maketrans(
    {**dict.fromkeys("\"'`"), **dict.fromkeys("()[]{}<>|", " "), "=": ":", ";": ",", "%": "pct"}
)

_VALUE = r"[A-Za-z0-9%:._~/+,-]"
_REASON = re.compile(rf"{PREFIX}([a-z0-9_]+\.[a-z0-9_-]+)(?: ({_VALUE}+))?((?: [a-z_0-9]+={_VALUE}*)+)")
# What Slurm appends to whatever reason a node has, each after " : ".
SLURMS_ADDITIONS = (
    "Not responding",
    "reboot issued",
    "reboot complete",
    "reboot timed out",
    "ResumeTimeout reached",
)


class Reason(NamedTuple):
    check: str
    name: str | None
    fields: dict[str, str]  # keys that this release does not know are kept

    @property
    def id(self) -> str:
        """Tells one node's drains apart. Empty if the reason has none."""
        return self.fields.get("id", "")

    @property
    def is_repeat(self) -> bool:
        """Whether the node had been resumed for this fault, and Slurm drained it again for the same refused job."""
        return "repeat" in self.fields

    def finding(self) -> Finding:
        """The first fault, as far as the reason tells it."""
        get = self.fields.get
        port = int(get("port", "")) if get("port", "").isdecimal() else None
        found = Finding(self.check, get("at"), self.name, get("got", ""), get("want", ""), "fail")
        return found._replace(hop=get("hop"), port=port, rail=get("rail"), cause=get("cause"))


def _plain(text: str) -> str:
    """Without the punctuation that a reason can hold only percent-encoded. The journal has the exact words."""
    return " ".join(text.translate(_UNREADABLE).split()) or text


def reason_for(finding: Finding, by: str, job: str | None, more: int, boot: str | None, id: str) -> Reason:
    if finding.check.startswith(SITE_PREFIX):
        finding = finding._replace(observed=_plain(finding.observed), expected=_plain(finding.expected))
    fields = {
        "at": finding.device,
        "port": finding.port if finding.port != 1 else None,
        "hop": finding.hop if finding.hop != finding.device else None,
        "rail": finding.rail,
        "got": finding.observed,
        "want": finding.expected,
        "cause": finding.cause if finding.cause != finding.observed else None,
        "by": by,
        "job": job,
        "more": more,
        "boot": boot and boot[:4],
        "id": id,
        "v": VERSION,
    }
    return Reason(finding.check, finding.name, {key: str(value) for key, value in fields.items() if value})


def _escape(value: str) -> str:
    return quote(value, safe=":/+,", errors="replace")


def _without_spaces(values: dict[str, str]) -> dict[str, str]:
    """Every release must be able to read a reason, so a value cannot hold a space itself."""
    text = "".join(values.get(key, "") for key in _SENTENCES)
    space = next((each for each in _SPACES if each not in text), None)
    if " " not in text or not space:
        return values
    joined = {key: each.replace(" ", space) if key in _SENTENCES else each for key, each in values.items()}
    version = {"v": joined.pop("v")} if "v" in joined else {}
    return {**joined, "sp": space, **version}


def encode(reason: Reason) -> str:
    """Shortens the longest free texts until the line fits; what identifies the fault is never cut."""
    values = {"": reason.name or "", **reason.fields}
    if reason.check.startswith(SITE_PREFIX):
        values = _without_spaces(values)
    loose = [key for key in values if key not in _NEVER_CUT]
    values.update({key: values[key][:MAX_LENGTH] for key in loose})
    while True:
        words = [f"{key}={_escape(value)}" if key else _escape(value) for key, value in values.items()]
        line = " ".join([PREFIX + reason.check, *filter(None, words)])
        longest = max(loose, key=lambda key: len(_escape(values[key])))
        if len(line) <= MAX_LENGTH or not values[longest]:
            return line
        values[longest] = values[longest][:-1]


def without_additions(text: str | None) -> str:
    """The reason as it was before Slurm appended to it."""
    parts = (text or "").split(" : ")
    while len(parts) > 1 and parts[-1] in SLURMS_ADDITIONS:
        parts.pop()
    return " : ".join(parts)


def decode(text: str | None) -> Reason | None:
    """None unless the whole text is ours or Slurm's: words that a person has added make the reason theirs."""
    match = _REASON.fullmatch(without_additions(text))
    if not match:
        return None
    pairs = (word.split("=") for word in match[3].split())
    values = {"": unquote(match[2] or ""), **{key: unquote(value) for key, value in pairs}}
    if space := values.pop("sp", None):
        values.update({key: values[key].replace(space, " ") for key in _SENTENCES if key in values})
    return Reason(match[1], values.pop("") or None, values)
