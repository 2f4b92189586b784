"""Whether the site's checks can run. One that cannot is only unknown, and so guards nothing."""

from __future__ import annotations

from collections.abc import Iterator

from gate.admin.doctor.host import WARN, Advice, Host
from gate.model.catalogue import site_check_id
from gate.model.nodeset import unfold
from gate.node.launcher import obstacle


def check_site_checks(host: Host) -> Iterator[Advice]:
    fix, known = f"correct it, or its table in {host.setup.config}", host.fleet.nodes
    for check in host.settings.site_checks if host.is_compute_node else ():
        if why := obstacle(check["command"]):
            yield Advice(WARN, "config.site_check", f"{site_check_id(check)} cannot be started: {why}", fix)
    for table in host.config.document.get("site_checks", ()) if known else ():
        if "nodes" in table and known.keys().isdisjoint(unfold(table["nodes"])):
            what = f"{site_check_id(table)} runs nowhere: Slurm has none of {table['nodes']}"
            yield Advice(WARN, "config.nodes", what, f"in {host.setup.config}: correct its nodes")
