"""Headless Chromium, driven through its DevTools pipe. It reaches no network."""

import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server", "--window-size=1440,1150"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *["--no-sandbox"] * (os.geteuid() == 0),
]


@contextmanager
def _tab():
    """Gives a function that calls a method of the protocol in a new tab, and can wait for an event."""
    with ExitStack() as stack:
        own = tempfile.mkdtemp()
        stack.callback(shutil.rmtree, own, ignore_errors=True)  # a helper may still be writing
        command = [shutil.which("chromium"), *FLAGS, f"--user-data-dir={own}", "--remote-debugging-pipe"]
        piped = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
        with subprocess.Popen(piped, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as browser:
            ids, session = itertools.count(1), {}

            def call(method, until=None, **params):
                id, result = next(ids), None
                asked = {"id": id, "method": method, "params": params, **session}
                browser.stdin.write(json.dumps(asked).encode() + b"\0")
                browser.stdin.flush()
                while result is None or until:
                    message = json.loads(b"".join(iter(lambda: browser.stdout.read(1).strip(b"\0"), b"")))
                    result = message["result"] if message.get("id") == id else result
                    until = None if message.get("method") == until else until
                return result

            target = call("Target.createTarget", url="about:blank")
            session.update(call("Target.attachToTarget", **target, flatten=True))
            yield call
            session.clear()
            call("Browser.close")


def opening(page):
    """The seconds from asking for a file until it is loaded and painted, and its renderer's CPU seconds."""

    def used():
        metrics = call("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "ProcessTime")

    with _tab() as call, tempfile.NamedTemporaryFile("w", suffix=".html") as first:
        call("Page.enable")
        call("Performance.enable")
        # So that the renderer of files is running, as in a browser that is open.
        call("Page.navigate", "Page.loadEventFired", url=f"file://{first.name}")
        before, start = used(), time.monotonic()
        call("Page.navigate", "Page.loadEventFired", url=page.as_uri())
        call("Page.captureScreenshot", format="jpeg", quality=1)
        return time.monotonic() - start, used() - before
