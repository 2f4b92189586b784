"""Tools for setting up and repairing a node."""
