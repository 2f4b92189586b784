"""Gets nodes from Slurm, fences those that are drained, and runs things there."""
