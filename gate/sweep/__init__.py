"""Active tests between pairs of nodes."""
