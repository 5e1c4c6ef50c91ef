"""Python functions as jobs.

In the worker, `pool` lends each job an `interpreter`, which its `template` actor has had forked. On the other
side, `forker` is the template's process and `runner` is the forked one; both load little, so forks are quick.
"""
