"""The site's short checks in the hooks: statuses, time-outs, intervals, node sets and JSON."""

import json
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.checks.host import judge_site_check
from gate.config.cluster import parse
from gate.fleet.status import node_status
from gate.model.errors import GateError
from gate.model.finding import Finding, Unknown
from gate.model.health import Result
from gate.store.ledger import LedgerFile
from tests.lab import faults
from tests.lab.hooked import GPU, RAIL
from tests.lab.hung_mount import hung_mount
from tests.lab.slurm import wait_for, write_script

JSON_CHECK = {"name": "x", "critical": [2], "output": "json"}


def configure(node, body, more=""):
    """Returns a function that counts the check's runs."""
    runs = node.fleet.folder / "runs"
    runs.touch()
    script = write_script(node.fleet.folder / "check", f"echo >>{runs}\n{body}")
    node.fleet.configure(f'[[site_checks]]\nname = "scratch"\ncommand = ["{script}"]\n{more}')
    return lambda: len(runs.read_text())


def judged(output, status=0):
    return judge_site_check(JSON_CHECK, Result(status, output, ""), {GPU: "gpu0"})


@pytest.mark.parametrize(
    ("body", "more", "fails"),
    [
        ("exit 1", 'critical = "nonzero"', True),
        ("exit 226", 'critical = "nonzero"', True),
        ("no-such-program", 'critical = "nonzero"', False),
        ("kill -9 $$", 'critical = "nonzero"\non_timeout = "fail"', False),
        ("sleep 600", 'deadline = 0.1\ncritical = "nonzero"', False),
        ("sleep 600", 'deadline = 0.1\non_timeout = "fail"', True),
    ],
)
def test_what_fails_refuses_the_job_and_all_else_is_unknown_everywhere(node, body, more, fails):
    configure(node, body, f'hooks = ["prolog"]\n{more}')
    assert (node.prolog(), bool(node.reason)) == (fails, fails)
    status = node_status(node.setup, node.setup.settings())
    for document in (node.last, status["check"], json.loads(node.gate("check", "--json").out)):
        assert [each["check"] for each in document["unknown"]] == ["site.scratch"] * (not fails)
    # The sweep passes over a node whose check fails, and no prolog would ever run there again.
    assert (status["check"]["findings"], len(status["site_findings"])) == ([], fails)


def test_a_signal_is_named():
    assert judged("", -9) == [Unknown("site.x", None, "it was ended by signal 9")]


def test_a_program_that_is_missing_is_unknown_whatever_fails(node):
    node.fleet.configure('[[site_checks]]\nname = "a"\ncommand = ["/no/such"]\ncritical = [127]')
    node.healthcheck()
    assert (node.reason, node.last["unknown"][-1]["why"]) == (None, "/no/such: No such file or directory")


@pytest.mark.parametrize(
    ("content", "before", "words"),
    [
        (b"exit 2\n", [], "its first two bytes are not #!"),
        (b"\x7fELF for another CPU ((\n", [], "Exec format error"),
        (b"#!/bin/sh\r\nexit 2\r\n", [], "its #! line ends in a carriage return"),
        (None, ["/bin/sh", "-e"], "No such file or directory"),
        (None, [sys.executable], "No such file or directory"),
    ],
)
def test_a_script_that_cannot_be_started_drains_nothing(node, tmp_path, content, before, words):
    script = tmp_path / "check"
    if content:
        script.write_bytes(content)
        script.chmod(0o755)
    node.fleet.configure(f'[[site_checks]]\nname = "a"\ncommand = {json.dumps([*before, str(script)])}')
    node.healthcheck()
    assert (node.reason, node.last["unknown"][-1]["why"]) == (None, f"{script}: {words}")


def test_a_check_inherits_nothing_of_the_launchers_and_its_colours_are_dropped(node):
    configure(node, r"""printf '\033[31m%s\033[0m' "<$LC_CTYPE$( (yes | true) 2>&1)>"; exit 1""")
    node.healthcheck()
    assert node.last["findings"][0]["observed"] == "<>"


def test_a_fault_that_the_cap_has_put_off_goes_with_its_check(fleet):
    configure(fleet[1], "exit 2")
    for number in (1, 2, 3):
        fleet[number].healthcheck()
    configure(fleet[1], "exit 2", 'nodes = "n[1-2]"')
    faults.narrow(fleet[3], RAIL)
    fleet[3].healthcheck()
    assert [each.finding.check for each in LedgerFile(str(fleet[3].state)).read().faults] == ["pcie.width"]


@pytest.mark.system
@pytest.mark.parametrize("command", ['["/usr/bin/stat", "-f", "MOUNT"]', '["MOUNT/check"]'])
def test_on_a_hung_mount_one_process_sticks_and_no_hook_waits_for_it(node, tmp_path, command):
    def stuck():
        return [each for each in psutil.Process().children() if each.status() == psutil.STATUS_DISK_SLEEP]

    table = '[[site_checks]]\nname = "scratch"\nhooks = ["prolog"]\ndeadline = 1\ncommand = '
    with hung_mount(tmp_path / "mount") as mount:
        table += command.replace("MOUNT", mount)
        node.fleet.configure(table)
        assert [node.prolog() for _ in range(3)] == [False] * 3
        (process,) = stuck()
        node.fleet.configure(f'{table}\non_timeout = "fail"')
        assert node.prolog() and stuck() == [process]
        assert f"process {process.pid} of an earlier run is still stuck" in node.reason.fields["got"]
    wait_for(lambda: not stuck(), "the end of the process")
    runs = configure(node, "true")
    node.healthcheck()
    assert runs() == 1


def test_a_pass_or_a_warning_stands_for_the_interval_and_not_across_a_boot(node):
    runs = configure(node, "echo nearly full; exit 1", 'interval = "1h"\nhooks = ["prolog", "healthcheck"]')
    node.healthcheck()
    node.wait(3590)
    node.prolog()
    assert (runs(), node.found) == (1, [("site.scratch", None, "warn")])
    node.wait(20)
    node.healthcheck()
    node.healthcheck()
    assert runs() == 2
    faults.reboot(node, seconds_ago=10**7)
    node.healthcheck()
    assert runs() == 3


@pytest.mark.parametrize(("status", "each_time"), [(2, 2), (3, 1)])
def test_a_failure_or_an_unknown_is_read_again_within_the_interval(node, status, each_time):
    runs = configure(node, f"exit {status}", 'interval = "1h"')
    node.healthcheck()
    node.healthcheck()
    assert runs() == 2 * each_time


def test_a_check_runs_only_on_its_nodes(node):
    configure(node, "exit 2", 'nodes = "n[2-3]"')
    for number in (1, 2):
        node.fleet[number].healthcheck()
    assert list(node.fleet.slurm.drained()) == ["n2"]


def test_findings_name_their_devices_and_the_sites_own_repair(node):
    findings = [
        {"device": "00000000:13:00.0", "observed": "fan at 0 rpm", "expected": 4000},
        {"device": "mlx5_0", "observed": "hot", "severity": "warn"},
        {"device": "nvme0", "observed": "no answer", "severity": "unknown"},
    ]
    more = 'output = "json"\nrepair = ["Replace the fan", "Call facilities"]'
    configure(node, f"echo noise >&2; echo '{json.dumps({'findings': findings})}'", more)
    node.healthcheck()
    assert node.found == [("site.scratch", GPU, "fail"), ("site.scratch", RAIL, "warn")]
    assert node.last["unknown"][-1]["why"] == "nvme0: no answer"
    assert node.last["findings"][0]["action"] == "Replace the fan"
    reason = node.fleet.slurm.drained()["n1"]
    assert reason.startswith(f"gate:site.scratch gpu0 at={GPU} got=fan_at_0_rpm want=4000 ")
    assert node.gate("explain", reason).out.endswith("\n1. Replace the fan.\n2. Call facilities.\n")


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("", "no line starts with a JSON object"),
        ('{"findings": [', "not valid JSON"),
        ('{"findings": ' + "[" * 100_000, "not valid JSON"),
        ('{"finding": []}', 'no list "findings"'),
        ('{"findings": []}\n{"findings": [{"observed": "a"}]}', "more than one JSON object"),
        ('{"findings": ["bad"]}', "not an object"),
        ('{"findings": [{"device": "gpu0"}]}', 'lacks "observed"'),
        ('{"findings": [{"observed": "a", "level": "warn"}]}', "the key 'level'"),
        ('{"findings": [{"observed": "a", "severity": "ok"}]}', 'the severity "ok"'),
        (json.dumps({"findings": [{"observed": "a"}] * 257}), "more than 256 findings"),
        (" " * 2**18 + '{"findings": []}', "more than 262,144 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_output_that_cannot_be_read_is_unknown_whatever_the_status(output, words):
    (only,) = judged(output, 2)
    assert isinstance(only, Unknown) and words in only.why


def test_json_as_programs_print_it_and_the_status_where_there_is_no_finding():
    output = '\ufeff{\r\n"findings": [{"device": "gpu0", "observed": "a", "severity": "FAIL"}]}\r\n\r\n'
    assert judged(output) == judged(f"a notice\n{output}") == [Finding("site.x", GPU, "gpu0", "a", "ok")]
    assert judged('{"findings": []}') == []
    assert judged('{"findings": []}', 2) == [Finding("site.x", None, None, "exit-2", "ok")]


@settings(max_examples=50)
@given(
    st.lists(
        st.dictionaries(
            st.sampled_from(["device", "observed", "expected", "severity"]),
            st.none() | st.text(max_size=300) | st.floats() | st.integers() | st.lists(st.none()),
        )
    )
)
def test_any_findings_give_short_printable_words(findings):
    for each in judged(json.dumps({"findings": findings})):
        assert all(text.isprintable() and len(text) < 5000 for text in each if isinstance(text, str))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('deadline = "5m"', 'a longer check takes hooks = ["sweep"]'),
        ('hooks = ["sweep", "prolog"]', '"sweep" stands alone'),
        ('proves = ["gpu.xid"]', "only a long check"),
        ('hooks = ["sweep"]\nproves = ["gpu.xdi"]', 'did you mean "gpu.xid"'),
        ('hooks = ["sweep"]\nproves = ["site.b"]', "no site check has this name"),
        ('critical = "all"', '"nonzero"'),
        ('nodes = "n[1-"', "not a node set"),
        ("repair = [1]", "steps"),
    ],
)
def test_a_mistake_in_the_table_is_named(line, words):
    with pytest.raises(GateError, match=r"site_checks\[0\]") as error:
        parse(f'[[site_checks]]\nname = "a"\ncommand = ["/bin/true"]\n{line}', "gate.toml")
    assert words in str(error.value)
