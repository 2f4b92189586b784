"""A capture: what the checks read on one node, as an archive that can stand for the node anywhere."""
