"""Runs in a guest, and runs commands side by side for the host. Each message is a line of JSON.

Asked {"id", "argv", "env"}, it answers {"id", "status", "output"} once the command has ended.
{"id"} alone kills that command's process group. The answer with id 0 says that the guest is up.
"""

import glob
import json
import os
import signal
import subprocess
import threading
import time

while not (ports := glob.glob("/dev/vport*")):
    time.sleep(0.05)
channel = os.open(ports[0], os.O_RDWR)
answers, answering = open(channel, "w", closefd=False), threading.Lock()  # noqa: SIM115
running = {}


def answer(id, status, output):
    with answering:
        print(json.dumps({"id": id, "status": status, "output": output}), file=answers, flush=True)


def follow(id):
    output, _ = running[id].communicate()
    answer(id, running.pop(id).returncode, output.decode(errors="replace"))


def start(id, argv, env):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        running[id] = subprocess.Popen(argv, env={**os.environ, **env}, start_new_session=True, **streams)
    except OSError as error:
        answer(id, 127, str(error))
    else:
        threading.Thread(target=follow, args=(id,), daemon=True).start()


def stop(id):
    try:
        os.killpg(running[id].pid, signal.SIGKILL)
    except (KeyError, ProcessLookupError):
        pass


answer(0, 0, "")
with open(channel, "rb") as requests:
    for request in map(json.loads, requests):
        (start if "argv" in request else stop)(**request)
