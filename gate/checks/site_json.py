"""The findings that a site's check prints as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from gate.model.errors import GateError
from gate.model.finding import Finding, Unknown
from gate.model.text import printable
from gate.model.topology import normal_address

MAX_CHARACTERS, MAX_FINDINGS, MESSAGE_LENGTH = 2**18, 256, 200
_KEYS = ("device", "observed", "expected", "severity")
_SEVERITIES = ("fail", "warn", "unknown")


def _place(given: str, names: Mapping[str, str | None]) -> tuple[str | None, str | None]:
    """The PCI address and the name of a device, from either."""
    try:
        address = normal_address(given)
    except ValueError:
        return next((at for at, name in names.items() if name == given), None), given or None
    return address, names.get(address)


def _result(check: str, entry: object, names: Mapping[str, str | None]) -> Finding | Unknown:
    if not isinstance(entry, dict):
        raise GateError("a finding is not an object")
    texts = dict.fromkeys(_KEYS, "")
    for key, value in entry.items():
        # A misspelt "severity" must not turn a warning into a failure.
        if key not in _KEYS:
            raise GateError(f"a finding has the key {key[:40]!a}, which is none of {', '.join(_KEYS)}")
        if isinstance(value, (dict, list, bool)):
            raise GateError(f'"{key}" of a finding is neither text nor a number')
        texts[key] = "" if value is None else printable(" ".join(str(value).split())[:MESSAGE_LENGTH])
    device, observed, expected, severity = texts.values()
    if not observed:
        raise GateError('a finding lacks "observed"')
    if (severity := severity.lower() or "fail") not in _SEVERITIES:
        raise GateError(f'the severity "{severity[:40]}" is none of {", ".join(_SEVERITIES)}')
    address, name = _place(device, names)
    if severity == "unknown":
        return Unknown(check, address, f"{name}: {observed}" if name else observed)
    return Finding(check, address, name, observed, expected or "ok", "warn" if severity == "warn" else "")


def parse_findings(check: str, output: str, names: Mapping[str, str | None]) -> list[Finding | Unknown]:
    """Reads the object at the first line that starts with a brace. names has the node's devices by address."""
    if len(output) > MAX_CHARACTERS:
        raise GateError(f"it has more than {MAX_CHARACTERS:,} characters")
    opening = re.search(r"^[\ufeff \t]*\{", output, re.MULTILINE)
    if not opening:
        raise GateError("no line starts with a JSON object")
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    try:
        document, end = decoder.raw_decode(output, opening.end() - 1)
    except (ValueError, RecursionError) as error:
        raise GateError(f"it is not valid JSON: {error}") from None
    if '"findings"' in output[end:]:
        raise GateError("it holds more than one JSON object")
    if not isinstance(entries := document.get("findings"), list):
        raise GateError('it has no list "findings"')
    if len(entries) > MAX_FINDINGS:
        raise GateError(f"it has more than {MAX_FINDINGS} findings")
    return [_result(check, entry, names) for entry in entries]
