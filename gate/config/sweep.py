"""The config's [sweep] table."""

from typing import Any

from voluptuous import Invalid

from gate.config import values
from gate.config.values import absolute_path, number, one_of, seconds, table


# A hook may load the config, so the probes are imported only for a table that names a tool or a step.
def _tool_paths(value: object) -> object:
    from gate.probes.registry import TOOLS

    return table(dict.fromkeys(TOOLS, absolute_path))(value)


def _optional_step(value: object) -> object:
    from gate.probes.registry import OPTIONAL_STEPS

    return one_of(*OPTIONAL_STEPS)(value)


def _remedy(value: object) -> object:
    """One command, or a list of steps in which each command is a list of its own."""
    from gate.model.remedy import PERSON, REBOOT, RESET

    words = (RESET, REBOOT, PERSON)
    listed = [value] if value in words else value
    if not (isinstance(listed, list) and listed) or str(listed[0]).startswith("/"):
        return values.command(value)
    steps = [values.command(step) if isinstance(step, list) else step for step in listed]
    for index, step in enumerate(steps):
        if not isinstance(step, list) and step not in words:
            kinds = 'a step is "reset", "reboot", "person", or a command with an absolute path, in a list of its own'
            raise Invalid(f"{kinds}, not {step!r}{values.likely(str(step), words)}")
        if step in steps[:index]:
            raise Invalid(f"{step!r} is listed twice, and each step is taken once in a drain")
    if PERSON in steps[:-1]:
        raise Invalid('"person" must be the last step')
    return steps


_OPTION = values.matching(r"-[^\0]+", 'one option in one word, such as "--qos=high"')
PERFTEST_OPTIONS = [_OPTION]
SWEEP_KEYS: dict[Any, Any] = {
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
    "remedies": values.by_check(_remedy, '{ "pcie.acs" = ["/usr/bin/gate", "acs", "clear"] }'),
    "remedy_time": seconds(1, 3600),
    "reset_command": values.command,
    "remedies_per_day": number(0, 1000, whole=True),
    "max_reboots": number(1, whole=True),
    "reboot_time": seconds(1, 86400),
}
SWEEP = table(SWEEP_KEYS)
