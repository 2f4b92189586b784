"""ib_write_bw and ib_write_lat between two rail ends. Data flows from the sender, perftest's client."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gate.model.errors import GateError
from gate.model.sweep import Status
from gate.probes.cuda import gpu_failure
from gate.probes.host import Finished, Run
from gate.probes.perftest_output import bandwidth_rows, latency_rows
from gate.probes.records import Invocation, RailEnd, Result, Verdict, missing
from gate.probes.toolkit import Toolkit

WITH_CUDA, DMABUF, DATA_DIRECT = "--use_cuda_bus_id", "--use_cuda_dmabuf", "--use_data_direct"
# The long forms of the options that the gate gives too. perftest refuses an option that is repeated.
_SHORT_FORMS = {
    **{"--connection": "-c", "--gid-index": "-x", "--qp": "-q", "--size": "-s"},
    **{"--iters": "-n", "--duration": "-D", "--margin": "-f", "--CPU-freq": "-F"},
}
_BANDWIDTH_ONLY = ("-q", "-s", "-n", "-D", "-f")
_HEAD_START = 0.2
_LAST_WORDS = 2.0
_REFUSED = re.compile(r"Couldn't connect to ")
_WIRE = re.compile(
    r"Failed status \d+|Failed to modify QP \d+ to RTR|Unable to Connect the HCA's through the link"
    r"|Port number \d+ state is \w+"
)
_NO_ROUTE = re.compile(r"Failed to modify QP (\d+ )?to RTR")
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
    extra_arguments: tuple[str, ...] = ()  # A site's, for both ends. Each replaces the gate's own.


class Side(NamedTuple):
    toolkit: Toolkit
    end: RailEnd


class _Test(NamedTuple):
    probe: str
    tool: str
    message_bytes: int
    arguments: Mapping[str, int]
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
    arguments = {"-n": settings.latency_iterations}
    test = _Test("latency", "ib_write_lat", settings.latency_bytes, arguments, 0, _read_latency)
    return _run(test, sender, receiver, settings)


def _bandwidth_test(probe: str, settings: Settings, seconds: int) -> _Test:
    if settings.iterations:
        length, seconds = {"-n": settings.iterations}, 0
    elif seconds < 3:
        raise GateError(f"a bandwidth test of {seconds} s is too short: the least is 3 s")
    else:
        length = {"-D": seconds, "-f": seconds * 3 // 8}  # -f seconds at each end are not measured.
    arguments = {"-q": settings.queue_pairs, **length}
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
        if all(side.end.gid_index is None for side in sides) and any(end.saying(_NO_ROUTE) for end in both):
            # A port may demand a global route header, which sysfs does not show and perftest ignores.
            sender, receiver = sides = _with_gid(sender), _with_gid(receiver)
            both = _meet(test, sender, receiver, settings)
        verdict = judge(*both, test.read)
        ends = [_invocation(side, end.command, end.exit_status) for side, end in zip(sides, both)]
    return verdict.result(test.probe, ends, test.message_bytes, clock)


def _with_gid(side: Side) -> Side:
    return side._replace(end=side.end._replace(gid_index=0))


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


def has_data_direct(toolkit: Toolkit) -> bool:
    return ("ib_write_bw", DATA_DIRECT) in toolkit.options


def _option(word: str) -> str:
    name = word.partition("=")[0] if word.startswith("--") else word[:2]
    return _SHORT_FORMS.get(name, name)


def at_size(settings: Settings, size: int) -> Settings:
    """With this message size, whichever the site's options give."""
    options = tuple(word for word in settings.extra_arguments if _option(word) != "-s")
    return settings._replace(message_bytes=size, latency_bytes=size, extra_arguments=options)


def _own_options(test: _Test, side: Side, server_address: str, settings: Settings) -> list[list[str]]:
    toolkit, end = side
    options = [["-d", end.device], ["-i", str(end.port)]]
    if end.efa:
        options += [["-c", "SRD"], ["-x", "0"]]
    elif end.gid_index is not None:
        options.append(["-x", str(end.gid_index)])
    if end.gid_ipv6:
        options.append(["--ipv6"])
    if ":" in server_address:
        options.append(["--ipv6-addr"])
    # Without --report_gbits the figure is in MiB/s, whose two decimals still resolve a crawling rail.
    options += [["-p", str(settings.base_port)], ["-F"], ["-s", str(test.message_bytes)]]
    options += [[name, str(value)] for name, value in test.arguments.items()]
    if test.gpu_memory:
        options.append([f"{WITH_CUDA}={end.gpu}"])
        if end.data_direct and has_data_direct(toolkit):
            options += [[DMABUF], [DATA_DIRECT]]
        elif not toolkit.peer_memory and (test.tool, DMABUF) in toolkit.options:
            options.append([DMABUF])
    return options


def _argv(test: _Test, side: Side, server_address: str, settings: Settings) -> list[str]:
    unfit = _BANDWIDTH_ONLY if test.probe == "latency" else ()
    sites = [word for word in settings.extra_arguments if _option(word) not in unfit]
    replaced = set(map(_option, sites))
    if "-n" in replaced:
        replaced |= {"-D", "-f"}
    own = _own_options(test, side, server_address, settings)
    kept = (word for option in own if _option(option[0]) not in replaced for word in option)
    return [*side.toolkit.pinning(side.end), side.toolkit.tools[test.tool], *kept, *sites]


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
        if end.exit_status and (words := gpu_failure(end.output)):
            return end.gpu_failure(words)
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
