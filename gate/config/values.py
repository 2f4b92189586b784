"""Validators for the config's values. Each returns the value in the one form that the gate uses."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterable
from typing import Any, Callable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from voluptuous import Invalid, MultipleInvalid, Schema

from gate.model.catalogue import CHECKS, SITE_PREFIX
from gate.model.errors import GateError
from gate.model.profile import ANY_LINK
from gate.model.topology import normal_address

Validator = Callable[[Any], Any]
MAX_NODES = 200_000
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def likely(word: str, known: Iterable[str]) -> str:
    """The end of an error message."""
    close = difflib.get_close_matches(word.lower(), list(known), 1)
    return f'; did you mean "{close[0]}"?' if close else ""


def table(keys: dict[Any, Any], top_keys: Collection[str] = ()) -> Validator:
    """A table whose unknown keys are errors that name the likely spelling."""
    schema, known = Schema(keys), [str(key) for key in keys]

    def complaint(key: str) -> str:
        # TOML puts a line that is appended to a file into its last table.
        if key in top_keys:
            return "this key belongs at the top of the file, above every [table]"
        return f"unknown key{likely(key, known)}"

    def validate(value: Any) -> Any:
        if not isinstance(value, dict):
            raise Invalid("expected a table")
        strangers = [key for key in value if key not in known]
        if strangers:
            raise MultipleInvalid([Invalid(complaint(key), [key]) for key in strangers])
        return schema(value)

    return validate


def by_check(validator: Validator, example: str) -> Validator:
    """A table whose keys are check ids."""

    def validate(value: Any) -> dict[str, object]:
        if not isinstance(value, dict):
            raise Invalid(f"expected a table such as {example}")
        # Without quotes around it, TOML reads pcie.speed as a table pcie with a key speed.
        flat = {key: entry for key, entry in value.items() if not isinstance(entry, dict)}
        for area, entries in value.items():
            if isinstance(entries, dict):
                flat.update({f"{area}.{name}": entry for name, entry in entries.items()})
        for check in flat:
            if check not in CHECKS and not check.startswith(SITE_PREFIX):
                raise Invalid(f"unknown check{likely(check, CHECKS)}", [check])
        return dict(Schema({str: validator})(flat))

    return validate


def one_of(*choices: str) -> Validator:
    def validate(value: Any) -> str:
        for choice in choices:
            if str(value).lower() == choice.lower():
                return choice
        raise Invalid(f"{value!r} is not one of {', '.join(choices)}{likely(str(value), choices)}")

    return validate


def number(least: float = 0, most: float = math.inf, whole: bool = False) -> Validator:
    def validate(value: Any) -> Any:
        if type(value) not in ((int,) if whole else (int, float)) or not least <= value <= min(most, 1e18):
            limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise Invalid(f"expected a {'whole ' * whole}number {limits}, not {value!r}")
        return value

    return validate


def parse_duration(text: str) -> float:
    """Seconds from a text such as 90s, 2h or 1h30m."""
    part = r"(\d{1,9}(?:\.\d+)?) *([smhd]) *"
    if not re.fullmatch(f"(?:{part})+", text.lower()):
        raise GateError(f"{text!r} is not a time such as 90s, 10m, 2h or 7d")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(part, text.lower()))


def seconds(least: float = 0, most: float = math.inf) -> Validator:
    """A number of seconds, or a text with a unit."""

    def validate(value: Any) -> Any:
        try:
            return number(least, most)(parse_duration(value) if isinstance(value, str) else value)
        except GateError as error:
            raise Invalid(str(error)) from None

    return validate


def matching(pattern: str, what: str) -> Validator:
    def validate(value: Any) -> str:
        if type(value) not in (str, int) or not re.fullmatch(pattern, str(value), re.ASCII):
            raise Invalid(f"expected {what}, not {value!r}")
        return str(value)

    return validate


name = matching(r"[\w.-]{1,32}", "a name of up to 32 letters, digits, dots, dashes and underscores")
device_name = matching(r"[^/\0]{1,64}", "the name of a device")
absolute_path = matching(r"/[^\0]*", "an absolute path")


def count_or_share(value: Any) -> int | str:
    if type(value) is int and value >= 0:
        return value
    share = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", str(value))
    if not share or float(share[1]) > 100:
        raise Invalid(f'expected a count, or a share such as "20%", not {value!r}')
    return f"{share[1]}%"


def command(value: Any) -> list[str]:
    """No shell ever sees it."""
    words = [value] if isinstance(value, str) and " " not in value else value
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words)):
        raise Invalid('expected a program and its arguments, as in ["/usr/sbin/nhc", "-t", "20"]')
    return [absolute_path(words[0]), *words[1:]]


def pci_address(value: Any) -> str:
    try:
        return normal_address(str(value))
    except ValueError:
        raise Invalid(f"expected a PCI address such as 0000:3c:00.0, not {value!r}") from None


def pci_id(value: Any) -> str:
    return str(matching("[0-9a-f]{4}:[0-9a-f]{4}", "a PCI id such as 15b3:1021")(str(value).lower()))


def link_figure(value: Any) -> tuple[float, int]:
    if value == "any":
        return ANY_LINK
    match = re.fullmatch(r"(?:(2\.5|5|8|16|32|64|128)(?:\.0)? ?GT/s +)?x(1|2|4|8|12|16|32)", str(value), re.I)
    if not match:
        raise Invalid(f'expected a link such as "32GT/s x16", "x16" or "any", not {value!r}')
    return float(match[1] or 0), int(match[2])


def most_nodes(text: str) -> int:
    """A bound on a node set's size, since ClusterShell spells a range out before it can be asked."""

    def size(bracket: str) -> int:
        ranges = re.findall(r"(\d{1,99})(?:\s*-\s*(\d{1,99}))?", bracket)
        return sum(abs(int(last or first) - int(first)) + 1 for first, last in ranges)

    patterns = re.findall(r"(?:[^,!&^\[]|\[[^\[\]]*\])+", text)
    return sum(math.prod(map(size, re.findall(r"\[(.*?)\]", pattern))) for pattern in patterns)


def parse_nodes(text: str) -> NodeSet:
    problem = f"{text[:200]!r} is not a node set such as gpu[001-128]"
    if re.search(r"[^\w.,\[\]!&^/-]|(^|,)-", text.strip().replace(", ", ","), re.ASCII):
        raise GateError(problem)
    try:
        if most_nodes(text) > MAX_NODES:
            raise GateError(f"{text[:200]!r} names more than {MAX_NODES:,} nodes")
        nodes = NodeSet(text, resolver=RESOLVER_NOGROUP)
    except (NodeSetException, ValueError) as error:
        raise GateError(f"{problem}: {error}") from None
    if not nodes:
        raise GateError(problem)
    return nodes


def node_set(value: Any) -> NodeSet:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise Invalid(f"expected a node set such as gpu[001-128], not {value!r}")
    try:
        return parse_nodes(",".join(parts))
    except GateError as error:
        raise Invalid(str(error)) from None
