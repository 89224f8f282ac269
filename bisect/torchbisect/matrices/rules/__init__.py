"""Where each scenario of a table fails: its boundaries along each axis, and the rule that fits its cells."""
