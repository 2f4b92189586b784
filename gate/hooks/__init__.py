"""The programs that slurmd runs. Each reads, judges, acts and records; a step returns a value and edits no other's."""
