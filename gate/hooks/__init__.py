"""The programs that slurmd runs."""
