"""psutil on this machine's real processes."""

import resource
import subprocess
from contextlib import ExitStack

import pytest

from gate.node.host import read_processes
from gate.node.source import Source

pytestmark = pytest.mark.system
USER, OTHER_USER = 61001, 61002


def test_limits_services_and_strays():
    with ExitStack() as running:

        def start(name, script="", **how):
            """A shell under that name, which says when it runs and ends with its input."""
            script = f"printf {name} >/proc/self/comm; {script or 'echo $$; read _'}; :"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = running.enter_context(subprocess.Popen(["sh", "-c", script], **pipes, **how))
            return int(process.stdout.readline())

        start("slurmd", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 4096)))
        start("nv-fabricmanager")
        in_job = start("slurmstepd", f"setpriv --reuid={USER} sh -c 'echo $$; read _'")
        stray = start("posing-service", user=OTHER_USER)
        found = read_processes(Source("/"))

    assert found.memlock == 4096
    assert found.runs("nv-fabricmanager") and not found.runs("posing-service")
    assert stray in found.strays and in_job not in found.strays
