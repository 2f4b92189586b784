"""What a check says about a node."""

from __future__ import annotations

from gate.model.catalogue import describe
from gate.typed import Any, NamedTuple

DRAINING = ("fail", "drain")


class Finding(NamedTuple):
    check: str
    device: str | None  # the endpoint's PCI address
    name: str | None
    observed: str
    expected: str
    # A check leaves this empty for "as the config says"; "warn" or "info" is a ceiling that no config lifts.
    severity: str = ""
    hop: str | None = None
    port: int | None = None
    rail: str | None = None
    suspect: bool = False  # stays in service, and the sweep tests it first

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

    def line(self) -> str:
        return f"{self.check} {self.place}".strip() + f": {self.observed}, expected {self.expected}"

    def seen_once(self) -> Unknown:
        return Unknown(self.check, self.device, f"{self.observed} was read once, and not again")

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "action": describe(self.check).action}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Finding:
        return Finding(**{key: fields[key] for key in Finding._fields if key in fields})


class Unknown(NamedTuple):
    """Something that could not be read: shown, never a pass and never a fault."""

    check: str
    device: str | None
    why: str


def verdict(findings: list[Finding], unknown: list[Unknown]) -> str:
    severities = {finding.severity for finding in findings}
    if severities.intersection(DRAINING):
        return "fail"
    return "warn" if unknown or "warn" in severities else "pass"
