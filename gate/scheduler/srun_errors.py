"""Says in a sentence why an srun has failed, from the last lines that it printed."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gate.model.job import ADMIN_COMMENT

_PREFIX = re.compile(r"^(?:(?:srun|slurmstepd(?:-\S+)?|error|fatal|\[[\dT:.-]+\]):? +)+")
# The first that any line matches gives the sentence, and {0} in it is the pattern's group.
_CAUSES = {
    rf"{ADMIN_COMMENT}(node \S+ failed \S+)": "the gate's prolog refused it, since {0}",
    r"execve\(\): (.+): No such file": "{0} is not installed on the node",
    r"execve\(\): (.+): Permission denied": "{0} may not be run on the node",
    r"No module named '?gate\b": "slurm-gate is not installed for that Python on the node",
    "Unable to contact slurm controller": "Slurm's controller did not answer",
    "Socket timed out": "Slurm did not answer in time",
    r"Node failure on (\S+)": "Slurm has lost contact with {0}",
    "DUE TO NODE FAILURE": "Slurm has lost contact with one of its nodes",
    "DUE TO TIME LIMIT|exceeded its time limit": "it reached its time limit",
    "DUE TO PREEMPTION": "it was preempted",
    "Out Of Memory|oom.kill": "it ran out of memory",
    r"Task launch for \S+ failed on node (.+)": "slurmd could not start it on {0}",
    "Something is wrong with the boot|are still not ready": "a prolog failed, or a node did not boot",
    "Requested nodes are busy": "the nodes did not become free in time",
    "Required node not available": "a node that it needs is down, drained or reserved",
    r"\*\*\* .*CANCELLED|Force Terminated|has been revoked|Job step aborted": "it was cancelled",
}
_REFUSAL = re.compile(
    r"(?:Unable to allocate resources|allocation failure|Unable to create step for job \d+): "
)
_TASK_END = re.compile(r"\S+: tasks? [\d,-]+: (?:Exited with exit code (\d+)|(.+))")


def _lowered(text: str) -> str:
    return text[:1].lower() + text[1:] if text[1:2].islower() else text


def cause(printed: Iterable[str]) -> str:
    """Words that no pattern knows, such as a job_submit plugin's or a traceback's last line, are passed on."""
    lines = [line for each in printed if (line := _PREFIX.sub("", each.strip()[:300]))]
    for pattern, words in _CAUSES.items():
        if match := next(filter(None, (re.search(pattern, line) for line in lines)), None):
            return words.format(*match.groups())
    if refusal := next((line for line in lines if _REFUSAL.match(line)), None):
        # A plugin's own message comes first, and Slurm then adds a vague one.
        said = [*lines[: lines.index(refusal)][-2:], _lowered(_REFUSAL.sub("", refusal))]
        return "; ".join(said)
    own = [line for line in lines if not _TASK_END.fullmatch(line)]
    ends = [match for line in lines if (match := _TASK_END.fullmatch(line))]
    if not ends:
        return "; ".join(own[-3:]) or "srun gave no reason"
    status, signal = ends[0].groups()
    ending = f"its task ended with exit status {status}" if status else f"its task was ended ({signal})"
    return f'{ending} after "{own[-1]}"' if own else ending
