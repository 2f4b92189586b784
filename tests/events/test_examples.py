"""The shipped programs for on_event: against a server on loopback, and against a stand-in for kubectl."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gate.cli.main import main
from tests.lab.slurm import write_script

ODD = '`*x* <!channel> <@U1> @here [a](https://example.org) www.example.org &lt;\n# $(touch x) --all "}'


@pytest.fixture
def example(tmp_path):
    assert main(["files", "--events", str(tmp_path / "events")]) == 0

    def run(name, arguments, kind, *nodes, **more):
        event = {"event": kind, "nodes": nodes, "check": "c", "text": ODD, "id": "a", "late": False, **more}
        argv = [sys.executable, "-S", tmp_path / "events" / name, *arguments]
        return subprocess.run(argv, input=json.dumps(event), capture_output=True, text=True, env={})

    return run


@pytest.fixture
def webhook(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(server.status)
            self.send_header("Location", "/login")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.file = [], 200, tmp_path / "url"
        server.file.write_bytes(f"\ufeffhttp://127.0.0.1:{server.server_port}/secret \r\n\r\n".encode())
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_chat_posts_a_nodes_words_as_text(example, webhook):
    assert example("chat", [webhook.file], "drained", "n1").returncode == 0
    ((path, message),) = webhook.posts
    inside = re.fullmatch(r"slurm-gate, drained: `([^`<>@\n]*)`", message["text"])[1]
    assert path == "/secret" and "$(touch x)" in inside and "&amp;lt;" in inside
    assert "://" not in inside and "www." not in inside


@pytest.mark.parametrize("status", [302, 500])
def test_chat_fails_unless_the_post_was_taken_and_keeps_its_url_secret(example, webhook, status):
    webhook.status = status
    done = example("chat", [webhook.file], "held", "n1")
    assert done.returncode == 1 and str(status) in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize("content", ["", "127.0.0.1/secret", "http://127.0.0.1:secret/"])
def test_chat_names_a_file_without_a_url(example, tmp_path, content):
    (tmp_path / "url").write_text(content)
    done = example("chat", [tmp_path / "url"], "held", "n1")
    assert done.returncode == 1 and f"{tmp_path}/url" in done.stderr and "secret" not in done.stderr


@pytest.fixture
def cordon(tmp_path, example):
    """Gives what the example applies for an event. The stand-in for kubectl lists three nodes."""
    nodes = [
        {
            "metadata": {"name": "n1", "annotations": {"slurm-gate/drain": "a"}},
            "spec": {"unschedulable": True},
        },
        {"metadata": {"name": "n2"}, "spec": {"unschedulable": True}},
        {"metadata": {"name": "host3", "labels": {"slurm-gate/node": "n3"}}, "spec": {}},
    ]
    listing, applied, kubectl = (tmp_path / name for name in ("nodes", "applied", "kubectl"))
    listing.write_text(json.dumps({"items": nodes}))
    own = '*--kubeconfig=own*"apply --server-side --field-manager=slurm-gate"*'
    write_script(
        kubectl, f'case "$*" in *get*) /bin/cat {listing};; {own}) /bin/cat > {applied};; *) exit 1;; esac'
    )

    def tell(*event, **more):
        applied.write_text('{"items": []}')
        assert example("cordon", ["own", kubectl], *event, **more).returncode == 0
        return {item["metadata"].pop("name"): item for item in json.loads(applied.read_text())["items"]}

    return tell


def test_cordon_takes_the_drained_nodes_that_kubernetes_has(cordon):
    claims = cordon("fabric", "n1", "n2", "n3", drained=["n2", "n3", "--all"])
    assert {name: claim["spec"]["unschedulable"] for name, claim in claims.items()} == {
        "n2": True,
        "host3": True,
    }
    assert cordon("drained", "n1")["n1"]["metadata"]["annotations"] == {
        "slurm-gate/drain": "a",
        "slurm-gate/why": ODD,
    }
    assert cordon("capped", "n2") == cordon("drained", "n2", late=True) == cordon("drained", "host3") == {}


def test_cordon_withdraws_only_its_own_and_only_for_the_same_drain(cordon):
    assert cordon("resumed", "n1", "n2") == {"n1": {"apiVersion": "v1", "kind": "Node", "metadata": {}}}
    assert cordon("resumed", "n1", id="another") == {}


def test_cordon_fails_if_kubectl_does(example):
    for kubectl in ("/bin/false", "/absent"):
        done = example("cordon", ["own", kubectl], "drained", "n1")
        assert done.returncode == 1 and "Traceback" not in done.stderr
