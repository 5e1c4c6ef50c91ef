"""The worker node: a warden process, and under it the actors that run jobs. Start at `tree.py`."""
