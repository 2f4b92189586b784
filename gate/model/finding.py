"""What a check says about a node."""

from __future__ import annotations

from collections.abc import Mapping

from gate.model.catalogue import describe
from gate.typed import TYPE_CHECKING, Any, NamedTuple, cast

if TYPE_CHECKING:
    from gate.model.record import FindingJson, Severity, UnknownJson, Verdict

DRAINING = ("fail", "drain")
CAUSE_KEYS = ("cause", "logged")


class Finding(NamedTuple):
    check: str
    device: str | None  # the endpoint's PCI address
    name: str | None
    observed: str
    expected: str
    # A check leaves this empty for "as the config says"; "warn" or "info" is a ceiling that no config lifts.
    severity: Severity = ""
    hop: str | None = None
    port: int | None = None
    rail: str | None = None
    suspect: bool = False  # stays in service, and the sweep tests it first
    cause: str | None = None  # a key of gate/model/causes.py, where the kernel has named one
    logged: str | None = None  # the kernel's words
    steps: tuple[str, ...] = ()  # of the repair, where the site's check has its own

    @property
    def key(self) -> str:
        """Equal for two sightings of the same fault."""
        return f"{self.check} {self.device or self.name} {self.port} {self.hop}"

    @property
    def place(self) -> str:
        parts = [self.name, self.device, self.port and self.port > 1 and f"port {self.port}"]
        parts += [
            self.rail and f"rail {self.rail}",
            self.hop != self.device and self.hop and f"at {self.hop}",
        ]
        return " ".join(part for part in parts if isinstance(part, str))

    def words(self) -> str:
        """What was observed and expected, for a person."""
        from gate.model.wording import in_words

        return in_words(self.check, str(self.observed or ""), str(self.expected or ""))

    def line(self) -> str:
        logged = f'; the kernel logged "{self.logged}"' if self.logged else ""
        return ": ".join(filter(None, (f"{self.check} {self.place}".strip(), self.words()))) + logged

    def account(self) -> str:
        """The line without its check."""
        return self.line().removeprefix(self.check).lstrip(": ")

    def seen_once(self) -> Unknown:
        return Unknown(self.check, self.device, f"{self.words()} (read once, and not again)")

    @property
    def repair(self) -> tuple[str, ...]:
        """The cause's own steps if it has any, and else the check's."""
        if self.cause:
            from gate.model.causes import CAUSES

            if self.cause in CAUSES and (steps := CAUSES[self.cause].repair):
                return steps
        return self.steps or describe(self.check).steps(self.observed, self.expected)

    def stored(self) -> dict[str, object]:
        """Its fields, with a cause and steps only where it has them."""
        optional = (*CAUSE_KEYS, "steps")
        return {key: value for key, value in self._asdict().items() if value or key not in optional}

    def as_json(self) -> FindingJson:
        return cast("FindingJson", {**self.stored(), "action": self.repair[0]})

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> Finding:
        finding = Finding(**{key: fields[key] for key in Finding._fields if key in fields})
        return finding._replace(steps=tuple(finding.steps)) if "steps" in fields else finding


class Unknown(NamedTuple):
    """Something that could not be read: shown, never a pass and never a fault."""

    check: str
    device: str | None
    why: str

    def as_json(self) -> UnknownJson:
        return {"check": self.check, "device": self.device, "why": self.why}


def verdict(findings: list[Finding], unknown: list[Unknown]) -> Verdict:
    severities = {finding.severity for finding in findings}
    if severities.intersection(DRAINING):
        return "fail"
    return "warn" if unknown or "warn" in severities else "pass"
