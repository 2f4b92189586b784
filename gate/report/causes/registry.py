"""The sources of causes. A new one is a file beside this one, and a line here."""

from __future__ import annotations

from gate.report.causes import against, fabric, gpus, health, nccl, network, pcie, sweeps, traffic, versions
from gate.report.causes.records import Source

# Among causes of one weight, those of an earlier source come first.
SOURCES: tuple[Source, ...] = (
    network.causes,
    network.inside_the_nodes,
    health.causes,
    gpus.causes,
    pcie.causes,
    nccl.causes,
    traffic.causes,
    fabric.causes,
    sweeps.causes,
    against.causes,
    versions.causes,
)
