"""The distributor's decisions, with no I/O, clock or randomness. Start at `scheduler.py`."""
