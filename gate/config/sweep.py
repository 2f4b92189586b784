"""The config's [sweep] table."""

from gate.config import values
from gate.config.values import absolute_path, number, one_of, seconds, table


# A hook may load the config, so the probes are imported only for a table that names a tool or a step.
def _tool_paths(value: object) -> object:
    from gate.probes.registry import TOOLS

    return table(dict.fromkeys(TOOLS, absolute_path))(value)


def _optional_step(value: object) -> object:
    from gate.probes.registry import OPTIONAL_STEPS

    return one_of(*OPTIONAL_STEPS)(value)


_OPTION = values.matching(r"-[^\0]+", 'one option in one word, such as "--qos=high"')
PERFTEST_OPTIONS = [_OPTION]
SWEEP = table(
    {
        "budget": seconds(),
        "share": values.count_or_share,
        "max_pairs": number(1, 256, whole=True),
        "job_time": seconds(60, 86400),
        "start_wait": seconds(2, 3600),
        "partner_wait": seconds(0, 86400),
        "own_rails": bool,
        "back_off": seconds(),
        "hold_drains": number(2, whole=True),
        "hold_days": number(),
        "partition": values.matching(r"[^\s,\0]+(,[^\s,\0]+)*", 'a partition, or several as in "a,b"'),
        "job_options": [_OPTION],
        "python": absolute_path,
        "mpi": values.name,
        "tools": _tool_paths,
        "skip": [_optional_step],
        "perftest_options": PERFTEST_OPTIONS,
        "base_port": number(1024, 57000, whole=True),
        "patience": seconds(1, 600),
        "latency_us": number(),
        "latency_p99_us": number(),
        "remedies": values.by_check(values.command, '{ "pcie.acs" = ["/usr/bin/gate", "acs", "clear"] }'),
        "remedy_time": seconds(1, 3600),
    }
)
