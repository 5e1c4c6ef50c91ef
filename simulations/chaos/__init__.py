"""Chaos on real processes. `run.py` tells the story of a run, and `judge.py` what counts as a fault."""
