"""Parent of a private cluster's daemons: none of them outlives it.

Each line of standard input is a JSON ``[argv, log]``; the answer is the pid. At the end of input, which also
comes when the caller is killed, every descendant is killed and the folder named by the argument is removed.
slurmstepd detaches itself from slurmd, so this process adopts orphans in order to find it again.
"""

import ctypes
import json
import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def spawn(argv, log):
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    return os.posix_spawn(argv[0], argv, os.environ, file_actions=streams, setsigdef=[signal.SIGPIPE])


def kill_descendants():
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        reap()


def main():
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphans")
    signal.signal(signal.SIGCHLD, reap)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        for line in sys.stdin:
            print(spawn(*json.loads(line)), flush=True)
    finally:
        kill_descendants()
        shutil.rmtree(sys.argv[1])


if __name__ == "__main__":
    main()
