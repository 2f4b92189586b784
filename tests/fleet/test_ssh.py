"""ssh's command line and its ends, with a script in place of ssh."""

import os
import resource
import signal
import threading
import time

import pytest

from gate.config.cluster import parse
from gate.config.setup import VARIABLES, locate
from gate.fleet.ssh import ask, handed_on
from tests.lab.slurm import write_script


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for variable in VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def asking(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def run(script, nodes=("n1",), table=""):
        write_script(tmp_path / "ssh", script)
        return dict(ask(parse(f"[fleet]\n{table}", "gate.toml"), locate(), {node: {} for node in nodes}))

    return run


def test_paths_reach_a_node_with_its_name_still_to_be_filled_in(monkeypatch):
    assert handed_on(locate(node="head")) == {}
    monkeypatch.setenv("GATE_STATE_DIR", "/state/%n")
    setup = locate("/gate.toml", "/roots/%n", node="head")
    wanted = {"GATE_CONFIG": "/gate.toml", "GATE_ROOT": "/roots/%n", "GATE_STATE_DIR": "/state/%n"}
    assert (setup.root, dict(setup.given), handed_on(setup)) == ("/roots/head", wanted, wanted)
    assert handed_on(setup._replace(root="/other"))["GATE_ROOT"] == "/other"


def test_the_sites_options_come_before_the_gates(asking, tmp_path):
    table = 'ssh_options = ["-oBatchMode=no"]\nssh_user = "gate"'
    assert asking(f'echo "$@" >{tmp_path}/words; exit 3', table=table) == {"n1": "exit status 3"}
    words = (tmp_path / "words").read_text()
    assert words.startswith("-oBatchMode=no -T ") and " -l gate -oConnectTimeout=10 n1 env " in words


def test_an_ssh_that_closes_its_pipes_still_has_a_deadline(asking):
    assert asking("exec sleep 60 >&- 2>&-", table="deadline = 1") == {"n1": "no answer within 1 s"}


def test_the_widest_fan_out_fits_the_usual_limit_on_descriptors(asking):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        answers = asking("sleep 2; exit 3", [f"n{n}" for n in range(256)], "fanout = 256")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert set(answers.values()) == {"exit status 3"}


def test_ctrl_c_ends_the_running_calls_and_starts_no_more(asking):
    usual, started = signal.signal(signal.SIGINT, signal.default_int_handler), time.monotonic()
    threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        asking("exec sleep 60", ["n1", "n2", "n3"], "fanout = 2")
    signal.signal(signal.SIGINT, usual)
    assert time.monotonic() - started < 20
