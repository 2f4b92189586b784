"""Reads the result of a site's own check by the Nagios convention."""

from __future__ import annotations

from gate.model.catalogue import SITE_PREFIX
from gate.model.finding import Finding, Unknown
from gate.model.health import Result
from gate.model.record import SiteCheck
from gate.model.text import printable

_WARNING = 1
_MESSAGE_LENGTH = 200


def judge_site_check(site_check: SiteCheck, result: Result) -> list[Finding | Unknown]:
    check = SITE_PREFIX + site_check["name"]
    first_line = (result.output.strip() or result.errors.strip()).partition("\n")[0]
    message = printable(first_line[:_MESSAGE_LENGTH]) or f"exit-{result.status}"
    if result.status in site_check["critical"]:
        return [Finding(check, None, None, message, "ok")]
    if result.status == _WARNING:
        return [Finding(check, None, None, message, "ok", "warn")]
    return [] if result.status == 0 else [Unknown(check, None, message)]
