"""The distributor node: the actors around the scheduler. Start at `tree.py`."""
