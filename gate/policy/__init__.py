"""Pure decisions: whose drain it is, the cap, which proof a fault needs."""
