"""Pure functions from facts and a profile to findings."""
