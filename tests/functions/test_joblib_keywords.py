"""Each keyword of joblib's is honoured or refused."""

import builtins
import os
import signal

import pytest
from joblib import Parallel, delayed, parallel_config

import actorsched.joblib  # noqa: F401
from actorsched import BadInput, current_job
from tests.harness import until


def variables(*names):
    return [delayed(lambda: [os.environ.get(name) for name in names])()]


@pytest.mark.parametrize("n_jobs", [None, 1, 2])
def test_job_options_reach_the_job_from_parallel_itself(client, shared, n_jobs):
    parallel = Parallel(n_jobs, backend="actorsched", client=client, slots=2, name="mine", memory="1G")
    [job] = parallel([delayed(current_job)()])
    assert shared.show(job.id).items() >= {"name": "mine", "slots": 2, "memory": 1 << 30}.items()


def test_the_keywords_of_a_parallel_go_on_top_of_the_config_and_stay_its_own(client):
    with parallel_config("actorsched", client=client, env={"WHO": "config"}, slots=2):
        calls = variables("WHO", "ACTORSCHED_SLOTS")
        streamed = Parallel(return_as="generator", batch_size=1, env={"WHO": "own"})(calls * 12)
        assert Parallel()(calls) == Parallel(backend="actorsched")(calls) == [["config", "2"]]
        assert list(streamed) == [["own", "2"]] * 12


def test_inner_max_num_threads_sets_the_variables_and_keeps_the_executors_own(client):
    calls = variables("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "KEPT")
    with parallel_config("actorsched", client=client.options(env={"KEPT": "yes"}), inner_max_num_threads=3):
        assert Parallel()(calls) == [["3", "3", "yes"]]
        assert Parallel(inner_max_num_threads=5)(calls) == [["5", "5", "yes"]]


def test_an_initializer_runs_once_in_each_process_and_no_other_task_sees_what_it_did(client):
    def note(word):
        vars(builtins).setdefault("notes", []).append(word)

    calls = [delayed(lambda: tuple(getattr(builtins, "notes", ())))()] * 10
    with parallel_config("actorsched", client=client, initializer=note, initargs=["config"]):
        assert {*Parallel()(calls), *Parallel()(calls)} == {("config",)}
        assert set(Parallel(initializer=note, initargs=["own"])(calls)) == {("own",)}
        with pytest.raises(ZeroDivisionError):
            Parallel(initializer=lambda: 1 / 0)(calls)
    assert set(Parallel(backend="actorsched", client=client)(calls)) == {()}


def test_maxtasksperchild_and_an_executors_reuse_limit_what_a_process_runs(client):
    for keywords in {"client": client, "maxtasksperchild": 1}, {"client": client.options(reuse=False)}:
        assert (
            len(set(Parallel(backend="actorsched", batch_size=1, **keywords)([delayed(os.getpid)()] * 4)))
            == 4
        )


def test_no_more_than_n_jobs_are_submitted_at_a_time(client, shared):
    parallel = Parallel(3, "actorsched", "generator", pre_dispatch="all", client=client, name="few")
    results = parallel([delayed(signal.pause)()] * 8)
    client._backend.make_durable()
    assert len(client.jobs(name="few")) == 3
    with pytest.warns(UserWarning, match="cancelled"):
        results.close()
    until(lambda: len(client.jobs(name="few", state="cancelled")) == 3, "them to be cancelled")
    assert len(client.jobs(name="few")) == 3


@pytest.mark.parametrize(
    ("keywords", "problem"),
    [
        ({"gpu": 1}, "no keyword 'gpu'"),
        ({"memory": "lots"}, "memory"),
        ({"array": "1-3"}, "option of commands"),
        ({"idle_worker_timeout": 5}, "idle_worker_timeout is not supported"),
        ({"mmap_mode": "r+"}, "copy-on-write"),
        ({"initargs": (1,)}, "none is given"),
        ({"initializer": 3}, "takes a function"),
        ({"maxtasksperchild": 2, "reuse": 3}, "only one"),
        ({"inner_max_num_threads": 0}, "inner_max_num_threads"),
        ({"client": "localhost"}, "takes an actorsched.Client"),
    ],
)
def test_what_cannot_be_honoured_is_refused_in_either_place(client, keywords, problem):
    keywords = {"client": client} | keywords
    with pytest.raises(BadInput, match=problem):
        Parallel(backend="actorsched", **keywords)([delayed(abs)(1)])
    with pytest.raises(BadInput, match=problem), parallel_config("actorsched", **keywords):
        Parallel()([delayed(abs)(1)])


def test_a_timeout_for_the_backend_and_shared_memory_on_it_are_refused(client):
    with pytest.raises(BadInput, match="keyword of Parallel"):
        parallel_config("actorsched", client=client, timeout=3)
    with pytest.raises(BadInput, match="needs threads"), parallel_config(require="sharedmem"):
        Parallel(backend="actorsched", client=client)([delayed(abs)(1)])
    with parallel_config("actorsched", client=client):
        assert Parallel(2, require="sharedmem")([delayed(os.getpid)()]) == [os.getpid()]
        assert Parallel(2, prefer="threads")([delayed(os.getpid)()]) != [os.getpid()]


def test_the_clients_that_the_backend_makes_share_their_processes(shared, monkeypatch):
    monkeypatch.setenv("ACTORSCHED_DIR", str(shared.folder))
    first, second = (Parallel(backend="actorsched")([delayed(os.getpid)()]) for _ in range(2))
    assert first == second
