"""Attempts that write to one `--output` file each keep their output."""

import os
import stat

import pytest

from actorsched import Client, current_job
from actorsched.nodes.worker.launching.output_files import LARGEST_COPY
from tests.cli.support import refused
from tests.harness import until
from tests.worker.support import Rig, is_stopped, worker_of

KEPT = ".actorsched-attempts"


def logs(cluster, job, attempts, *options):
    return [cluster.ask("logs", job, "--attempt", it, *options) for it in range(1, attempts + 1)]


def test_the_file_has_the_latest_attempt_and_logs_has_each(shared, tmp_path):
    script = "n=$ACTORSCHED_ATTEMPT; [ $n = 2 ] || { echo out $n; echo error $n >&2; }; false"
    job = shared.submit(script, "--retries", 10, "--cwd", tmp_path, "--output", "o", "--error", "./o")
    shared.wait(job, code=1)
    shared.ask("retry", job, "--retries", 0)
    shared.wait(job, code=1)
    expected = ["" if it == 2 else f"out {it}\nerror {it}\n" for it in range(1, 13)]
    assert logs(shared, job, 12) == logs(shared, job, 12, "--stderr") == expected
    assert (tmp_path / "o").read_text() == shared.ask("logs", job) == expected[-1]
    assert logs(shared, job, 1, "--tail", 1) == ["error 1\n"]
    assert sorted(os.listdir(tmp_path)) == [KEPT, "o"]


def test_attempts_that_add_to_the_file_are_told_apart(shared, tmp_path):
    def call():
        print(attempt := current_job().attempt)
        current_job().checkpoint.unlink() if attempt == 2 else current_job().checkpoint.touch()
        assert attempt == 4

    with Client(dir=shared.folder) as client:
        job = client.options(retries=3, output=tmp_path / "o").submit(call)
    assert logs(shared, job.id, 4) == logs(shared, job.id, 4, "--tail", 5) == ["1\n", "2\n", "3\n", "4\n"]
    assert shared.ask("logs", job.id) == (tmp_path / "o").read_text() == "3\n4\n"


@pytest.mark.parametrize("size", [10, LARGEST_COPY + 1])
def test_a_link_stays_a_link_and_a_private_file_private(shared, tmp_path, size):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to("real")
    job = shared.submit(f"yes $ACTORSCHED_ATTEMPT | head -c {size}; false", "--retries=1", "--output", link)
    shared.wait(job, code=1)
    assert [(len(it), set(it)) for it in logs(shared, job, 2)] == [(size, {it, "\n"}) for it in "12"]
    assert link.is_symlink() and real.read_text()[0] == "2"
    assert {stat.S_IMODE(it.stat().st_mode) for it in (real, *tmp_path.glob(f"{KEPT}/*/*"))} == {0o600}


def test_nothing_is_kept_of_a_fifo_a_device_or_a_path_with_the_attempt_in_it(shared, tmp_path):
    pipe, options = shared.channel(), ("--retries", 1, "--cwd", tmp_path)
    script = "echo $ACTORSCHED_ATTEMPT; false"
    shared.wait(shared.submit(script, *options, "--output", pipe.path, "--error", os.devnull), code=1)
    shared.wait(shared.submit(script, *options, "--output", "o{attempt}"), code=1)
    assert (pipe.hear(), pipe.hear()) == ("1", "2")
    assert not [it for it in (tmp_path, shared.root, "/dev") if os.path.exists(f"{it}/{KEPT}")]


def test_a_job_runs_though_its_earlier_output_cannot_be_kept(shared, tmp_path):
    (tmp_path / KEPT).touch()
    job = shared.submit(
        "echo $((n = ACTORSCHED_ATTEMPT)); [ $n = 2 ]", "--retries=1", "--output", tmp_path / "o"
    )
    shared.wait(job)
    assert shared.ask("logs", job) == "2\n"
    assert "attempt 2 has written over" in refused(shared, "logs", job, "--attempt", 1)


def test_what_an_older_clusters_job_of_the_same_id_left_is_not_taken_for_its_own(shared, tmp_path):
    job = shared.submit("echo new", "--hold", "--output", tmp_path / "o")
    (tmp_path / KEPT / "o").mkdir(parents=True)
    for name in job, f"{job}.1":
        (tmp_path / KEPT / "o" / f"{name}.before-2").write_text("old\n")
    shared.ask("release", job)
    shared.wait(job)
    assert shared.ask("logs", job) == "new\n"
    assert os.listdir(tmp_path / KEPT / "o") == [f"{job}.1.before-2"]


def test_the_late_launch_of_a_stalled_worker_moves_nothing(cluster):
    cluster.distributor("--lease", "1s")
    rig = Rig(cluster, 1, name="stalled")
    worker, size = worker_of(rig.node), LARGEST_COPY + 1
    job = cluster.submit(
        f"yes $ACTORSCHED_WORKER | head -c {size}; [ $ACTORSCHED_ATTEMPT != 1 ]", "--output", "o"
    )
    cluster.wait(job, code=1)
    rig.arm("stall before a launch")
    cluster.ask("retry", job)
    until(lambda: is_stopped(worker.pid), "the stall")
    other = cluster.worker(name="other")
    cluster.wait(job)
    other.terminate()
    other.wait()
    until(lambda: not list(cluster.tmp.glob("*/gate/null")), "the warden to close the gate")

    worker.resume()

    cluster.await_worker("stalled")
    cluster.wait(cluster.submit("true"))
    attempts = [it["attempt"] for it in cluster.show(job)["attempts"] if it["outcome"] != "lost"]
    assert [cluster.ask("logs", job, "--attempt", it)[:5] for it in attempts] == ["stall", "other"]
    assert (cluster.work / "o").stat().st_size == size


def test_a_path_that_names_a_stream_is_the_jobs_own_or_is_refused(shared, tmp_path):
    script, out = "echo out; echo err >&2", tmp_path / "o"
    done = shared.cli("run", "--output", "/dev/stdout", "--error", "/proc/self/fd/2", "--shell", script)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")
    shared.wait(shared.submit(script, "--output", out, "--error", "/dev/fd/1"))
    assert out.read_text() == "out\nerr\n"
    for option in "--error=/dev/stdout", "--output=/dev/stderr", "--output=/dev/fd/63":
        assert "is a stream of whichever process" in refused(shared, "submit", option, "true")


@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/2"])
def test_a_link_to_a_stream_does_not_reach_the_workers_log(shared, tmp_path, target):
    (link := tmp_path / "link").symlink_to(target)
    shared.wait(job := shared.submit("true", "--error", link), code=1)
    assert "a stream of the worker's own" in shared.show(job)["reason"]


@pytest.mark.parametrize("checkpoint", [":", "echo 1 > $ACTORSCHED_CHECKPOINT"])
def test_what_another_job_wrote_to_the_path_is_not_kept_as_an_earlier_attempts(shared, tmp_path, checkpoint):
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except OSError:
        pytest.skip("this filesystem has no extended attributes")
    script, option = f"echo $ACTORSCHED_ATTEMPT; {checkpoint}; false", f"--output={tmp_path}/o"
    shared.wait(job := shared.submit(script, option, "--retries=1"), code=1)
    shared.wait(shared.submit("echo other", option))
    shared.ask("retry", job, "--retries=0")
    shared.wait(job, code=1)
    assert "has written over" in refused(shared, "logs", job, "--attempt", 2)
    if checkpoint == ":":
        assert [shared.ask("logs", job, "--attempt", it) for it in (1, 3)] == ["1\n", "3\n"]
    else:
        assert "has written over" in refused(shared, "logs", job, "--attempt", 1)
