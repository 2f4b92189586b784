"""Files for node_exporter's textfile collector."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable

from gate import files
from gate.model.counters import RECEIVED, SENT
from gate.model.facts import Facts
from gate.model.profile import Profile
from gate.typed import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gate.model.record import Record


class Metric(NamedTuple):
    name: str
    help: str
    samples: list[tuple[dict[str, str], float]]


def _labels(labels: dict[str, str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    return ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())


def write_metrics(folder: str, subject: str, metrics: Iterable[Metric]) -> None:
    lines = []
    for name, help, samples in metrics:
        if samples:
            kind = "counter" if name.endswith("_total") else "gauge"
            lines += [f"# HELP slurm_gate_{name} {help}", f"# TYPE slurm_gate_{name} {kind}"]
            lines += [f"slurm_gate_{name}{{{_labels(labels)}}} {value}" for labels, value in samples]
    text = "".join(f"{line}\n" for line in lines).encode(errors="replace").decode()
    files.write_text(os.path.join(folder, f"slurm_gate_{subject}.prom"), text)


def hook_metrics(hook: str, seconds: float, ended: float, errors: int, record: Record | None) -> list[Metric]:
    """record is None when the hook itself failed."""
    own = {"hook": hook}
    metrics = [
        Metric("hook_duration_seconds", "How long the hook's last run took.", [(own, round(seconds, 4))]),
        Metric("hook_last_run_timestamp_seconds", "When the hook last ended.", [(own, round(ended, 3))]),
        Metric("hook_errors", "The gate's own errors in the hook's last run.", [(own, errors)]),
    ]
    if not record:
        return metrics
    found = Counter((finding["check"], finding["severity"]) for finding in record["findings"])
    counts = [({**own, "check": check, "severity": level}, float(n)) for (check, level), n in found.items()]
    verdict, action = record["verdict"], {**own, "action": record["action"]}
    verdicts = [({**own, "verdict": each}, float(each == verdict)) for each in ("pass", "warn", "fail")]
    return [
        *metrics,
        Metric("verdict", "1 for the verdict of the hook's last run.", verdicts),
        Metric("findings", "The findings of the hook's last run.", counts),
        Metric("unknown", "What the hook's last run could not read.", [(own, len(record["unknown"]))]),
        Metric("action", "1 for what the hook's last run did about its faults.", [(action, 1)]),
    ]


def rail_metrics(facts: Facts, profile: Profile) -> list[Metric]:
    events = Metric("rail_events_total", "A rail's error, retry and congestion counters.", [])
    traffic = Metric("rail_bytes_total", "Bytes that a rail has carried.", [])
    for rail in profile.rails:
        labels = {"rail": str(rail.rail), "device": rail.adapter}
        counters = {name: n for name, n in facts.counters.get(rail.key, {}).items() if n is not None}
        for direction, units in (("sent", SENT), ("received", RECEIVED)):
            amounts = [counters.pop(name) * unit for name, unit in units.items() if name in counters]
            traffic.samples.extend(({**labels, "direction": direction}, amount) for amount in amounts[:1])
        events.samples.extend(({**labels, "counter": name}, value) for name, value in counters.items())
    return [events, traffic]
