"""A pytest plugin that adds our backend to joblib's `test_parallel.py`, and keeps only its cases."""

import importlib

from actorsched.joblib import ActorschedBackend


def pytest_collection():
    """Its other lists are made of the registered backends. Its marks refer to these, and see the change."""
    tests = importlib.import_module("joblib.test.test_parallel")
    for backends in tests.PROCESS_BACKENDS, tests.PARALLEL_BACKENDS, tests.all_backends_for_context_manager:
        backends.append("actorsched")


def pytest_collection_modifyitems(items):
    def is_ours(value):
        return isinstance(value, ActorschedBackend) or (isinstance(value, str) and value == "actorsched")

    items[:] = [
        it for it in items if hasattr(it, "callspec") and any(map(is_ours, it.callspec.params.values()))
    ]
