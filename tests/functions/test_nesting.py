"""Jobs that wait for jobs of their own."""

import asyncio
import concurrent.futures
import os
import queue
import shlex
import time
from pathlib import Path

import pytest

from actorsched import Client, JobFailed
from tests.harness import ACTORSCHED, DEADLINE, MARK, shared_cluster, until

A = shlex.join(ACTORSCHED)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """With one slot, so a parent that does not lend it waits for ever."""
    with shared_cluster(tmp_path_factory.mktemp("nesting"), slots=1) as cluster:
        yield cluster


@pytest.fixture
def connect(cluster, monkeypatch):
    """Gives a client of the test's own cluster."""
    monkeypatch.chdir(cluster.work)
    clients = []
    yield lambda: clients.append(Client(cluster.folder)) or clients[-1]
    cluster.ask("cancel", "--all")
    for client in clients:
        client.shutdown()


def by_result(client):
    return client.submit(abs, -3).result()


def by_exception(client):
    return client.submit(abs, -3).exception() or 3


def by_array(client):
    return len(client.command(["true"], array="1-3").result())


def by_map(client):
    return sum(client.map(abs, [-1, -2]))


def by_lazy_map(client):
    return sum(client.map(abs, [-1, 0, -1, 0, -1], buffersize=2))


def by_results(client):
    return sum(Client().results(client.map(abs, [-1, -2]).id))


def by_wait(client):
    return len(concurrent.futures.wait([client.submit(abs, n) for n in range(3)]).done)


def by_as_completed(client):
    return sum(it.result() for it in concurrent.futures.as_completed(client.submit(abs, n) for n in range(3)))


def by_await(client):
    async def main():
        return await client.submit(abs, -1) + await asyncio.get_running_loop().run_in_executor(
            client, abs, -2
        )

    return asyncio.run(main())


def by_leaving_the_block(client):
    with client.options(name="child") as executor:
        first = executor.submit(abs, -1)
    with client:
        second = client.submit(abs, -2)
    return first.result(0) + second.result(0)


def by_threads(client):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        return sum(pool.map(lambda n: client.submit(abs, n).result(), range(3)))


def by_a_callback(client):
    client.submit(abs, -3).add_done_callback((finished := queue.Queue()).put)
    return finished.get().result()


def by_a_dependency(client):
    return client.submit(abs, client.submit(int, "-3")).result()


def by_polling(client):
    job = client.submit(abs, -3)
    while not job.done():
        pass
    return job.result()


def by_polling_with_wait(client):
    job = client.submit(abs, -3)
    while not concurrent.futures.wait([job], timeout=0).done:
        time.sleep(0.05)
    return job.result()


def by_dask(client):
    import dask

    return dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(3)]).compute(scheduler=client)


def by_joblib(client):
    import joblib

    import actorsched.joblib  # noqa: F401

    with joblib.parallel_config(backend="actorsched"):
        return sum(joblib.Parallel()(joblib.delayed(abs)(n) for n in [1, 0, 0, 0, 0, 1, 0, 0, 1]))


@pytest.mark.parametrize("way", [name for name in list(globals()) if name.startswith("by_")])
def test_a_call_lends_its_slot_however_it_waits(client, way):
    function = globals()[way]
    assert client.submit(lambda: function(Client())).result(DEADLINE) == 3


@pytest.mark.parametrize(
    "script",
    [
        f"{A} run -- echo child",
        f"{A} wait $({A} submit -- true) && echo child",
        f"{A} submit --name child -- true >/dev/null; {A} wait --name child && echo child",
        f"{A} logs -f $({A} submit -- echo child)",
        f"{A} dag run one.dag >&2 && echo child",
    ],
    ids=["run", "wait", "wait by name", "logs", "dag run"],
)
def test_a_command_lends_its_slot_however_it_waits(shared, client, script):
    Path("one.sub").write_text("executable = /bin/true\nqueue\n")
    Path("one.dag").write_text("JOB a one.sub\nJOB b one.sub\nPARENT a CHILD b\n")
    job = client.command(["sh", "-c", script], env={"ACTORSCHED_DIR": str(shared.folder)}, text=True)
    assert job.result(DEADLINE).stdout == "child\n"


def fib(n):
    if n < 2:
        return n
    client = Client()
    return sum(job.result() for job in [client.submit(fib, n - 1), client.submit(fib, n - 2)])


def test_calls_recurse_on_one_slot(client):
    assert client.submit(fib, 5).result(2 * DEADLINE) == 5


def test_a_reused_process_lends_for_each_of_its_calls(client):
    kept = []

    def parent():
        kept.append(kept[0] if kept else Client())
        return kept[0].submit(abs, len(kept)).result()

    reusing = client.options(reuse=True)
    assert [reusing.submit(parent).result(DEADLINE) for _ in range(3)] == [1, 2, 3]


def test_the_time_limit_runs_on_while_a_call_waits(client):
    parent = client.options(time=1).submit(lambda: Client().options(hold=True).submit(int).result())
    with pytest.raises(JobFailed, match="time limit"):
        parent.result(DEADLINE)


def test_a_call_lends_nothing_while_it_works_or_waits_for_another_cluster(
    shared, client, cluster, monkeypatch
):
    monkeypatch.setenv(MARK, shared.variables[MARK])  # The call's template stays with the shared worker.
    cluster.distributor()
    cluster.worker(1, name="w1")
    own, other, gate = str(shared.folder), str(cluster.folder), os.path.abspath("gate")

    def parent():
        child = Client(own).submit(int)
        child.add_done_callback(id)
        child.done()
        foreign = Client(other).options(hold=True)
        while int((namesake := foreign.submit(int)).id) < int(child.id):
            pass
        Path("id").write_text(child.id)
        try:
            namesake.result(1.5)
        except TimeoutError:
            Path("waited").touch()
        while not os.path.exists(gate):
            time.sleep(0.01)

    job = client.submit(parent)
    until(Path("waited").exists)
    child = Path("id").read_text()
    assert shared.show(child)["state"] == "queued"
    Path(gate).touch()
    job.result(DEADLINE)
    shared.wait(child)


def test_a_wide_parent_that_waits_for_its_first_child_has_all_of_them_run(cluster, connect):
    cluster.distributor()
    cluster.worker(8)
    started, gate = cluster.channel(), cluster.channel()
    command = ["sh", "-c", f"{started.say()}; {gate.wait}"]

    def parent():
        client = Client()
        return [job.result().returncode for job in [client.command(command) for _ in range(8)]]

    job = connect().options(slots=8).submit(parent)
    assert len({started.hear() for _ in range(8)}) == 8
    gate.tell(8)
    assert job.result(DEADLINE) == [0] * 8


def test_of_many_parents_only_a_few_are_alive_at_a_time(cluster, connect):
    cluster.distributor()
    cluster.worker(2)

    def parent(n):
        (mark := Path(f"alive-{n}")).touch()
        alive = Client().submit(lambda: len(list(Path().glob("alive-*")))).result()
        mark.unlink()
        return alive

    executor = connect().options(preload=["actorsched.client.client", "actorsched.client.background.session"])
    assert max(executor.map(parent, range(20), timeout=4 * DEADLINE)) <= 2


def test_lending_goes_on_after_a_restart_of_the_distributor_and_after_the_death_of_the_worker(
    cluster, connect
):
    distributor, worker = cluster.distributor(), cluster.worker(1, name="w")
    started, gate = cluster.channel(), cluster.channel()
    command = ["sh", "-c", f"{started.say()}; {gate.wait}"]
    job = connect().submit(lambda: len(Client().command(command, array="1-2").result()))
    started.hear()
    distributor.crash()
    cluster.distributor()
    gate.tell()
    started.hear()
    worker.crash()
    cluster.worker(1, name="w")
    started.hear()
    gate.tell(3)
    assert job.result(DEADLINE) == 2


@pytest.mark.parametrize(("needs", "lacking"), [({"gpus": 1}, "a GPU"), ({"memory": "700M"}, "memory")])
def test_a_child_that_could_only_have_what_its_parent_holds_fails_with_that_reason(
    cluster, connect, needs, lacking
):
    cluster.distributor()
    cluster.worker(2, "--gpus", 1, "--memory", "1G", env={"CUDA_VISIBLE_DEVICES": "0"})
    job = connect().options(**needs).submit(lambda: Client().options(**needs).submit(int).result())
    with pytest.raises(JobFailed, match=f"only with {lacking} that is held by jobs which wait for it"):
        job.result(DEADLINE)
