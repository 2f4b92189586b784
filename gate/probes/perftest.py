"""ib_write_bw and ib_write_lat between two rail ends. Data flows from the sender, perftest's client."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from gate.model.catalogue import ALL_RAILS, BANDWIDTH, GPU_MEMORY, LATENCY
from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.policy.proof import Trial
from gate.probes.expected import among_peers, together_marks
from gate.probes.host import Finished, Run
from gate.probes.perftest_output import bandwidth_rows, latency_rows
from gate.probes.records import Invocation, RailEnd, Result, Verdict, missing
from gate.probes.step import Assignment, FleetLevels, Step, shortfall
from gate.probes.toolkit import Toolkit

WITH_CUDA, _DMABUF = "--use_cuda_bus_id", "--use_cuda_dmabuf"
_HEAD_START = 0.2
_LAST_WORDS = 2.0
_REFUSED = re.compile(r"Couldn't connect to ")
_WIRE = re.compile(
    r"Failed status \d+|Failed to modify QP \d+ to RTR|Unable to Connect the HCA's through the link"
    r"|Port number \d+ state is \w+"
)
_CAUSE = re.compile(
    r"(Couldn't (?!read remote)|IB device |Found Incompatibility|Address family|Unsupported|DMA-BUF is"
    r"|cu\w{1,40} failed|failed to run|unrecognized option).{0,160}"
)
_PEER_LEFT = re.compile(r"Couldn't read remote address|Couldn't connect to |Failed to exchange data")


class Settings(NamedTuple):
    """The defaults fill a 400G port. With 8 rails, both directions and all at once send for 56 s in all."""

    message_bytes: int = 8 * 2**20
    queue_pairs: int = 4
    seconds: int = 3
    together_seconds: int = 8  # Longer, so that the measured parts overlap though the rails start apart.
    iterations: int | None = None  # For each queue pair, in place of the two durations.
    latency_bytes: int = 2
    latency_iterations: int = 10_000
    base_port: int = 18515
    patience: float = 15  # A run's deadline is its duration plus this.
    extra_arguments: tuple[str, ...] = ()  # A site's traffic class or service level, for both ends.


class Side(NamedTuple):
    toolkit: Toolkit
    end: RailEnd


class _Test(NamedTuple):
    probe: str
    tool: str
    message_bytes: int
    arguments: list[str]
    seconds: int
    read: Callable[[str], Verdict]
    gpu_memory: bool = False


DEFAULTS = Settings()


def bandwidth(sender: Side, receiver: Side, settings: Settings = DEFAULTS) -> Result:
    """One rail, one direction. The figure is gbps."""
    return _run(_bandwidth_test("bandwidth", settings, settings.seconds), sender, receiver, settings)


def gpu_bandwidth(sender: Side, receiver: Side, settings: Settings = DEFAULTS) -> Result:
    """As bandwidth, from the memory of one end's GPU to the other's."""
    test = _bandwidth_test("gpu-bandwidth", settings, settings.seconds)._replace(gpu_memory=True)
    return _run(test, sender, receiver, settings)


def bandwidth_together(rails: Sequence[tuple[Side, Side]], settings: Settings = DEFAULTS) -> list[Result]:
    """Every (sender, receiver) at once, on TCP ports from base_port up. Results keep the order."""
    test = _bandwidth_test("bandwidth-together", settings, settings.together_seconds)
    with ThreadPoolExecutor(len(rails) or 1) as pool:
        runs = [
            pool.submit(_run, test, sender, receiver, settings._replace(base_port=port))
            for port, (sender, receiver) in enumerate(rails, settings.base_port)
        ]
    return [run.result() for run in runs]


def latency(sender: Side, receiver: Side, settings: Settings = DEFAULTS) -> Result:
    """The figures are typical_us, p99_us, p999_us, min_us, mean_us and max_us."""
    arguments = ["-n", str(settings.latency_iterations)]
    test = _Test("latency", "ib_write_lat", settings.latency_bytes, arguments, 0, _read_latency)
    return _run(test, sender, receiver, settings)


def _bandwidth_test(probe: str, settings: Settings, seconds: int) -> _Test:
    if settings.iterations:
        length, seconds = ["-n", str(settings.iterations)], 0
    elif seconds < 3:
        raise GateError(f"a bandwidth test of {seconds} s is too short: the least is 3 s")
    else:
        length = ["-D", str(seconds), "-f", str(seconds * 3 // 8)]  # -f seconds at each end are not measured.
    arguments = ["-q", str(settings.queue_pairs), *length]
    return _Test(probe, "ib_write_bw", settings.message_bytes, arguments, seconds, _read_bandwidth)


def _read_bandwidth(output: str) -> Verdict:
    rows = bandwidth_rows(output)
    if not rows:
        return Verdict(Status.CRASHED, "ib_write_bw printed no figure")
    if not rows[-1].iterations:  # A timed run ends well even if the rail swallows everything.
        return Verdict(Status.FAILED, "no message was delivered")
    if not rows[-1].gbps:  # With -F, a failed timing of the CPU's clock gives 0.00 and exit status 0.
        return Verdict(Status.CRASHED, "ib_write_bw printed no figure: it could not time the CPU's clock")
    return Verdict(Status.OK, figures={"gbps": rows[-1].gbps})


def _read_latency(output: str) -> Verdict:
    rows = latency_rows(output)
    if not rows:
        return Verdict(Status.CRASHED, "ib_write_lat printed no figure")
    return Verdict(Status.OK, figures={k: v for k, v in rows[-1]._asdict().items() if k.endswith("_us")})


def _run(test: _Test, sender: Side, receiver: Side, settings: Settings) -> Result:
    clock, sides = time.monotonic(), (sender, receiver)
    if verdict := missing({side.toolkit.host.name: _lack(test, side) for side in sides}):
        ends = [_invocation(side, "", None) for side in sides]
    else:
        both = _meet(test, sender, receiver, settings)
        verdict = judge(*both, test.read)
        ends = [_invocation(side, end.command, end.exit_status) for side, end in zip(sides, both)]
    return verdict.result(test.probe, ends, test.message_bytes, clock)


def _invocation(side: Side, command: str, exit_status: int | None) -> Invocation:
    end = side.end
    return Invocation(side.toolkit.host.name, command, exit_status, end.device, end.port, end.gid_index)


def _lack(test: _Test, side: Side) -> str | None:
    if test.tool not in side.toolkit.tools:
        return f"{test.tool} is not installed"
    if test.gpu_memory and (test.tool, WITH_CUDA) not in side.toolkit.options:
        return f"{test.tool} was built without CUDA"
    if test.gpu_memory and not side.end.gpu:
        return f"{side.end.device} has no GPU"
    return None


def _argv(test: _Test, side: Side, server_address: str, settings: Settings) -> list[str]:
    toolkit, end = side
    argv = [*toolkit.pinning(end), toolkit.tools[test.tool], "-d", end.device, "-i", str(end.port)]
    if end.gid_index is not None:
        argv += ["-x", str(end.gid_index)]
    if end.gid_ipv6:
        argv.append("--ipv6")
    if ":" in server_address:
        argv.append("--ipv6-addr")
    # Without --report_gbits the figure is in MiB/s, whose two decimals still resolve a crawling rail.
    argv += ["-p", str(settings.base_port), "-F", "-s", str(test.message_bytes), *test.arguments]
    if test.gpu_memory:
        argv.append(f"{WITH_CUDA}={end.gpu}")
        if not toolkit.peer_memory and (test.tool, _DMABUF) in toolkit.options:
            argv.append(_DMABUF)
    return [*argv, *settings.extra_arguments]


def _meet(test: _Test, sender: Side, receiver: Side, settings: Settings) -> tuple[Finished, Finished]:
    """A server takes one TCP connection, so nothing may probe its port: a refused client starts again."""
    address, deadline = receiver.toolkit.host.address, test.seconds + settings.patience
    client_argv = [*_argv(test, sender, address, settings), address]
    # The server outlives the last client, or its going would read as a failed wire.
    lifetime = deadline + 2 * settings.patience
    server = Run(receiver.toolkit.host, _argv(test, receiver, address, settings), lifetime)
    last_try = time.monotonic() + settings.patience
    try:
        while True:
            gone = server.ends_within(_HEAD_START)
            client = Run(sender.toolkit.host, client_argv, deadline).wait()
            if gone or not client.saying(_REFUSED) or time.monotonic() >= last_try:
                break
        server.ends_within(_LAST_WORDS if client.exit_status else settings.patience)
    finally:
        server_end = server.stop()
    return client, server_end


def judge(client: Finished, server: Finished, read: Callable[[str], Verdict] = _read_bandwidth) -> Verdict:
    """One end's failure makes the other fail too, so the order here goes from causes to their effects."""
    ends = (client, server)
    for end in ends:
        if end.died or (end is server and end.timed_out and not client.timed_out):
            return end.breakdown(_CAUSE)
    for end in ends:
        if words := end.saying(_WIRE):
            return Verdict(Status.FAILED, words)
    failed = [end for end in ends if end.exit_status and not end.stopped]
    if failed:
        return min(failed, key=lambda end: (bool(end.saying(_PEER_LEFT)), end.timed_out)).breakdown(_CAUSE)
    if server.stopped:
        return server.crash("the server did not end with its client")
    try:
        return read(client.output)
    except GateError as error:
        return client.crash(str(error))


def _sides(work: Assignment, rail: str) -> tuple[Side, Side]:
    a, b = (Side(node.toolkit, node.reading.end(rail)) for node in work.nodes)
    return (b, a) if work.backwards else (a, b)


def _settings(work: Assignment) -> Settings:
    options = tuple(work.rules.perftest_options)
    return Settings(base_port=work.base_port, patience=work.rules.patience, extra_arguments=options)


def _on_one_rail(probe: Callable[[Side, Side, Settings], Result]) -> Callable[[Assignment], Result]:
    return lambda work: probe(*_sides(work, work.rails[0]), _settings(work))


def _on_all_rails(work: Assignment) -> list[Result]:
    return bandwidth_together([_sides(work, rail) for rail in work.rails], _settings(work))


def _judge_rail(work: Assignment, result: Result) -> list[Trial]:
    mark = work.gpu_mark if work.step == GPU_MEMORY else work.mark
    return [work.trial(result, result.figures.get("gbps"), mark(work.rails[0]), "Gb/s")]


def _compare_rails(trials: Sequence[Trial], fleet: FleetLevels) -> Iterator[Trial]:
    for trial in trials:
        if not trial.expected:
            why = "neither the profile nor the port gives a rate to expect"
        else:
            siblings = [each.value for each in trials if each.expected == trial.expected and each.value]
            mark = among_peers(trial.expected, siblings, fleet.get((str(trial.rail), trial.expected)))
            slow = shortfall(trial.value, mark, "Gb/s")
            why = slow and f"{slow}, going by its siblings and the fleet"
        yield trial._replace(why=trial.why or why)


def _judge_latency(work: Assignment, result: Result) -> list[Trial]:
    typical, tail = work.rules.latency_us, work.rules.latency_p99_us
    trial = work.trial(result, result.figures.get("p99_us"), None, "us")._replace(expected=tail)
    for name, key, limit in (("99 %", "p99_us", tail), ("typical", "typical_us", typical)):
        if result.figures.get(key, 0) > limit:
            return [trial._replace(why=f"{name} {result.figures[key]:g} us, expected at most {limit:g}")]
    return [trial]


def _judge_all_rails(work: Assignment, results: Sequence[Result]) -> Iterator[Trial]:
    reading = work.nodes[0].reading
    links = {rail: reading.links(reading.rails[rail]) for rail in work.rails}
    marks = together_marks({rail: work.mark(rail) or 0 for rail in work.rails}, links)
    for rail, result in zip(work.rails, results):
        trial = work.trial(result, result.figures.get("gbps"), marks[rail], "Gb/s")
        hint = "; good alone, so look at PCIe and placement" if trial.why and trial.value is not None else ""
        yield trial._replace(rail=rail, why=trial.why + hint)


_write_bw = partial(Step, tool="ib_write_bw", package="perftest", both_ways=True)
STEPS = [
    _write_bw(
        BANDWIDTH, run=_on_one_rail(bandwidth), judge=_judge_rail, compare=_compare_rails, required=True
    ),
    Step(LATENCY, "ib_write_lat", "perftest", _on_one_rail(latency), _judge_latency),
    _write_bw(ALL_RAILS, run=_on_all_rails, judge=_judge_all_rails, rails="all"),
    _write_bw(
        GPU_MEMORY,
        run=_on_one_rail(gpu_bandwidth),
        judge=_judge_rail,
        needs_gpu=True,
        options=(WITH_CUDA, _DMABUF),
        needs_option=WITH_CUDA,
    ),
]
