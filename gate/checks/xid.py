"""Which kernel messages about a GPU or NVSwitch mean broken hardware."""

from __future__ import annotations

from gate.model.catalogue import OFF_THE_BUS
from gate.model.facts import RECOVERY_ACTION, Facts, LogEvent
from gate.model.finding import Finding
from gate.model.profile import Profile
from gate.model.record import Severity
from gate.model.settings import Settings

# Those for which NVIDIA's catalogue prescribes a reset or reboot, and no application can cause.
HARDWARE = (46, 48, 62, 64, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158)
# NVLink 5 messages and the driver's own verdict: the line says how bad it is.
_IF_FATAL = (*range(144, 151), RECOVERY_ACTION)
# By that catalogue an application's own, a consequence of another, or to be ignored. Any other is worth a look but
# no proof: a hung application also raises 109, 74 can be harmless, and each driver brings new numbers.
_OF_APPLICATIONS = (
    8,
    11,
    13,
    25,
    31,
    32,
    39,
    40,
    41,
    60,
    *range(68, 73),
    75,
    76,
    77,
    80,
    *range(82, 87),
    88,
    89,
    94,
)
_HARMLESS = frozenset(
    (*_OF_APPLICATIONS, *range(96, 108), *range(126, 136), 139)
    + (37, 38, 43, 44, 45, 66, 67, 93, 121, 137, 141, 152, 153, 157, 160, 161)
)


def _severity(event: LogEvent, settings: Settings) -> Severity | None:
    if event.code in settings.ignore_xids:
        return None
    if event.code in settings.drain_xids:
        return ""
    if event.kind == "xid" and event.code == RECOVERY_ACTION and event.words and not event.fatal:
        return "warn"  # an action that no reset answers
    if event.kind == "sxid" or event.code in _IF_FATAL:
        return "" if event.fatal else None
    if event.code in HARDWARE:
        return ""
    return None if event.code in _HARMLESS else "warn"


def check_xids(events: list[LogEvent], facts: Facts, profile: Profile, settings: Settings) -> list[Finding]:
    """One finding for each device and severity, with the first code that it logged, or 79, which no reset cures."""
    gpus = {gpu.address: gpu for gpu in profile.gpus}
    verdicts = {
        event.address: event for event in events if event.kind == "xid" and event.code == RECOVERY_ACTION
    }
    findings: dict[tuple[str, str], Finding] = {}
    for event in events:
        severity = _severity(event, settings) if event.kind in ("xid", "sxid") else None
        # The driver can take a recovery action back.
        if severity is None or (
            event.code == RECOVERY_ACTION and verdicts.get(event.address, event) is not event
        ):
            continue
        if event.kind == "sxid":
            name: str | None = "nvswitch"
        elif event.address in gpus:
            name = facts.name(gpus[event.address], profile)
        else:
            name, severity = None, "warn"
        label = f"{'SXid' if event.kind == 'sxid' else 'Xid'}{event.code}"
        if label == OFF_THE_BUS or (event.address, severity) not in findings:
            findings[event.address, severity] = Finding(
                "gpu.xid", event.address, name, label, "none", severity
            )
    return list(findings.values())
