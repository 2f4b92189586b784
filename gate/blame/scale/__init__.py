"""Finds the first size at which all-reduce falls off, and what the loss follows. See docs/scale.md."""
