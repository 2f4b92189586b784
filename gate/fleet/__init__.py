"""Collects evidence from the nodes."""
