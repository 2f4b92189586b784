"""The config's [fabric] table: where the map of the switches comes from."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from voluptuous import Invalid, Optional, Required

from gate.config.values import Validator, absolute_path, matching, one_of, seconds, table


def _unquoted(valid: Validator, expected: str) -> Validator:
    """The message leaves the value out, since a refused one may be a token or hold a password."""

    def validate(value: Any) -> str:
        try:
            return str(valid(value)).rstrip("/")
        except Invalid:
            raise Invalid(f"expected {expected}") from None

    return validate


def _address(schemes: str, example: str) -> Validator:
    valid = matching(rf"({schemes})://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{{1,5}})?(/[!-~]*)?", "")
    return _unquoted(valid, f"an address such as {example}, with no user or password")


UFM_KEYS: dict[Any, Any] = {
    Required("url"): _address("https", "https://ufm.example.org"),
    Required("token_file"): _unquoted(absolute_path, "the absolute path of a file that holds the token"),
    "ca_file": absolute_path,
    "telemetry": _address("https?", "http://ufm.example.org:9001/csv/metrics"),
}
FABRIC_KEYS: dict[Any, Any] = {
    Optional("read", default=True): bool,
    Optional("deadline", default=120): seconds(1, 3600),
    Optional("routing", default="adaptive"): one_of("adaptive", "static"),
    Optional("plans", default=list): [absolute_path],
    "ufm": table(UFM_KEYS),
}
FABRIC = table(FABRIC_KEYS)


class UfmTable(TypedDict, total=False):
    url: str
    token_file: str
    ca_file: str
    telemetry: str


class FabricTable(TypedDict, total=False):
    read: bool
    deadline: float
    routing: Literal["adaptive", "static"]
    plans: list[str]
    ufm: UfmTable
