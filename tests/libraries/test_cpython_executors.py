"""CPython's own tests of executors, run from their installed copy with a `Client` as the executor."""

import importlib
import multiprocessing
import sys
import unittest
from types import SimpleNamespace
from unittest import mock

import pytest

from actorsched import ActorschedError, Client
from tests.harness import require, shared_cluster, until

SLOTS = 5  # The number of workers that the tests count on.
MIXINS = (
    "ProcessPoolExecutorTest",
    "WaitTests",
    "AsCompletedTests",
    "ExecutorShutdownTest",
    "ExecutorDeadlockTest",
)
PARTS = "test_process_pool", "test_wait", "test_as_completed", "test_shutdown", "test_deadlock"
DEBIANS = "/usr/lib/python{}.{}/test".format(*sys.version_info)  # From libpython3.X-testsuite.

# These are run, and must fail.
BY_DESIGN = {
    "test_error_at_task_pickle": "a call that cannot be pickled raises BadInput from `submit` itself",
    "test_exit_during_func_exec_on_worker": "`sys.exit` in a call gives JobFailed, and the caller goes on",
    "test_exit_during_result_pickle_on_worker": "the same",
    "test_error_during_result_pickle_on_worker": "a result that cannot be pickled gives JobFailed",
    "test_traceback": "the remote frames are in the traceback itself, not in a cause of a private class",
}
# These are not about the interface of an executor, and are not run.
NOT_APPLICABLE = {
    "they build the standard library's own class by name": [
        "test_hang_gh83386",
        "test_interpreter_shutdown",
        "test_max_workers_too_large",
        "test_submit_after_interpreter_shutdown",
    ],
    "they use private parts of ProcessPoolExecutor": [
        "test_gh105829_should_not_deadlock_if_wakeup_pipe_full",
        "test_idle_process_reuse_multiple",
        "test_idle_process_reuse_one",
        "test_killed_child",
        "test_python_finalization_error",
        "test_saturation",
        "test_shutdown_deadlock_pickle",
    ],
    "a client has no `max_workers` or `max_tasks_per_child`": [
        "test_max_tasks_early_shutdown",
        "test_max_tasks_per_child",
        "test_max_tasks_per_child_defaults_to_spawn_context",
        "test_max_workers_negative",
    ],
}


def installed_modules():
    """The running Python's, or else Debian's for the same version. Older ones are a single module."""
    for name in "test.test_concurrent_futures", "test_concurrent_futures":
        with mock.patch.object(sys, "path", [*sys.path, DEBIANS]):
            try:
                top = importlib.import_module(name)
            except ImportError:
                continue
            if hasattr(top, "__path__"):
                return [importlib.import_module(f"{name}.{part}") for part in PARTS]
            return [top]
    return []


def cases():
    left_out = {name for names in NOT_APPLICABLE.values() for name in names}
    for module in installed_modules():
        for mixin in filter(None, (vars(module).get(name) for name in MIXINS)):
            for name in sorted({it for it in dir(mixin) if it.startswith("test_")} - left_out):
                differs = (
                    [pytest.mark.xfail(reason=BY_DESIGN[name], strict=True)] if name in BY_DESIGN else []
                )
                yield pytest.param(mixin, name, id=name, marks=differs)


CASES = list(cases())


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with shared_cluster(tmp_path_factory.mktemp("shared"), SLOTS) as cluster:
        yield cluster


def test_they_are_installed():
    require(CASES, f"CPython's test.test_concurrent_futures, in this Python or in {DEBIANS}")
    assert {case.values[0].__name__ for case in CASES} == set(MIXINS)


@pytest.mark.parametrize(("mixin", "name"), CASES)
def test_cpython(shared, monkeypatch, tmp_path, mixin, name):
    clients = []

    def new_client(max_workers=None, mp_context=None):
        clients.append(Client(shared.folder))
        return clients[-1]

    monkeypatch.chdir(tmp_path)
    if not mixin.__module__.startswith("test."):
        monkeypatch.setattr(sys, "path", [*sys.path, DEBIANS])
    # By design, a crash fails its own job and breaks no pool.
    monkeypatch.setattr(sys.modules[mixin.__module__], "BrokenProcessPool", ActorschedError, raising=False)
    case = type(mixin.__name__, (mixin, unittest.TestCase), {})(name)
    case.executor_type, case.worker_count, case.executor = new_client, SLOTS, new_client()
    case.get_context = lambda: multiprocessing.get_context("spawn")
    if name == "test_cancel_futures":
        # It counts on a call starting at its submit. On a busy machine the cancel may reach the worker first.
        def shutdown(**how):
            until(lambda: clients[0].jobs(name="sleep", state="running"), "a call to start")
            clients[0].shutdown(**how)

        case.executor = SimpleNamespace(submit=clients[0].submit, shutdown=shutdown)
    try:
        getattr(case, name)()
    finally:
        case.doCleanups()
        shared.ask("cancel", "--all")
        for client in clients:
            client.shutdown()
