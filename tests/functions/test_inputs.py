"""What a worker downloads before a call can start."""

import os
import shutil

import pytest

from actorsched import Client, JobFailed
from actorsched.client.inside import awaiting
from actorsched.nodes.protocol import ids
from actorsched.nodes.worker.jobs.inputs import Inputs
from tests.harness import until
from tests.recovery import machines
from tests.worker.support import is_stopped, outcomes, worker_of


def test_the_worker_keeps_a_bounded_number_of_inputs(client, shared):
    arguments = [os.urandom(5000) for _ in range(600)]
    assert list(client.options(reuse=True).map(len, arguments)) == [5000] * 600
    assert 0 < len(list(shared.tmp.glob("*/inputs/*"))) <= 512


async def test_an_input_that_was_tidied_away_is_fetched_again_into_a_private_folder(tmp_path):
    async def pieces():
        yield b"hush"

    inputs = Inputs(str(tmp_path / "worker/inputs"))
    for _ in range(2):
        assert not inputs.hold("a")
        await inputs.fill("a", pieces())
        inputs.let_go("a")
        assert (tmp_path / "worker/inputs/a").read_bytes() == b"hush"
        assert (tmp_path / "worker").stat().st_mode & 0o077 == 0
        shutil.rmtree(tmp_path / "worker")


@pytest.fixture
def cramped(cluster):
    """A client, whose only worker has 5 MiB of temporary space."""
    cluster.distributor()
    cluster.worker(3, name="cramped", program=machines.with_a_small_disk(cluster.tmp, "5m"))
    with Client() as client:
        yield client
        cluster.ask("cancel", "--all", code=None)  # So that a failed test does not hang.


def megabytes(count):
    return os.urandom(count << 20)


def test_a_call_whose_input_fits_nowhere_fails_with_the_folder_and_one_that_fits_elsewhere_moves(
    cluster, cramped
):
    with pytest.raises(JobFailed, match=f"no room for its inputs in {cluster.tmp} on worker cramped"):
        cramped.submit(len, megabytes(6)).result()

    roomy = cluster.worker(1, "--label", "roomy")
    blocker = cluster.submit((gate := cluster.channel()).wait, "--on", "roomy")
    cluster.await_state(blocker, "running")
    job = cramped.submit(lambda it: len(it), megabytes(6))  # Calls of `len` would now avoid that worker.
    until(lambda: any(outcomes(cluster, job.id)), "its try on the cramped worker")
    gate.tell()
    assert (job.result(), cluster.show(job.id)["worker"]) == (6 << 20, roomy.name)


def test_calls_whose_inputs_fit_only_one_at_a_time_take_turns(cluster, cramped):
    def hold(data, fifo):
        with open(fifo, "rb", buffering=0) as gate:
            gate.read(1)
        return len(data)

    gate = cluster.channel()
    jobs = [cramped.submit(hold, megabytes(3), gate.path) for _ in range(3)]
    until(
        lambda: sum("waits for other jobs to make room" in cluster.ask("why", it.id) for it in jobs) == 2,
        "two of them to wait",
    )
    gate.tell(3)
    assert [it.result() for it in jobs] == [3 << 20] * 3
    assert [outcomes(cluster, it.id) for it in jobs] == [["succeeded"]] * 3


def test_a_call_does_not_wait_for_the_room_of_a_job_that_waits_for_it(cluster, cramped):
    def parent(data):
        child = Client().submit(len, data[::-1])
        with awaiting([ids.parse(child.id)]):
            return str(child.exception())

    assert "no room for its inputs" in cramped.submit(parent, megabytes(3)).result()


def test_a_checkpoint_finds_room_where_its_last_attempt_has_just_left_it(cluster, cramped):
    file = "$ACTORSCHED_CHECKPOINT"
    job = cluster.submit(
        f"wc -c < {file} || {{ head -c 3000000 /dev/zero > {file}; exit 1; }}", "--retries", 1
    )
    cluster.wait(job)
    assert (outcomes(cluster, job), cluster.ask("logs", job)) == (["failed", "succeeded"], "3000000\n")


def test_a_worker_whose_temporary_folder_cannot_be_made_again_fails_jobs_with_the_reason(cluster):
    cluster.distributor()
    warden = cluster.worker(1, name="w")
    (worker := worker_of(warden)).suspend()
    until(lambda: is_stopped(worker.pid), "the worker to stop")
    shutil.rmtree(cluster.tmp)
    cluster.tmp.write_text("in the way")
    worker.resume()

    cluster.wait(job := cluster.submit("true"), code=1)
    assert f"worker w cannot write in {cluster.tmp}" in cluster.show(job)["reason"]

    cluster.tmp.unlink()
    until(lambda: list(cluster.tmp.glob("*/gate")), "the folder to be made again")
    cluster.wait(cluster.submit("echo"))
    assert worker_of(warden).pid == worker.pid
