"""Parses and validates JSON that comes from another machine."""

from __future__ import annotations

import json
import math
from typing import Any

from voluptuous import ALLOW_EXTRA, In, Invalid, Schema

from gate.config.values import Validator, number
from gate.model.errors import GateError
from gate.model.text import printable

_YEAR_3000 = 32_503_680_000
TIME = number(0, _YEAR_3000)
VERDICT = In(("pass", "warn", "fail"))


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text[:20]} is no number")
    return float(text)


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for all that could not be written as JSON again."""
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def shape(keys: dict[Any, Any]) -> Schema:
    return Schema(keys, required=True, extra=ALLOW_EXTRA)


def maybe(validator: Any) -> Validator:
    """Several times faster than voluptuous's own, and a first fetch checks millions of values."""
    schema = Schema(validator)
    return lambda value: None if value is None else schema(value)


def conform(validator: Validator, value: Any, what: str = "the answer") -> Any:
    try:
        return Schema(validator)(value)
    except Invalid as error:
        raise GateError(printable(f"{what} is garbled: {error}"[:200])) from None
