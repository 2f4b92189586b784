"""What a config would do to the fleet, from each node's own checks under it."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator
from typing import Any, TypedDict

from gate.config.cluster import Config
from gate.config.foreign import conform, shape
from gate.config.setup import Setup
from gate.config.values import parse_nodes
from gate.fleet.shapes import CHECK
from gate.fleet.ssh import ask, require_ssh, without_name
from gate.model.catalogue import rank
from gate.model.errors import GateError
from gate.model.finding import DRAINING
from gate.model.nodeset import fold
from gate.model.record import Verdict
from gate.policy.cap import cap_for

Document = dict[str, Any]
_ANSWER = shape({"check": CHECK})


class Counted(TypedDict):
    nodes: str
    count: int


class Unreachable(Counted):
    why: str


class WouldDrain(Counted):
    profile: str
    size: int
    observing: str | None
    cap: dict[str, int]
    over_cap: int


class Preview(TypedDict):
    nodes: str
    verdict: Verdict | None
    groups: list[Document]  # each the document of gate check, with nodes and count for its node
    drains: list[WouldDrain]
    unreachable: list[Unreachable]


def _check_all(
    setup: Setup, config: Config, nodes: list[str], full: bool
) -> Iterator[tuple[str, Document | str]]:
    """The config travels with the question, so the nodes need no copy, and each release reads it for itself."""
    text = ""
    if os.path.exists(setup.config):
        with open(setup.config, encoding="utf-8-sig") as file:
            text = file.read()
    question = {"ask": "preview", "config": text, "full": full}
    for node, answer in ask(config, setup, dict.fromkeys(nodes, question)):
        try:
            yield node, answer if isinstance(answer, str) else conform(_ANSWER, answer)["check"]
        except GateError as error:
            yield node, str(error)


def _named(nodes: Collection[str]) -> Counted:
    return {"nodes": fold(nodes), "count": len(nodes)}


def _groups(results: dict[str, Document]) -> list[Document]:
    """Like results as one, the worst first. Which GPUs happen to idle makes no difference."""
    alike: dict[str, list[str]] = {}
    for node, result in results.items():
        findings = [finding for finding in result["findings"] if finding["severity"] != "info"]
        shared = {key: value for key, value in {**result, "findings": findings}.items() if key != "node"}
        alike.setdefault(json.dumps(shared), []).append(node)
    groups = [{**_named(nodes), **json.loads(text)} for text, nodes in alike.items()]
    return sorted(groups, key=lambda each: (("fail", "warn", "pass").index(each["verdict"]), -each["count"]))


def _drains(config: Config, results: dict[str, Document]) -> Iterator[WouldDrain]:
    """For each profile, as if all of its nodes enforced and none were drained yet."""
    failing: dict[str, dict[str, str]] = {}
    for node, result in results.items():
        checks = [finding["check"] for finding in result["findings"] if finding["severity"] in DRAINING]
        if checks and (profile := config.profile_for(node)):
            failing.setdefault(profile.name, {})[node] = min(checks, key=rank)
    for name, nodes in failing.items():
        size = len(parse_nodes(config.profiles[name].nodes))
        cap, drained = cap_for(config.settings_for(next(iter(nodes))).max_drained, size), dict[str, str]()
        for node, check in nodes.items():
            if cap.has_room(drained, check):
                drained[node] = check
        yield {
            "profile": name,
            "size": size,
            **_named(nodes),
            "observing": fold(node for node in nodes if not config.settings_for(node).enforcing) or None,
            "cap": cap._asdict(),
            "over_cap": len(nodes) - len(drained),
        }


def preview(setup: Setup, nodes: list[str], full: bool) -> Preview:
    """Checks the nodes under this config. The verdict is null if none fails and not all answer."""
    config = setup.load()
    require_ssh(config)
    answers = dict(_check_all(setup, config, nodes, full))
    results = {node: answer for node, answer in answers.items() if isinstance(answer, dict)}
    causes: dict[str, list[str]] = {}
    for node, answer in answers.items():
        if isinstance(answer, str):
            causes.setdefault(without_name(answer, node), []).append(node)
    groups = _groups(results)
    worst = groups[0]["verdict"] if groups else None
    return {
        "nodes": fold(nodes),
        "verdict": worst if worst == "fail" or not causes else None,
        "groups": groups,
        "drains": list(_drains(config, results)),
        "unreachable": [{**_named(names), "why": why} for why, names in causes.items()],
    }
