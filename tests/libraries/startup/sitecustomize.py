"""On PYTHONPATH, it tells which modules a call's process was forked with."""

import os
import sys

_TEMPLATE = "actorsched.nodes.worker.functions.forker"
inherited = set()


def _after_fork():
    if not inherited and _TEMPLATE in sys.modules:  # Otherwise the call or a program of its own has forked.
        inherited.update(sys.modules)
        if path := os.environ.get("FORKED_WITH"):
            with open(path, "w") as file:
                file.write(" ".join(inherited))


os.register_at_fork(after_in_child=_after_fork)
