import asyncio
import concurrent.futures
import shutil
import signal
import threading

import pytest

from actorsched import AccessRefused, ActorschedError, Client, NoDistributor
from tests.client.support import sh, start_program
from tests.harness import DEADLINE, until


def test_no_job_is_lost_or_doubled_when_the_distributor_is_killed_in_mid_submit(cluster):
    distributor, jobs, enough = cluster.distributor(), [], threading.Event()
    cluster.worker(2)
    with Client() as client:

        def submit():
            while not enough.is_set():
                burst = [client.command(sh(f"echo {len(jobs) + n} | tee -a ran")) for n in range(5)]
                jobs.extend(burst)
                if burst[-1].id and len(jobs) % 100 == 0:
                    progress.release()

        progress = threading.Semaphore(0)
        (submitter := threading.Thread(target=submit, daemon=True)).start()
        for _ in range(3):
            assert progress.acquire(timeout=DEADLINE)
            distributor.crash()
            distributor = cluster.distributor()
        enough.set()
        submitter.join()
    numbers = list(range(len(jobs)))
    assert [int(job.result().stdout) for job in jobs] == numbers
    assert [int(job.id) - 1 for job in jobs] == numbers
    assert sorted(map(int, (cluster.work / "ran").read_text().split())) == numbers
    assert sum(cluster.json("status")["jobs"].values()) == len(jobs)


def test_a_submit_that_was_saved_but_whose_answer_was_lost_is_not_made_twice(cluster, monkeypatch):
    from actorsched.client.background.session import Session

    cluster.distributor()
    on_answer = Session._on_answer

    def lose_it(session, in_flight, answer):
        monkeypatch.setattr(Session, "_on_answer", on_answer)
        cluster.nodes[0].crash()
        cluster.distributor()

    monkeypatch.setattr(Session, "_on_answer", lose_it)
    with Client() as client:
        job = client.command(["true"])
        assert (job.id, len(cluster.nodes)) == ("1", 2)
        assert [it["id"] for it in cluster.json("jobs")] == ["1"]
        assert job.cancel()


async def test_submits_cancels_and_reads_wait_out_an_outage_without_blocking_the_loop(running):
    with Client() as client:
        large = await client.command(["head", "-c", 3_000_000, "/dev/zero"])
        held = client.command(["true"], hold=True)
        assert held.id
        running.nodes[0].crash()
        late = client.command(["echo", "late"])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(held, 0.001)
        reading = asyncio.get_running_loop().run_in_executor(None, large.fetch)
        assert not late.done() and not held.done()
        running.distributor()
        assert (await late).stdout == b"late\n"
        assert await reading == (bytes(3_000_000), b"")
    assert held.cancelled()


def test_the_end_of_a_program_waits_for_the_distributor_only_while_a_submit_is_not_durable(cluster):
    distributor, gate = cluster.distributor(), cluster.channel()
    code = """
        client = Client()
        print(client.command(["true"]).id, flush=True)
        os.read(os.open(sys.argv[1], os.O_RDONLY), 1)
        if sys.argv[2:]:
            client.command(["true"], name="late")
            print("ending", flush=True)
    """
    other_gate = cluster.channel()
    idle, busy = (
        start_program(cluster, code, gate.path),
        start_program(cluster, code, other_gate.path, "more"),
    )
    assert idle.stdout.readline() and busy.stdout.readline()
    distributor.crash()
    gate.tell()
    other_gate.tell()
    assert busy.stdout.readline() == "ending\n"
    assert (idle.communicate(timeout=DEADLINE), idle.returncode) == (("", ""), 0)
    assert busy.poll() is None
    cluster.distributor()
    assert busy.wait(DEADLINE) == 0
    assert len(cluster.json("jobs", "--name", "late")) == 1


def test_ctrl_c_during_an_outage_frees_every_thread_that_waits(running):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        with pytest.raises(KeyboardInterrupt), Client() as client:
            large = client.command(["head", "-c", 3_000_000, "/dev/zero"]).result()
            held = client.command(["true"], hold=True)
            assert held.id
            running.nodes[0].crash()
            reading = threads.submit(large.fetch)
            until(lambda: client._backend._pool._lent, "the read to begin")
            raise KeyboardInterrupt
        with pytest.raises(NoDistributor):
            reading.result(DEADLINE)
        with pytest.raises(ActorschedError, match="picks the job up again"):
            held.result(DEADLINE)
    running.distributor()
    assert large.stdout == bytes(3_000_000)


def test_a_new_cluster_in_the_same_folder_is_not_taken_for_the_old_one(cluster, caplog):
    distributor = cluster.distributor()
    with Client() as client:
        job = client.command(["true"])
        assert job.id == "1"
        distributor.send_signal(signal.SIGTERM)
        distributor.wait()
        unsent = client.command(["true"])
        shutil.rmtree(cluster.folder)
        cluster.distributor()
        assert cluster.submit("echo another job 1") == "1"
        for use in job.result, lambda: unsent.id, lambda: client.job(1), lambda: client.command(["true"]):
            with pytest.raises(AccessRefused, match="now belongs to another cluster"):
                use()
    assert "1 jobs may not have been submitted" in caplog.text
    assert [it["state"] for it in cluster.json("jobs")] == ["queued"]


def test_each_of_many_queued_jobs_hears_of_its_own_end_across_a_restart(cluster):
    distributor = cluster.distributor()
    with Client() as client:
        jobs = [client.command(["echo", number]) for number in range(300)]
        client.cancel(jobs[:100])
        assert not concurrent.futures.wait(jobs[:100], DEADLINE).not_done
        distributor.crash()
        cluster.distributor()
        cluster.cli("cancel", "101-150", "154-297")
        cluster.worker(1)
    ran = {number: int(job.result().stdout) for number, job in enumerate(jobs) if not job.cancelled()}
    assert ran == {number: number for number in (150, 151, 152, 297, 298, 299)}
