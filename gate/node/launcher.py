"""Becomes a site's check, or says why that cannot be started. It also runs as a file, so it imports none of ours.

Popen waits for its exec, which never ends if the check is on a hung mount. nice(1) and timeout(1) could do that
exec, but they give a file that the kernel refuses to sh, whose syntax error has the status of a failed check.
"""

from __future__ import annotations

import os
import signal
import sys

_STATUS, _PREFIX = 127, "slurm-gate cannot start "
# These exit 2 if their script is missing. Each has the letters of the options that may come before it.
_INTERPRETERS = {"sh": "eux", "dash": "eux", "python": "BEISsu", "perl": "Tw"}


def _missing_script(command: list[str]) -> str | None:
    options = _INTERPRETERS.get(os.path.basename(command[0]).rstrip("0123456789."), "")
    script = next((word for word in command[1:] if word.rstrip(options) != "-"), "")
    missing = options and script.startswith("/") and not os.path.exists(script)
    return f"{script}: No such file or directory" if missing else None


def obstacle(command: list[str]) -> str | None:
    """Why the command cannot be started, as far as its files show."""
    program = command[0]
    try:
        with open(os.open(program, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            first_line = file.readline(256)
    except PermissionError:  # root may still read it
        return None
    except OSError as error:
        return f"{program}: {error.strerror}"
    if not os.access(program, os.X_OK):
        return f"{program}: it is not executable"
    if not first_line.startswith((b"#!", b"\x7fELF")):
        return f"{program}: its first two bytes are not #!"
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
        return f"{program}: its #! line ends in a carriage return"
    return _missing_script(command)


def why_not_started(status: int | None, errors: str) -> str | None:
    """Reads the launcher's own complaint, if it ended with one."""
    return errors[len(_PREFIX) :].strip() if status == _STATUS and errors.startswith(_PREFIX) else None


def main(command: list[str]) -> int:
    # The check must not inherit what Python has set up for itself.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.environ.pop("LC_CTYPE", None)
    try:
        why = _missing_script(command) or os.execv(command[0], command)
    except OSError as error:
        why = obstacle(command) or f"{command[0]}: {error.strerror}"
    print(_PREFIX + why, file=sys.stderr)
    return _STATUS


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
