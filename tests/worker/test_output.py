"""Output is kept byte for byte, in flat memory, whoever is slow or absent."""

import random
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.work import STDERR, STDOUT
from actorsched.nodes.worker.jobs.capture import KEPT, TAIL, Capture
from actorsched.nodes.worker.spool import IN_MEMORY
from tests.harness import ACTORSCHED, require, until
from tests.worker.support import outcomes, peak_memory, worker_of

MIB = 1 << 20


def noise(cluster, size):
    (cluster.work / "noise").write_bytes(data := random.Random(size).randbytes(size))
    return data


def logs(cluster, job, *options):
    return cluster.cli("logs", job, *options, text=False).stdout


def test_random_bytes_before_a_failure_are_kept_exactly(shared):
    data = noise(shared, 3 * MIB + 1)
    job = shared.submit("cat noise & tail -c 70000 noise >&2; wait; exit 9")
    shared.wait(job, code=1)
    assert logs(shared, job) == data
    assert logs(shared, job, "--stderr") == data[-70000:]
    assert shared.show(job)["attempts"][0]["stdout_size"] == len(data)
    assert "exited with code 9" in shared.cli("show", job).stdout
    assert shared.json("status")["jobs"]["failed"] >= 1
    assert shared.json("why", job)["stderr"]
    assert "\ufffd" in shared.json("logs", "--stderr", job)[0]["text"]


def test_output_files_are_made_replaced_and_shared_by_both_streams(shared):
    (shared.work / "both").write_text("something longer, from before\n")
    script = "echo one; echo two >&2; echo three"
    together = shared.submit(script, "--output", "both", "--error", "./both")
    apart = shared.submit(script, "--output", "new/{id}.out", "--error", "/dev/null")
    shared.wait(together, apart)
    assert (shared.work / "both").read_text() == "one\ntwo\nthree\n"
    assert (shared.work / f"new/{apart}.out").read_text() == "one\nthree\n"
    refused = shared.cli("run", "--output", "both/below", "--", "true", code=126)
    assert "cannot write to both/below on worker w1" in refused.stderr


@pytest.mark.parametrize(("good", "bad"), [("--output", "--error"), ("--error", "--output")])
def test_a_file_is_not_emptied_if_that_of_the_other_stream_cannot_be_opened(shared, good, bad):
    (shared.work / "kept").write_text("from before\n")
    refused = shared.cli("run", good, "kept", bad, "kept/below", "--", "true", code=126)
    assert "cannot write to kept/below" in refused.stderr
    assert (shared.work / "kept").read_text() == "from before\n"


@pytest.mark.timeout(600)
def test_of_2_gb_without_a_newline_head_and_tail_are_kept_in_flat_memory(running):
    size = 2_000_000_000
    script = f"printf head; dd if=/dev/zero bs=1000000 count={size // 1_000_000} status=none; printf tail"
    try:
        run = running.spawn("run", "--", "sh", "-c", script, text=False, bufsize=0)
        count, head, tail, client_peak = 0, b"", b"", 0
        while chunk := run.stdout.read(MIB):
            count, head, tail = count + len(chunk), (head + chunk[:4])[:4], (tail + chunk[-4:])[-4:]
            if count > KEPT * 0.9 and not client_peak:
                client_peak = peak_memory(run.pid)
        assert (head, tail, run.wait()) == (b"head", b"tail", 1)
        assert count >= KEPT + TAIL
        assert b"are left out here" in run.stderr.read()
        distributor, warden = running.nodes
        peaks = [client_peak, *map(peak_memory, (distributor.pid, warden.pid, worker_of(warden).pid))]
        assert max(peaks) < 150 * MIB
        assert running.show("1")["attempts"][0]["dropped"] == size + 8 - KEPT - TAIL
        assert logs(running, "1", "--tail", "1")[-5:] == b"\0tail"
        read = running.spawn("logs", "1", stdout=subprocess.DEVNULL)
        assert f"{size + 8 - KEPT - TAIL:,} bytes of job 1 are left out" in read.stderr.read()
        assert read.wait() == 1
    finally:
        for file in running.folder.glob("*"):
            if file.is_file() and file.stat().st_size > 100 * MIB:
                file.unlink()  # pytest keeps its last few temporary folders.


def test_a_follower_that_stops_reading_a_flood_holds_nobody_up(shared):
    said = shared.channel()
    flood = shared.submit(f"head -c {32 * MIB} /dev/zero; {said.say()}; yes")
    follower = shared.spawn("logs", "-f", flood)
    assert follower.stdout.read(1) == "\0"
    said.hear()

    assert shared.cli("run", "--", "echo", "prompt").stdout == "prompt\n"
    shared.ask("cancel", flood)

    shared.await_state(flood, "cancelled")
    assert outcomes(shared, flood) == ["cancelled"]
    assert "lost" not in shared.nodes[0].log


def test_output_and_outcomes_pile_up_on_disk_while_the_distributor_is_dead(cluster):
    distributor = cluster.distributor("--lease", "5m")
    worker = worker_of(cluster.worker())
    data = noise(cluster, IN_MEMORY + 1)
    gate, said = cluster.channel(), cluster.channel()
    job = cluster.submit(f"echo start; {gate.wait}; cat noise noise noise noise noise; {said.say()}; exit 7")
    cluster.await_state(job, "running")
    before = peak_memory(worker.pid)

    distributor.crash()
    gate.tell()
    said.hear()

    assert peak_memory(worker.pid) < before + 2.5 * IN_MEMORY
    cluster.distributor("--lease", "5m")
    cluster.wait(job, code=1)
    assert logs(cluster, job) == b"start\n" + 5 * data
    assert [it["exit_code"] for it in cluster.show(job)["attempts"]] == [7]
    assert not [it for it in worker.open_files() if "spool" in it.path]


def test_a_full_spool_disk_makes_the_job_wait_and_loses_nothing(cluster):
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none $TMPDIR && exec "$@"', "-"]
    works = (
        shutil.which("unshare") and not subprocess.run([*on_small_disk, "true"], env=cluster.env).returncode
    )
    require(works, "a mount namespace")
    distributor = cluster.distributor("--lease", "5m")
    worker = worker_of(cluster.worker(program=[*on_small_disk, *ACTORSCHED]))
    data = noise(cluster, 3 * IN_MEMORY)
    gate, said = cluster.channel(), cluster.channel()
    job = cluster.submit(f"{said.say()}; {gate.wait}; exec cat noise")
    writer = psutil.Process(int(said.hear()))

    distributor.crash()
    gate.tell()

    disk = f"/proc/{worker.pid}/root{cluster.tmp}"
    until(lambda: not shutil.disk_usage(disk).free, "the disk to fill")
    until(lambda: writer.status() == worker.status() == psutil.STATUS_SLEEPING, "the job to wait")
    assert writer.io_counters().write_chars < IN_MEMORY + 6 * MIB
    cluster.distributor("--lease", "5m")
    cluster.wait(job)
    assert logs(cluster, job) == data
    assert outcomes(cluster, job) == ["succeeded"]


@given(st.lists(st.none() | st.tuples(st.sampled_from([STDOUT, STDERR]), st.binary(min_size=1, max_size=12))))
def test_whenever_chunks_are_taken_they_add_up_to_the_head_and_the_tail(steps):
    capture, written, kept = Capture((1, 1), kept=20, tail=8), {STDOUT: b"", STDERR: b""}, {}
    for step in [*steps, None]:
        if step is not None:
            capture.add(*step)
            written[step[0]] += step[1]
            continue
        for chunk in capture.take():
            if chunk.head is not None:
                kept = {at: byte for at, byte in kept.items() if at[0] != chunk.stream or at[1] < chunk.head}
            kept |= {(chunk.stream, offset): byte for offset, byte in enumerate(chunk.data, chunk.offset)}
    total = sum(map(len, written.values()))
    assert all(written[stream][offset] == byte for (stream, offset), byte in kept.items())
    assert min(20, total) <= len(kept) == total - capture.dropped <= 20 + 2 * 8
    assert all((stream, at) in kept for stream, data in written.items() for at in range(len(data))[-8:])


def test_output_that_comes_a_byte_at_a_time_is_read_in_larger_pieces(shared):
    def reads():  # Of its main thread, since the figure for a process includes its children's.
        return int(Path(f"/proc/{pid}/task/{pid}/io").read_text().partition("syscr:")[2].split()[0])

    pid, size = worker_of(shared.nodes[1]).pid, 1_000_000
    before = reads()
    job = shared.submit(f"dd if=/dev/zero bs=1 count={size} status=none")
    shared.wait(job)
    assert logs(shared, job) == bytes(size)
    seconds = shared.show(job)["run_time"]
    assert reads() - before < size / 1024 + 3000 * (seconds + 1)
