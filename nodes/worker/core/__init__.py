"""A worker's decisions, with no I/O, clock or randomness. Start at `agent.py`."""
