"""gate init"""

from __future__ import annotations

import argparse

from gate.cli.options import warn
from gate.config.setup import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--nodes", metavar="NODESET", help="the nodes that are built like this one (default: this one)")
    add("--enforce", action="store_true", help="drain nodes; without it the gate only observes")
    add("--name", help="the profile's name (default: from the number of GPUs)")
    add("--profile-only", action="store_true", help="print only the profile, to append to a config")


def run(arguments: argparse.Namespace, setup: Setup) -> int:
    from gate.admin.init import learn_node
    from gate.config.cluster import parse
    from gate.config.render import render_config, render_profile
    from gate.config.values import parse_nodes

    nodes = parse_nodes(arguments.nodes or setup.node)
    profile, facts, notes = learn_node(setup)
    name = arguments.name or (f"gpu{len(profile.gpus)}" if profile.gpus else "cpu")
    profile = profile._replace(name=name, nodes=str(nodes))
    text = render_config(profile, facts, "enforce" if arguments.enforce else "observe")
    parse(text, "the learned config")
    print("\n" + render_profile(profile, facts) if arguments.profile_only else text, end="")
    warn("\n".join(f"gate init: {note}" for note in notes))
    return 0
