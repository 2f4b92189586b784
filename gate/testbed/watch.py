"""What an acceptance reads on a node beside its steps: checks, versions, counters, Xids and throttling."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gate.blame.batch import NodeRecord
from gate.checks.gpu import slowdown_under_load
from gate.checks.window import passes
from gate.model.acceptance import THROTTLING
from gate.model.catalogue import PASSIVE, SITE_PREFIX, describe
from gate.model.counters import PHYSICAL
from gate.model.errors import GateError
from gate.model.finding import Finding
from gate.model.settings import Settings
from gate.model.window import Movement, between
from gate.policy import proof
from gate.policy.proof import Case
from gate.policy.trials import Trial
from gate.probes.expected import own_errors
from gate.probes.host import Run
from gate.testbed.ladder import passive_trial, runnable_steps
from gate.testbed.protocol import Lease, Testbed
from gate.testbed.remote import AgentError

_SAMPLE_SECONDS = 5
_TOOL_SECONDS = 10
_TOOLS = {"ib_write_bw": ("perftest", "--version"), "nvbandwidth": ("nvbandwidth", "--help")}
_VERSION = re.compile(r"Version: (v?\d[\w.+-]{0,30})")


def _with_repair(finding: Finding) -> str:
    return f"{finding.line()}. {finding.repair[0]}"


class NodeWatch:
    """Writes into the node's record. It outlasts the node's jobs, and gets the lease of the moment."""

    def __init__(self, testbed: Testbed, settings: Settings, record: NodeRecord, lease: Lease) -> None:
        self.testbed, self.settings, self.record, self.first = testbed, settings, record, lease.reading
        self._slowdowns: Counter[tuple[str, str]] = Counter()
        self._counted: list[str] = []  # its warnings of counters, which each reading replaces
        record.rails = {label: lease.reading.end(label).device for label in lease.reading.rails}

    def _judge_checks(self, lease: Lease) -> None:
        record, passive = self.record, lease.reading.passive
        failing = proof.still_failing(passive)
        record.failures += map(_with_repair, failing)
        warnings = (f.line() for f in passive.findings if f.severity == "warn" and f not in failing)
        record.warnings += [each for each in warnings if each not in record.warnings]
        if failing:
            record.out = "it fails a passive check"

    def begin(self, lease: Lease) -> None:
        record, reading = self.record, lease.reading
        self.testbed.history.add_trials([passive_trial(lease)])
        self._judge_checks(lease)
        if record.borrowed:
            return
        if not record.failures:
            record.passed.append(PASSIVE)
        unread: dict[str, list[str]] = {}
        for unknown in reading.passive.unknown:
            unread.setdefault(unknown.check, []).append(unknown.why)
        record.not_tested.update({check: "; ".join(dict.fromkeys(whys)) for check, whys in unread.items()})
        record.doubts += reading.full_counters
        essential = (id for id in unread if id.startswith(SITE_PREFIX) or describe(id).hides_device)
        record.doubts += [f"{id} is unknown: {unread[id][0]}" for id in essential]
        profile = self.settings.profile or reading.profile  # the node's own lacks what is nowhere
        if unseen := [str(rail.rail) for rail in profile.rdma_rails if rail.rail not in reading.rails]:
            record.doubts.append(f"rail {', '.join(unseen)} has no port to test")
        steps = runnable_steps(lease, self.testbed.rules)
        case = Case(record.node, reading.passive, None, reading.faults, steps=steps)
        record.doubts += proof.unproven(case) if reading.faults and not record.failures else []
        self._read_versions(lease)

    def _read_versions(self, lease: Lease) -> None:
        try:
            self.record.parts = lease.agent.call("parts")
        except AgentError as error:
            self.record.not_tested["versions"] = error.words
        for tool, (name, option) in _TOOLS.items():
            path = lease.toolkit.tools.get(tool)
            if found := path and _VERSION.search(
                Run(lease.agent, [path, option], _TOOL_SECONDS).wait().output
            ):
                self.note_version(name, found[1])

    def note_version(self, what: str, version: str) -> None:
        for host in self.record.parts[:1]:
            host["versions"] = {**host["versions"], what: version}

    def _is_serious(self, moved: Movement, seconds: float) -> bool:
        """A few errors in hours are within a link's specification, so the hooks' thresholds hold for those."""
        limits = self.settings.thresholds
        many = {
            name: n
            for name, n in moved.deltas.items()
            if name not in PHYSICAL or passes(n, limits[name], seconds)
        }
        return bool(own_errors(moved._replace(deltas=many)))

    def _judge_counters(self, lease: Lease) -> None:
        reading, record = lease.reading, self.record
        window = between(self.first.counters, reading.counters)
        record.warnings = [each for each in record.warnings if each not in self._counted]
        self._counted = []
        places = {
            key: key for device in reading.profile.devices if device.gates for key in reading.counted(device)
        }
        places |= {
            rail.key: f"rail {label} ({reading.end(label).device})" for label, rail in reading.rails.items()
        }
        for key, moved in window.moved.items():
            if key in places and (errors := own_errors(moved)):
                words = f"{', '.join(errors)} at {places[key]} during the tests"
                (record.failures if self._is_serious(moved, window.seconds) else self._counted).append(words)
        record.warnings += self._counted

    def check(self, lease: Lease) -> Trial:
        """Reads the node again. A fault that has come during the tests ends them."""
        record, known, before = (
            self.record,
            {f.occurrence for f in self.first.faults},
            len(self.record.failures),
        )
        reading = lease.examine()
        self._judge_checks(lease)
        seen = {finding.key for finding in reading.passive.failing}
        fresh = [f.finding for f in reading.faults if f.occurrence not in known and f.finding.key not in seen]
        record.failures += [f"during the tests, {_with_repair(finding)}" for finding in fresh]
        self._judge_counters(lease)
        if len(record.failures) > before:
            record.out = "it had failed by then"
            record.passed = [each for each in record.passed if each != PASSIVE]
        return passive_trial(lease, self.first.counters)

    def _sample(self, lease: Lease) -> None:
        record = self.record
        try:
            reasons = lease.agent.call("throttling")
        except AgentError as error:
            record.not_tested[THROTTLING] = error.words
            return
        if not any(bits is not None for bits in reasons.values()):
            record.not_tested[THROTTLING] = "NVML gave no reasons for the GPUs' clocks"
        elif not self._slowdowns and THROTTLING not in record.passed:
            record.passed.append(THROTTLING)
        for gpu, bits in reasons.items():
            if cause := slowdown_under_load(bits):
                self._slowdowns[gpu, cause] += 1
                words = f"GPU {gpu} cut its clocks under load: {cause}"
                record.passed = [each for each in record.passed if each != THROTTLING]
                record.warnings = [each for each in record.warnings if each != f"{words}, in one reading"]
                if self._slowdowns[gpu, cause] == 1:
                    record.warnings.append(f"{words}, in one reading")
                elif self._slowdowns[gpu, cause] == 2:
                    record.failures.append(f"{words}. Check cooling and power supplies")

    @contextmanager
    def under_load(self, lease: Lease) -> Iterator[None]:
        """Samples the GPUs' clocks meanwhile, since they recover as soon as the load has gone."""
        if self.settings.level("gpu.slowdown") == "off" or not any(
            g.may_be_nvidia for g in self.first.profile.gpus
        ):
            yield
            return
        ended = threading.Event()

        def sample() -> None:
            with suppress(GateError):  # the test meets the same error
                while not ended.wait(_SAMPLE_SECONDS):
                    self._sample(lease)
                self._sample(lease)

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield
        finally:
            ended.set()
            sampler.join()
