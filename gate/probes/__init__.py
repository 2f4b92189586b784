"""One test tool a file. Each declares its steps of the ladder, runs its tool and judges its figures."""
