"""gate acs clear"""

from __future__ import annotations

import argparse

from gate.config.setup import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["clear"], help="clear the redirect bits, until the next boot")
    parser.add_argument("--dry-run", action="store_true", help="only say what would change")
    parser.add_argument("--force", action="store_true", help="also while users' jobs run")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.acs import clear

    return clear(setup, arguments.dry_run, arguments.force)
