"""From what an acceptance has seen of a node to its result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gate.blame.batch import LATENCY_SHARE, Batch, Cabling, NodeRecord, Test
from gate.blame.peers import Key, Peers, merit
from gate.fabric.finding import FabricFinding
from gate.model.acceptance import AT_SIZE, FABRIC, AcceptedJson, AcceptResult, FigureJson
from gate.model.catalogue import BANDWIDTH
from gate.model.text import first_few, name_order
from gate.policy.trials import Figure, Trial, gpu_failures

_SHOWN = 4


def _rounded(figure: Figure, value: float | None) -> float | None:
    return float(f"{merit(figure, value):.5g}") if value else value


def _in_short(texts: Sequence[str]) -> str | None:
    return "; ".join(first_few(texts, _SHOWN)) or None


def _follows_from(test: Test, others: Sequence[Test]) -> bool:
    """A rail that is slow alone is slow in every other step, and one that is slow at all sizes at each."""
    step, target = test
    slow_rails = [rail for name, rail in others if name == BANDWIDTH]
    usual = step.partition(AT_SIZE)[0]
    by_rail = step != BANDWIDTH and (target in slow_rails or (not target and bool(slow_rails)))
    return by_rail or (usual != step and (usual, target) in others)


class _Verdict:
    def __init__(self, record: NodeRecord, batch: Batch, peers: Peers) -> None:
        self.record, self.node, self.batch, self.peers = record, record.node, batch, peers
        self.failures, self.doubts = list(record.failures), list(record.doubts)
        self.warnings, self.trials = list(record.warnings), list(record.trials)
        self.results, self.dips = batch.results[self.node], batch.own_dips(self.node)
        self.bad = set(batch.open[self.node])

    def place(self, test: Test) -> str:
        step, target = test
        if target in self.record.rails:
            return f"{step} on rail {target} ({self.record.rails[target]})"
        return f"{step} of GPU {target}" if target else step

    def words(self, trials: Sequence[Trial]) -> str:
        partners = dict.fromkeys(filter(None, (trial.partner(self.node) for trial in trials)))
        worst = ([trial for trial in trials if trial.is_evidence] or trials)[-1]
        return worst.complaint(self.node) + (
            f" (with {', '.join(list(partners)[:_SHOWN])})" if partners else ""
        )

    def judge_steps(self) -> None:
        self.failures += [gap.why for gap in gpu_failures(self.node, self.trials)]
        self.warnings += [f.line() for trial in self.trials for f in trial.findings if f.severity == "warn"]
        paired = [test for test in self.results if test in self.batch.paired_doubts(self.node)]
        for test in (test for test in self.results if test in self.batch.open[self.node]):
            trials = list(self.results[test].values())
            among = paired if test in paired else [other for other in self.bad if other not in paired]
            if _follows_from(test, among) or all(self.node in trial.failing_gpus for trial in trials):
                continue
            why = f"{self.place(test)}: {self.words(trials)}"
            witnessed = test not in paired or any(self.batch.is_witness(n, [test]) for n in self.record.met)
            if not any(trial.is_evidence for trial in trials) or not (witnessed or self.record.retested):
                self.doubts.append(why)
            else:
                self.failures.append(why if witnessed else f"{why}; no partner passed it either")

    def judge_paths(self) -> None:
        """A pair can be slow although both of its nodes pass with others."""
        for test, met in self.results.items():
            slow = [
                t for n, t in met.items() if t.why and t.figures and n and self.batch.is_witness(n, [test])
            ]
            if slow and test[0] == BANDWIDTH and test not in self.bad:
                self.warnings.append(
                    f"{self.place(test)}: {self.words(slow)}; good with others, so look at the fabric"
                )

    def judge_load(self) -> None:
        for test, dips in self.dips.items():
            trials, runs = [dip.trial for dip in dips], self.record.load_runs[test]
            why = f"{self.place(test)} in {len(dips)} of {runs} rounds under load: {self.words(trials)}"
            if failed := gpu_failures(self.node, trials):
                self.failures += [f"under load, {gap.why}" for gap in failed]
            elif not self.batch.fails_under_load(self.node, test, dips):
                self.warnings.append(why)
                continue
            else:
                (self.failures if any(trial.is_evidence for trial in trials) else self.doubts).append(why)
            self.bad.add(test)

    def figures(self) -> Iterator[FigureJson]:
        seen: dict[Key, tuple[Trial, Figure]] = {
            (trial.step, figure.place, figure.name): (trial, figure)
            for trial in self.trials
            for figure in trial.figures
        }
        least = dict(self.record.least)
        for trial in (dip.trial for dips in self.dips.values() for dip in dips):
            for figure in trial.figures:
                key, value = (trial.step, figure.place, figure.name), merit(figure, figure.value)
                least[key] = min(value, least.get(key, value))
        for key, (trial, figure) in seen.items():
            if (best := self.batch.best[self.node].get(key)) is None:
                continue  # it has come since the batch was made
            figure = figure._replace(value=_rounded(figure, best) or 0)
            mark = self.peers.mark(trial.step, figure, trial.nodes)
            marks = list(filter(None, (mark, self.batch.mark(trial.step, figure))))
            failed = (trial.step, trial.rail or trial.gpu or "") in self.bad
            shown = [figure, figure._replace(value=_rounded(figure, least.get(key, best)) or 0)][: 1 + failed]
            bad = any(each.misses(limit) for each in shown for limit in marks)
            yield FigureJson(
                step=trial.step,
                place=figure.place,
                label=figure.label,
                unit=figure.unit,
                lower_is_better=figure.at_most,
                value=figure.value,
                mark=mark and float(f"{mark:.5g}"),
                batch=_rounded(figure, self.batch.levels.get(key)),
                fleet=_rounded(figure, self.peers.usual(key)),
                under_load=_rounded(figure, least.get(key)),
                verdict="bad" if bad else "good" if marks else "unjudged",
            )


def _slower_than_the_fleet(figures: Sequence[FigureJson]) -> list[str]:
    """Shows a batch whose latency is high as a whole. Its partners may only be farther apart, so this warns."""
    slow = dict.fromkeys(
        f["step"].partition(AT_SIZE)[0]
        for f in figures
        if f["lower_is_better"]
        and f["verdict"] != "bad"
        and f["fleet"]
        and LATENCY_SHARE * f["value"] > f["fleet"]
    )
    advice = "Compare the BIOS and CPU settings, and the switches between the partners"
    return [f"{step} is more than twice that of the profile's nodes in service. {advice}" for step in slow]


def has_failed(record: NodeRecord, batch: Batch) -> bool:
    return bool(_judged(record, batch, Peers()).failures)


def _judged(record: NodeRecord, batch: Batch, peers: Peers) -> _Verdict:
    verdict = _Verdict(record, batch, peers)
    verdict.judge_steps()
    verdict.judge_paths()
    verdict.judge_load()
    return verdict


def judge_cabling(
    node: str, findings: Sequence[FabricFinding], earlier: Sequence[FabricFinding] = ()
) -> Cabling:
    """A finding about several nodes may be their switch's, and Slurm's topology is no fault of the hardware."""
    own = [(f, f"{f.line()}. {f.action}") for f in findings if node in f.nodes]
    wired = [(finding, words) for finding, words in own if finding.check != "fabric.topology"]
    return Cabling(
        failures=[words for finding, words in wired if finding.node],
        doubts=[words for finding, words in wired if not finding.node],
        warnings=[words for finding, words in own if finding.check == "fabric.topology"]
        + [f"before the tests, {finding.line()}" for finding in earlier if node in finding.nodes],
    )


def conclude(
    record: NodeRecord, batch: Batch, peers: Peers, due: Mapping[str, str], unfinished: str | None
) -> AcceptedJson:
    """due says of each test why it has not run, should that be so, and unfinished why the run has not ended."""
    verdict, cabling = _judged(record, batch, peers), record.cabling
    failures = list(dict.fromkeys([*verdict.failures, *cabling.failures]))
    doubts = list(dict.fromkeys(filter(None, [unfinished, *verdict.doubts, *cabling.doubts])))
    ran = dict.fromkeys(step for step, _ in verdict.results)
    passed = list(record.passed)
    if not (cabling.unread or cabling.failures or cabling.doubts):
        passed.append(FABRIC)
    reasons = {**due, **record.not_tested, **({FABRIC: cabling.unread} if cabling.unread else {})}
    not_tested = {what: why for what, why in reasons.items() if what not in ran and what not in passed}
    untried = [rail for rail in record.rails if (BANDWIDTH, rail) not in verdict.results]
    if untried and not (failures or doubts):
        why = not_tested.get(BANDWIDTH, "it had no partner for that")
        doubts.append(
            f"{BANDWIDTH} was not tested on rail {', '.join(sorted(untried, key=name_order))}: {why}"
        )
    figures = list(verdict.figures())
    verdict.warnings += _slower_than_the_fleet(figures)
    unjudged = dict.fromkeys(figure["step"] for figure in figures if figure["verdict"] == "unjudged")
    result: AcceptResult = "failed" if failures else "untested" if doubts else "passed"
    caveat = f"not tested: {', '.join(not_tested)}" if not_tested else None
    troubled = {step for step, _ in verdict.bad}
    return AcceptedJson(
        node=record.node,
        result=result,
        why=_in_short(failures) or _in_short(doubts) or caveat,
        profile=record.profile,
        state=record.state,
        failures=failures,
        doubts=doubts,
        warnings=list(dict.fromkeys([*verdict.warnings, *cabling.warnings])),
        not_tested=[{"what": what, "why": why} for what, why in not_tested.items()],
        passed=[*passed, *(step for step in ran if step not in troubled and step not in unjudged)],
        partners=list(record.met),
        load_rounds=record.load_rounds,
        figures=figures,
        parts=record.parts,
    )
