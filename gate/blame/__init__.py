"""Tell slow nodes from unlucky paths and a slow fabric, given pairwise figures. See docs/blame.md."""

from gate.blame.records import Accusation, Assessment, Group, Measurement, SlowRail
from gate.blame.verdict import assess

__all__ = ["Accusation", "Assessment", "Group", "Measurement", "SlowRail", "assess"]
