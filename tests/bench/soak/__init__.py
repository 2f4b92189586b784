"""A soak on real Slurm. Scenes act on a site and keep its record; the audit holds that against the promises."""
