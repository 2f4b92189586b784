"""gate files"""

from __future__ import annotations

import argparse

from gate.config.setup import Setup
from gate.model.errors import GateError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", metavar="DIR", help="for the hooks' entries and the lines for slurm.conf")
    add("--units", metavar="DIR", help="for the systemd units, as in /etc/systemd/system")
    add("--alerts", metavar="DIR", help="for Prometheus's alert rules")
    add("--events", metavar="DIR", help="for the example programs for on_event")
    add("--checks", metavar="DIR", help="for the example site checks, as in /usr/local/sbin")
    add("--bin", metavar="DIR", help="the folder of the gate's commands (default: that of this one)")
    add("--force", action="store_true", help="replace files that differ")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin import shipped

    if not (arguments.folder or arguments.units or arguments.alerts or arguments.events or arguments.checks):
        raise GateError("name a folder, as in: gate files /etc/slurm")
    commands = arguments.bin or shipped.commands_folder()
    texts = {
        **(shipped.slurm_files(arguments.folder, commands) if arguments.folder else {}),
        **(shipped.units(arguments.units, commands) if arguments.units else {}),
        **(shipped.alert_rules(arguments.alerts) if arguments.alerts else {}),
        **(shipped.site_checks(arguments.checks) if arguments.checks else {}),
        **(shipped.event_programs(arguments.events) if arguments.events else {}),
    }
    shipped.write_out(texts, arguments.force)
    for path in texts:
        print(path)
    return 0
