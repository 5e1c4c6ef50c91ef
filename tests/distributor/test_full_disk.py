import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from actorsched.nodes.protocol.errors import DiskFull
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.payloads import PutBlobs
from actorsched.nodes.protocol.messages.requests import Done, Verb
from tests.distributor.support import HEARTBEAT, Api, blob_pieces, call, frame, hello, receive, stop, unshared
from tests.harness import ACTORSCHED, require_program, until

MB = 1 << 20
# It looks for room sooner than after the usual five seconds.
IMPATIENT = [
    sys.executable,
    "-Pc",
    "from actorsched.nodes.distributor import distributor; distributor.DISK_RETRY = 1.0\n"
    "from actorsched.cli.main import main; main()",
]


class SmallDisk:
    """A tmpfs in a mount namespace that the distributor enters. All else sees it through /proc."""

    def __init__(self, cluster):
        require_program("nsenter")
        (mount := cluster.root / "disk").mkdir()
        prefix = unshared("--mount", f"mount -t tmpfs -o size=64m none {mount}")
        holder = cluster.spawn("-c", "echo; exec cat", program=[*prefix, "sh"], stdin=subprocess.PIPE)
        holder.stdout.readline()
        self._cluster, self._inside = cluster, mount / "state"
        self._enter = ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials", "--mount"]
        self.path = Path(f"/proc/{holder.pid}/root{mount}")
        cluster.env["ACTORSCHED_DIR"] = str(self.path / "state")
        self.api = Api(cluster)

    def distributor(self):
        return self._cluster.distributor("--dir", self._inside, program=self._enter + IMPATIENT)

    def up(self):
        arguments = "up", "--dir", self._inside, "--host", "127.0.0.1", "--slots", 1
        process = self._cluster.spawn(*arguments, program=[*self._enter, *ACTORSCHED])
        return process.communicate()[1], process.returncode

    def fill(self):
        """Not only until a write fails: the distributor's look for room takes some, and gives it back."""
        with open(self.path / "filler", "ab", buffering=0) as filler:
            while os.statvfs(self.path).f_bavail:
                with contextlib.suppress(OSError):
                    filler.write(bytes(MB))

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(cluster):
    yield (disk := SmallDisk(cluster))
    disk.api.close()


def submit_until_refused(api):
    acknowledged = 0
    with pytest.raises(DiskFull, match="disk is full"):
        while acknowledged < 1000:
            api.submit("#" * 50_000, hold=True)
            acknowledged += 1
    return acknowledged


def test_a_full_disk_refuses_submits_loses_nothing_and_work_resumes_when_it_frees(cluster, disk):
    node, api = disk.distributor(), disk.api
    cluster.worker(2)
    events, gate = cluster.channel(), cluster.channel()
    running = api.submit(f"{events.say()}; {gate.wait}; head -c 300000 /dev/zero; {events.say()}")
    unwanted = api.submit(f"{events.say()}; exec sleep 1000")
    events.hear(), events.hear()
    later = api.submit("echo later", slots=2)

    disk.fill()
    held = submit_until_refused(api)
    assert "disk is full" in cluster.cli("submit", "--", "true", code=3).stderr
    disk.fill()  # What filled it goes on writing.
    assert api.change(Verb.CANCEL, unwanted) == 1
    api.wait(unwanted)
    disk.fill()
    assert api.forget(unwanted) == 1

    for end in stop, type(node).crash:
        end(node)
        disk.fill()
        node = disk.distributor()
        assert submit_until_refused(api) == 0
    assert api.counts() == {"running": 1, "queued": 1} | ({"held": held} if held else {})
    gate.tell()
    events.hear()

    disk.free()
    api.wait(running, later)
    assert (api.output(running), api.output(later)) == (bytes(300_000), b"later\n")
    assert api.outcomes(running) == ["succeeded"]
    api.wait(api.submit())
    assert "the disk has room again" in node.log


def test_a_jobs_output_is_cut_before_it_fills_the_disk(cluster, disk):
    node, api = disk.distributor(), disk.api
    cluster.worker(2)
    said = cluster.channel()
    chatty = api.submit(f"echo head; head -c {100 * MB} /dev/zero; echo tail; {said.say()}; exec sleep 1000")
    said.hear()
    api.wait(quiet := api.submit("echo hello"))
    assert api.output(quiet) == b"hello\n"
    assert "nearly full, so long output is cut" in cluster.cli("status").stdout

    api.change(Verb.CANCEL, chatty)
    api.wait(chatty)
    logs = cluster.cli("logs", chatty, code=1)
    assert (logs.stdout[:5], logs.stdout[-5:]) == ("head\n", "tail\n") and len(logs.stdout) > 20 * MB
    assert "disk had room for" in logs.stderr
    assert cluster.show(chatty)["attempts"][0]["dropped"] == 100 * MB + 10 - len(logs.stdout)
    assert api.forget(chatty) == 1
    until(lambda: cluster.json("status")["disk"] == "ok", "the disk to have room")
    assert "the disk is full" not in node.log


def test_the_output_of_many_jobs_does_not_fill_the_disk_either(cluster, disk):
    node = disk.distributor()
    cluster.worker(2)
    job = cluster.submit("head -c 900000 /dev/zero; echo end", "--array", "1-300")
    until(lambda: disk.api.counts() == {"succeeded": 300} or "disk is full" in node.log, "the jobs to end")
    assert "disk is full" not in node.log
    assert cluster.cli("logs", f"{job}.300", code=1).stdout.endswith("end\n")


def test_up_starts_on_a_full_disk_so_that_jobs_can_be_forgotten(cluster, disk):
    try:
        assert disk.up() == ("", 0)
        disk.api.wait(job := disk.api.submit(f"head -c {10 * MB} /dev/zero"))
        cluster.cli("down")
        disk.fill()
        assert disk.up() == ("", 0)
        assert disk.api.forget(job) == 1
    finally:
        cluster.cli("down")


def test_up_says_so_if_the_disk_is_too_full_even_for_its_log(disk):
    disk.fill()
    complaint, status = disk.up()
    assert status and "is full; free a little space" in complaint


def test_on_a_full_disk_a_job_that_prints_without_end_can_be_cancelled_and_forgotten(cluster, disk):
    disk.distributor()
    cluster.worker(1)
    api, said, gate = disk.api, cluster.channel(), cluster.channel()
    chatty = api.submit(f"{said.say()}; {gate.wait}; head -c {3 * MB} /dev/zero; exec yes")
    said.hear()
    disk.fill()
    submit_until_refused(api)
    assert "full, so no job starts" in cluster.cli("status").stdout
    gate.tell()
    api.change(Verb.CANCEL, chatty)
    api.wait(chatty)
    assert api.forget(chatty) == 1


def test_a_submit_larger_than_the_disk_is_refused_and_smaller_ones_are_taken_again(disk):
    node, api = disk.distributor(), disk.api
    with pytest.raises(DiskFull):
        api.submit("#" * 70 * MB)
    node.await_log("the disk has room again")
    assert api.submit() == 1


async def test_a_blob_larger_than_the_disk_is_refused_and_leaves_it_as_free_as_before(disk):
    disk.distributor()
    free = os.statvfs(disk.path).f_bavail
    async with disk.api.websocket("/client") as client:
        for piece in blob_pieces(bytes(70 * MB))[1]:
            if (answer := await call(client, PutBlobs([piece]))) != Done():
                break
    assert answer.disk_full and piece.offset > 20 * MB
    assert os.statvfs(disk.path).f_bavail >= 0.98 * free
    assert disk.api.submit("#" * MB) == 1


def test_a_quota_is_a_full_disk_too(cluster, api):
    node = cluster.distributor(program=IMPATIENT)
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (MB, resource.RLIM_INFINITY))
    held = submit_until_refused(api)
    assert held > 0

    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    node.await_log("the disk has room again")
    assert api.submit() == held + 1
    node.crash()
    cluster.distributor()
    assert api.counts() == {"held": held, "queued": 1}


async def test_when_nothing_can_be_written_leases_go_on_and_commands_are_answered(cluster, api):
    node = cluster.distributor(program=IMPATIENT)
    api.submit("#" * MB)
    resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (MB, resource.RLIM_INFINITY))
    assert submit_until_refused(api) == 0
    node.await_log("listening on", times=2)

    async with api.websocket("/worker") as worker:
        await worker.send_bytes(frame(hello("newcomer")))  # Saving it has to wait.
        await receive(worker, work.Welcome)
        node.await_log("cannot write", times=2)
        await worker.send_bytes(frame(HEARTBEAT))
        await receive(worker, work.Lease)
        assert submit_until_refused(api) == 0
        assert cluster.json("status")["jobs"]["queued"] == 1

        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await receive(worker, work.Start)


def test_a_log_that_cannot_be_written_stops_nothing(cluster, api):
    with open("/dev/full", "w") as full:
        node = cluster.spawn("distributor", "--host", "127.0.0.1", stdout=full, stderr=full)
    until((cluster.folder / "access.json").exists)
    cluster.worker(1)
    api.wait(job := api.submit())
    assert api.outcomes(job) == ["succeeded"]
    assert node.poll() is None


def test_a_pulse_that_cannot_be_written_pauses_the_distributor_until_it_can(cluster, api):
    cluster.folder.mkdir()
    (cluster.folder / "pulse").mkdir()
    node = cluster.distributor("--lease=1s")
    node.await_log("paused: cannot write the pulse")
    (cluster.folder / "pulse").rmdir()
    assert api.submit() == 1
