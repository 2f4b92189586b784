"""One test tool a file."""
