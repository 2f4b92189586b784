"""A real mount that hangs, in a mount namespace of its own: its FUSE server takes requests and answers none.

A process that waits there outlives SIGKILL. The mount, and with it the wait, ends with the block.
"""

import ctypes
import os
import select
import struct
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def hung_mount(folder):
    """Yields the path through which any process of root reaches it."""
    folder.mkdir(exist_ok=True)
    argv = ["unshare", "--mount", sys.executable, __file__, folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"mounted\n"
        yield f"/proc/{server.pid}/root{folder}"


def _serve(folder):
    device = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
    options = f"fd={device},rootmode=40755,user_id=0,group_id=0,allow_other".encode()
    assert ctypes.CDLL(None).mount(b"hung", folder.encode(), b"fuse", 0, options) == 0
    (unique,) = struct.unpack_from("<Q", os.read(device, 1 << 21), 8)
    protocol = struct.pack("<IIIIHHI", 7, 22, 0, 0, 0, 0, 4096)
    os.write(device, struct.pack("<IiQ", 16 + len(protocol), 0, unique) + protocol)
    print("mounted", flush=True)
    while 0 not in select.select([0, device], [], [])[0]:
        try:
            os.read(device, 1 << 21)
        except (BlockingIOError, FileNotFoundError):
            pass


if __name__ == "__main__":
    _serve(sys.argv[1])
