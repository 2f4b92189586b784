"""What a node's answers must look like before anything relies on them. Further keys are kept."""

from __future__ import annotations

import json
from typing import Any

from voluptuous import All, ExactSequence, In, Invalid, Length, Match, Optional

from gate.config.foreign import TIME, VERDICT, maybe, shape
from gate.config.values import number
from gate.model.text import printable

STATUS_LIMIT = 1 << 20


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 1 << 72:
        raise Invalid("expected a count")
    return value


def _small(status: Any) -> Any:
    if len(json.dumps(status)) > STATUS_LIMIT:
        raise Invalid(f"larger than {STATUS_LIMIT >> 20} MiB")
    return status


_WORD = Match(r"[ -~]{1,200}\Z")  # these become columns
_TEXT, _FIGURE = maybe(str), maybe(number(-1))
_FINDING = shape(
    {
        "check": _WORD,
        "severity": In(("fail", "drain", "warn", "info")),
        **dict.fromkeys(("device", "name", "hop", "rail"), _TEXT),
        "observed": str,
        "expected": str,
        "port": maybe(int),
        "suspect": bool,
        Optional("cause"): _TEXT,
        Optional("logged"): _TEXT,
        Optional("steps"): [str],
    }
)
_JUDGED = {
    "verdict": VERDICT,
    "profile": _TEXT,
    "mode": In(("observe", "enforce")),
    "findings": [All(_FINDING, shape({"action": str}))],
    "unknown": [shape({"check": str, "device": _TEXT, "why": str})],
}
_MOVED = {
    "device": _TEXT,
    "deltas": {Optional(str): _count},
    **{kind: [str] for kind in ("reset", "blind", "unreadable")},
    "reloaded": bool,
}
_TRAFFIC = {
    "name": _TEXT,
    "rail": _TEXT,
    "port": maybe(int),
    "sent": maybe(_count),
    "received": maybe(_count),
}
_GPU = {
    "device": str,
    "model": _TEXT,
    **dict.fromkeys(("readings", "busy", "idle", "slowed", "clocks"), _count),
    **dict.fromkeys(("clock", "temperature", "power_limit"), _FIGURE),
    "seconds": number(-1),
    "throttled": {Optional(str): number(-1)},
    "nvlink_errors": {Optional(str): _count},
}
_WINDOW = {
    "missing": _TEXT,
    "start": maybe(TIME),
    "seconds": _FIGURE,
    "ports": [shape({**_MOVED, **_TRAFFIC})],
    "pcie": [shape(_MOVED)],
    "log": [shape({"kind": str, "device": str, "code": int, "count": int, Optional("words"): str})],
    Optional("versions"): {Optional(str): str},
    Optional("gpus"): [shape(_GPU)],
}
_HOP = {
    "address": str,
    "kind": str,
    **dict.fromkeys(("speed", "width", "expected_speed", "expected_width"), _FIGURE),
    "acs": maybe(int),
    "faults": [str],
}
_PATH = {
    "role": str,
    **dict.fromkeys(("name", "device", "rail"), _TEXT),
    **dict.fromkeys(("port", "numa"), maybe(int)),
    "hops": [shape(_HOP)],
}
_FAULT = {"finding": _FINDING, "origin": str, "since": TIME, "hook": str, "job": _TEXT, "acted": bool}

RECORD = shape(
    {
        **_JUDGED,
        **dict.fromkeys(("id", "hook", "action"), _WORD),
        **dict.fromkeys(("job", "reason"), maybe(_WORD)),
        **dict.fromkeys(("boot", "why"), _TEXT),
        "time": TIME,
        "first_seen": maybe(TIME),
        "restart": maybe(int),
        "window": maybe(shape(_WINDOW)),
    }
)
CHECK = All(_small, shape({**_JUDGED, "checked": shape(dict.fromkeys(("gpus", "rails", "ports"), int))}))
_ACCOUNT = shape(
    {"reason": _TEXT, "failure": maybe(ExactSequence([_WORD, _WORD, TIME, str])), "lifted": _TEXT}
)
_NAME, _GUID = All(str, Length(max=200), printable), maybe(Match(r"0x[0-9a-f]{16}\Z"))
_PORT = {
    **dict.fromkeys(("rail", "device", "link_layer"), maybe(_WORD)),
    "name": maybe(_NAME),
    "port": number(whole=True),
    "up": maybe(bool),
    **dict.fromkeys(("guid", "port_guid"), _GUID),
    "managed": bool,
    "neighbour": maybe(ExactSequence([_NAME] * 4)),
}
_RUNNING = {"job": _WORD, "restart": int, "window": shape(_WINDOW), "unknown": _JUDGED["unknown"]}
_STATUS = {
    Optional("running"): [shape(_RUNNING)],
    Optional("ports"): [shape(_PORT)],
    Optional("versions"): [ExactSequence([_NAME, _NAME])],
    "check": CHECK,
    Optional("site_findings"): [_FINDING],
    "faults": [shape(_FAULT)],
    "boot": _TEXT,
    "paths": [shape(_PATH)],
}
STATUS = All(_small, shape({**_STATUS, Optional("account"): _ACCOUNT, Optional("uptime"): _FIGURE}))
CURSOR = All(Length(max=20_000), [All([_WORD], Length(2, 2))])
EVIDENCE = shape(
    {
        "records": All([str], Length(max=100_000)),
        "cursor": CURSOR,
        "more": bool,
        "status": maybe(STATUS),
        "problem": _TEXT,
    }
)
