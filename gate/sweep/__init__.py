"""The workflows of gate-sweep: whom to test, with which partners, and what follows from the results."""
