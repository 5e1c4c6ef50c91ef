"""Jobs as arguments, and large values."""

import hashlib
import os
from concurrent.futures import CancelledError

import numpy
import pytest

from actorsched import BadInput, Client, JobFailed


def disk_use(cluster):
    return sum(path.stat().st_size for path in cluster.folder.glob("state.db"))


def test_a_job_anywhere_in_a_call_is_waited_for_and_stands_for_its_result(client, shared):
    first = client.options(hold=True).submit(lambda: 2)
    large, echoed = client.submit(bytes, 500_000), client.command(["echo", "{index}"], array="1-2", text=True)
    job = client.submit(
        lambda a, more: (a + first, len(more["b"]), [it.stdout for it in more["c"]]),
        first,
        more={"b": large, "c": echoed},
    )
    shown = shared.show(job.id)
    assert (shown["state"], shown["reason"]) == ("waiting", f"waits for job {first.id}")
    shared.ask("release", first.id)
    assert job.result() == (4, 500_000, ["1\n", "2\n"])


def test_a_chain_submitted_at_once_runs_in_order(client):
    executor, job = client.options(reuse=True), 0
    for _ in range(50):
        job = executor.submit(lambda number: number + 1, job)
    assert job.result() == 50
    assert list(client.map(lambda it: it * 2, [1, job, 3])) == [2, 100, 6]


def test_a_failure_skips_what_depends_on_it_and_names_it(client, shared):
    failing = client.submit(lambda: 1 / 0)
    child = client.submit(print, failing)
    grandchild, anyway = client.command(["true"], after=child), client.command(["true"], after_any=[child])
    failing.exception()
    late = client.submit(print, client.job(failing.id))
    for job in child, grandchild, late:
        with pytest.raises(JobFailed, match=f"depends on job {failing.id}, which failed"):
            job.result()
        assert shared.show(job.id)["state"] == "skipped"
    assert anyway.result().returncode == 0


def test_an_unknown_dependency_is_refused_without_the_jobs_sent_with_it(client):
    jobs = [client.command(["true"], after="999999" if number == 20 else None) for number in range(40)]
    with pytest.raises(BadInput, match="no job 999999"):
        jobs.pop(20).result()
    assert [job.result().returncode for job in jobs] == [0] * 39


def test_forget_keeps_a_result_that_an_unfinished_call_needs(client, shared):
    source = client.submit(lambda: "kept")
    waiting, other = (client.options(hold=True).submit(str.upper, source) for _ in range(2))
    source.result()
    shared.cli("forget", source.id, "--state", "succeeded", "--name", "*", *[other.id, waiting.id])
    shared.ask("cancel", other.id)
    shared.ask("release", waiting.id)
    assert waiting.result() == "KEPT"
    with pytest.raises(CancelledError):
        other.result()
    shared.cli("forget", source.id)
    shared.cli("show", source.id, code=2)


def test_a_call_sees_its_arguments_as_they_were_when_it_was_submitted(client):
    array, rows = numpy.zeros(100_000), [0]
    executor, jobs = client.options(reuse=True), []

    def total(values):
        values[0] += 1000  # Its own copy.
        return int(values[1:].sum()) + int(values[0]) + rows[0]

    for _ in range(2):
        jobs += [executor.submit(total, array), executor.submit(total, array)]
        array += 1
        rows[0] += 7
    assert [job.result() for job in jobs] == [1000, 1000, 101_007, 101_007]


def test_what_many_calls_share_is_stored_once_and_given_back_by_forget(cluster):
    distributor = cluster.distributor()
    cluster.worker(2)
    table, data = os.urandom(2_000_000), numpy.random.default_rng(0).random(6_500_000)

    def work(number, bundle):
        return number, len(table), hashlib.sha256(bundle["data"]).hexdigest()

    with Client() as client:
        jobs = [client.options(hold=True).submit(work, n, {"data": data, "n": n}) for n in range(6)]
        assert jobs[-1].id == "6"
        distributor.terminate()
        distributor.wait()
        assert 54_000_000 < disk_use(cluster) < 58_000_000
        cluster.distributor()
        cluster.ask("release", "--all")
        expected = hashlib.sha256(data).hexdigest()
        assert [job.result() for job in jobs] == [(number, 2_000_000, expected) for number in range(6)]
        cluster.cli("forget", "--all")
        assert disk_use(cluster) < 1_000_000
        assert client.submit(work, 0, {"data": data}).result()[2] == expected


def test_a_huge_result_disturbs_neither_heartbeats_nor_other_jobs(cluster):
    distributor = cluster.distributor()
    worker = cluster.worker(2)
    with Client() as client:
        huge, others = client.submit(numpy.arange, 50_000_000), 0
        while not huge.done():
            others += client.submit(abs, -1).result()
        assert (huge.result().nbytes, huge.result()[-1]) == (400_000_000, 49_999_999)
    assert others > 5
    assert "lost" not in distributor.log
    assert "frozen" not in worker.log


def test_thousands_of_arrays_fit_in_an_argument_or_a_closure(client):
    def weigh(arrays):
        return sum(array[0] for array in arrays), len(os.listdir("/proc/self/fd")) < 200

    arrays = [numpy.full(600, number) for number in range(1500)]
    jobs = client.submit(weigh, arrays), client.submit(lambda: weigh(arrays))
    assert [job.result() for job in jobs] == [(sum(range(1500)), True)] * 2


def test_a_job_of_another_cluster_is_not_taken_for_the_one_with_its_id(client, cluster):
    cluster.distributor()
    other = Client()
    foreign = other.submit(abs, -1)
    foreign.cancel()
    other.shutdown()
    for executor, argument in (client, foreign), (client.options(after=foreign), -1):
        with pytest.raises(BadInput, match="job 1 belongs to another cluster"):
            executor.submit(abs, argument)


class Counted:
    pickled = 0

    def __init__(self, data):
        self.data = data

    def __getstate__(self):
        Counted.pickled += 1
        return vars(self)


def test_a_stored_value_is_pickled_once_and_stands_for_itself_anywhere_in_a_call(client):
    value, before = Counted(numpy.ones(100_000)), Counted.pickled
    stored = client.put(value)
    value.data += 1
    jobs = [
        client.submit(lambda it: it.data.sum(), stored),
        client.submit(lambda more: more["in"][0].data.sum(), more={"in": [stored]}),
        client.submit(lambda: stored.data.sum()),
        client.submit(lambda it: it[0].data.sum(), client.put([stored])),
    ]
    mapped = client.map(lambda it: it.data.sum(), [stored] * 2)
    assert [*(job.result() for job in jobs), *mapped] == [100_000] * 6
    assert Counted.pickled == before + 1
    with pytest.raises(BadInput, match="holds a Job"):
        client.put(jobs)


def test_a_stored_value_outlasts_its_jobs_and_the_distributor(cluster):
    distributor = cluster.distributor()
    cluster.worker(1)
    with Client() as client:
        stored = client.put(data := os.urandom(2_000_000))
        assert client.submit(bytes, stored).result() == data
        cluster.cli("forget", "--all")
        assert client.submit(len, stored).result() == len(data)
        cluster.cli("forget", "--all")
        distributor.crash()
        cluster.distributor()
        assert client.submit(bytes, stored).result() == data


@pytest.mark.parametrize("reuse", [False, True])
def test_each_item_of_a_map_is_the_very_object_that_the_function_holds(client, reuse):
    rows = [[number] for number in range(4)]

    def is_held(row, other=None):
        return row is rows[row[0]] and (other is None or other is row)

    executor = client.options(reuse=reuse)
    assert not executor.submit(is_held, [0]).result()
    assert list(executor.map(is_held, rows)) == [True] * 4
    assert executor.submit(is_held, rows[1], other=rows[1]).result()
