"""Training from start to end: the plan, its phases, ``auto``, and resuming after a stop."""
