"""The sources of causes. A new one is a file beside this one, and a line here."""

from __future__ import annotations

from gate.report.causes import gpus, nccl, network
from gate.report.causes.records import Source

# Among causes of one weight, those of an earlier source come first.
SOURCES: tuple[Source, ...] = (
    network.causes,
    network.inside_the_nodes,
    gpus.causes,
    nccl.causes,
)
