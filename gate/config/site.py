"""The config's [[site_checks]] tables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from voluptuous import Invalid, Optional, Required

from gate.config import values
from gate.config.values import number, one_of, seconds, table
from gate.model.catalogue import CHECKS, SITE_PREFIX
from gate.model.record import SiteCheck
from gate.model.settings import SWEEP_HOOK

HOOKS = ("prolog", "epilog", "healthcheck")
_SHORT_DEADLINE, _MOST_IN_A_HOOK, _LONG_DEADLINE, _MOST_IN_A_SWEEP = 10, 30, 600, 8 * 3600
# For ending a run that has missed its deadline, and the pause before the next.
_SLACK_SECONDS = 20
# With these a shell says that it could not run a program.
_COULD_NOT_RUN = (126, 127)


def _critical(value: Any) -> list[int]:
    if isinstance(value, list):
        return list(map(number(1, 255, whole=True), value))
    if str(value).lower().replace("-", "") != "nonzero":
        raise Invalid(f'expected a list of exit statuses, as in [1, 2], or "nonzero", not {value!r}')
    return [status for status in range(1, 256) if status not in _COULD_NOT_RUN]


def _repair(value: Any) -> list[str]:
    steps = value if isinstance(value, list) else [value]
    if len(steps) > 20 or not all(isinstance(step, str) and 0 < len(step.strip()) <= 500 for step in steps):
        raise Invalid('expected up to 20 steps of up to 500 characters, as in ["Remount /scratch"]')
    return [" ".join(step.split()) for step in steps]


def _check_id(value: Any) -> str:
    if not isinstance(value, str) or not (value in CHECKS or value.startswith(SITE_PREFIX)):
        raise Invalid(f"unknown check {value!r}{values.likely(str(value), CHECKS)}")
    return value


SITE_CHECK: dict[Any, Any] = {
    Required("name"): values.matching("[a-z0-9_-]{1,15}", "a name of up to 15 small letters and digits"),
    Required("command"): values.command,
    Optional("hooks", default=["healthcheck"]): [one_of(*HOOKS, SWEEP_HOOK)],
    "deadline": seconds(0.1, _MOST_IN_A_SWEEP),
    Optional("critical", default=[2]): _critical,
    "on_timeout": one_of("unknown", "fail"),
    "output": one_of("text", "json"),
    "nodes": lambda value: str(values.node_set(value)),
    "interval": seconds(1),
    "repair": _repair,
    "proves": [_check_id],
}
_TABLE = table(SITE_CHECK)


def site_check(value: Any) -> dict[str, Any]:
    check: dict[str, Any] = _TABLE(value)
    is_long, cure = SWEEP_HOOK in check["hooks"], f'hooks = ["{SWEEP_HOOK}"]'
    deadline = check.setdefault("deadline", _LONG_DEADLINE if is_long else _SHORT_DEADLINE)
    if is_long and set(check["hooks"]) != {SWEEP_HOOK}:
        raise Invalid(
            f'"{SWEEP_HOOK}" stands alone; the sweep runs the checks of the hooks anyway', ["hooks"]
        )
    if not is_long and deadline > _MOST_IN_A_HOOK:
        limit = f"expected a number from 0.1 to {_MOST_IN_A_HOOK}, not {deadline:g}"
        raise Invalid(f"{limit}; a longer check takes {cure}", ["deadline"])
    if not is_long and "proves" in check:
        raise Invalid(f"only a long check, with {cure}, is the proof of others", ["proves"])
    return check


def long_time(checks: Iterable[SiteCheck]) -> float:
    """The seconds that a job of the sweep needs for the long checks, if each has to be confirmed."""
    return sum(2 * (check["deadline"] + _SLACK_SECONDS) for check in checks if SWEEP_HOOK in check["hooks"])
