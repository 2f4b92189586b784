"""The hooks as processes. They live for milliseconds, so they neither collect garbage nor tidy up at exit."""

from __future__ import annotations

import gc
import os
import sys


def _refuses(hook: str) -> bool:
    from gate.config.setup import locate
    from gate.hooks.runner import run_guarded
    from gate.model.job import current_job

    if sys.argv[1:]:
        from gate.config.flags import hook_parser, setup_from

        setup = setup_from(hook_parser(hook).parse_args())
    else:
        setup = locate()
    work = __import__(f"gate.hooks.{hook}", fromlist=["steps"]).steps
    return run_guarded(hook, work, setup, current_job() if hook != "healthcheck" else None)


def _main(hook: str) -> None:
    gc.disable()
    try:
        refuses = _refuses(hook)
    except Exception as error:  # as in the middle of an upgrade
        words = f"slurm-gate: the {hook} could not start, and lets jobs run: {error!r}"
        print(words, file=sys.stderr, flush=True)
        refuses = False
    # Python itself exits 1 when it cannot start, so the entry for Slurm names another status for "refuse".
    status = os.environ.get("GATE_REFUSE_STATUS", "")
    os._exit((int(status) if status.isdecimal() else 1) if refuses else 0)


def prolog() -> None:
    _main("prolog")


def epilog() -> None:
    _main("epilog")


def healthcheck() -> None:
    _main("healthcheck")
