"""Reads one machine into facts."""
