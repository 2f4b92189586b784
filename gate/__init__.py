"""A health gate for Slurm clusters of GPU nodes on InfiniBand or RoCE."""

__version__ = "0.1.0"
