"""A file server dies under some jobs. They wait, and the worker and its other jobs go on."""

import asyncio
import fcntl
import os
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from actorsched import Client
from actorsched.actors import Actor, System
from actorsched.nodes.protocol import reasons
from actorsched.nodes.worker.launching import launcher, paths
from actorsched.nodes.worker.launching.errors import Shortage
from actorsched.nodes.worker.launching.spawner import ProcessKind, ProcessSpec
from actorsched.nodes.worker.warden.launch_gate import Gate
from tests.harness import DEADLINE, until
from tests.worker.support import outcomes

WITH_A_FILE_SERVER = [sys.executable, "-P", str(Path(__file__).with_name("hung_disk.py"))]


@pytest.fixture
def server(cluster):
    """The lock that makes the folder `nfs` hang."""
    (cluster.work / "nfs").mkdir()
    cluster.distributor()
    with open(cluster.root / "server", "w") as lock:
        yield lock


@pytest.fixture
async def launchers():
    gate = Gate()
    yield launcher.Launchers("w", 1, gate)
    gate.remove()


def start_worker(cluster, server, *arguments):
    return cluster.worker(*arguments, name="w", program=WITH_A_FILE_SERVER, env={"SERVER": server.name})


def write_script(path, first_line="#!/bin/sh"):
    path.write_text(f"{first_line}\n")
    path.chmod(0o755)


def await_waiting(cluster, job, path):
    words = f"/{path}, which does not answer"
    until(lambda: (cluster.show(job)["reason"] or "").endswith(words), f"job {job} to wait for {path}")


def test_jobs_wait_for_a_hung_path_of_any_kind_and_hold_up_no_other(cluster, server):
    worker, nfs, gate = start_worker(cluster, server, 12), cluster.work / "nfs", cluster.channel()
    write_script(nfs / "tool")
    write_script(cluster.work / "script", f"#!{nfs}/tool")
    os.symlink("nfs/tool", "link")
    bystander = cluster.submit(gate.wait)
    fcntl.flock(server, fcntl.LOCK_EX)

    def submit(*arguments):
        return cluster.ask("submit", *arguments).strip()

    client = Client()
    try:
        waiting = {
            submit("--cwd", nfs, "--once", "true"): "nfs",
            submit("nfs/tool"): "nfs/tool",
            submit("./link"): "./link",
            submit("./script"): "nfs/tool",
            submit("--env", f"PATH=/bin:{nfs}", "tool"): "nfs/tool",
            submit("--output", "nfs/new/out", "true"): "nfs/new/out",
            client.options(cwd=nfs).submit(int).id: "nfs",
            client.options(error="nfs/err").submit(int).id: "nfs/err",
        }
    finally:
        client.shutdown(wait=False)
    cancelled = submit("--cwd", nfs, "true")
    limited = submit("--cwd", nfs, "--time", "0.1s", "--once", "true")

    for job, path in (waiting | {cancelled: "nfs"}).items():
        await_waiting(cluster, job, path)
    assert f"is with worker w, and waits for the filesystem of {nfs}," in cluster.ask("why", cancelled)
    worker.await_log(f"job {cancelled} waits for the filesystem of {nfs},")
    cluster.ask("cancel", cancelled)
    cluster.await_state(cancelled, "cancelled")
    assert f"{nfs} did not answer within 0.1 s" in cluster.await_state(limited, "failed")["reason"]
    cluster.wait(submit("--env", f"PATH=/bin:{nfs}", "true"))
    gate.tell()
    cluster.wait(bystander)

    fcntl.flock(server, fcntl.LOCK_UN)

    cluster.wait(*waiting)
    assert all(outcomes(cluster, job) == ["succeeded"] for job in (bystander, *waiting))


def test_the_epilog_follows_a_prolog_even_if_the_job_is_cancelled_before_its_start(cluster, server):
    start_worker(cluster, server, 1, "--prolog", "true", "--epilog", "echo $ACTORSCHED_OUTCOME > undone")
    fcntl.flock(server, fcntl.LOCK_EX)
    await_waiting(cluster, job := cluster.submit("true", "--output", "nfs/out"), "nfs/out")
    cluster.ask("cancel", job)
    cluster.await_state(job, "cancelled")
    assert (cluster.work / "undone").read_text() == "cancelled\n"


def test_hooks_wait_for_a_hung_folder_too_and_the_worker_can_leave_meanwhile(cluster, server):
    worker = start_worker(cluster, server, 2, "--prolog", "true", "--epilog", "true")
    said, gate = cluster.channel(), cluster.channel()
    done = cluster.submit(f"{said.say()}; {gate.wait}", "--cwd", "nfs")
    said.hear()
    fcntl.flock(server, fcntl.LOCK_EX)
    gate.tell()
    unstarted = cluster.submit("true", "--cwd", "nfs", "--once")
    for job in unstarted, done:
        await_waiting(cluster, job, "nfs")

    worker.terminate()

    worker.await_log("leaving: running jobs")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(DEADLINE) == 0
    cluster.wait(done)
    assert [outcomes(cluster, job) for job in (done, unstarted)] == [["succeeded"], []]
    assert cluster.show(unstarted)["state"] == "queued"


def test_a_hung_temporary_folder_holds_up_only_its_jobs(cluster, server):
    start_worker(cluster, server, 2)
    fcntl.flock(server, fcntl.LOCK_EX)
    job = cluster.cli("submit", "true", env={"TMPDIR": str(cluster.work / "nfs")}).stdout.strip()
    await_waiting(cluster, job, "nfs")
    cluster.wait(cluster.submit("true"))
    fcntl.flock(server, fcntl.LOCK_UN)
    cluster.wait(job)


def test_a_job_is_said_to_wait_only_until_its_path_answers(cluster, server):
    gate = cluster.channel()
    start_worker(cluster, server, 1, "--prolog", gate.wait)
    fcntl.flock(server, fcntl.LOCK_EX)
    await_waiting(cluster, job := cluster.submit("true", "--cwd", "nfs"), "nfs")
    fcntl.flock(server, fcntl.LOCK_UN)
    until(lambda: cluster.show(job)["reason"] is None, "the wait to be over")
    gate.tell()
    cluster.wait(job)


async def test_a_path_that_was_only_slow_is_not_blamed_for_the_next_one(monkeypatch, launchers):
    monkeypatch.setattr(launcher, "SLOW_AFTER", 0.01)
    heard, answers = asyncio.Queue(), threading.Semaphore(0)

    def visit_both(its_launcher):
        for path in b"/slow", b"/hung":
            its_launcher.visit(path)
            answers.acquire(timeout=DEADLINE)

    class Worker(Actor):
        async def handle(self, message):
            heard.put_nowait(message and message.reason)

    await System().start(worker := Worker(), "worker")
    task = worker.spawn_task(lambda actor: launchers.submit(actor, "place", visit_both).wait(None, (1, 1)))
    for path in "/slow", "/hung":
        assert await asyncio.wait_for(heard.get(), DEADLINE) == reasons.waits_for_filesystem(path)
        answers.release()
    await task.exited()


async def test_where_threads_share_one_umask_no_job_starts_while_another_has_set_it(monkeypatch, tmp_path):
    monkeypatch.setattr(launcher, "_unshare", lambda _: -1)
    monkeypatch.chdir(tmp_path)  # The launcher moves the whole process.
    gate, is_inside, may_leave = Gate(), threading.Event(), threading.Event()
    launchers, folder = launcher.Launchers("w", 1, gate), os.fsencode(tmp_path)
    spec = ProcessSpec.of(ProcessKind.HOOK, [b"true"], {}, os.devnull, None)

    def open_slowly(its_launcher):
        its_launcher.enter(folder, 0)
        is_inside.set()
        may_leave.wait(DEADLINE)

    def start():
        launchers.note_local("local", b"/bin/true", [])
        return launchers.start_at_once("local", folder, (), spec)

    class Owner(Actor):
        async def handle(self, message):
            pass

    await System().start(owner := Owner())
    task = owner.spawn_task(lambda actor: launchers.submit(actor, "slow", open_slowly).wait())
    await asyncio.to_thread(is_inside.wait, DEADLINE)
    assert start() is None
    may_leave.set()
    await task.exited()
    start().discard()
    gate.remove()


# It hears one message at a time, and reports a start as soon as it can: as a worker does under load.
BUSY = """
import runpy, sys
from actorsched.actors import actor
from actorsched.nodes.worker import worker
actor.BATCH, worker.REPORT_START_AFTER = 1, 1e-6
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("hooks", [(), ("--epilog", "true")])
def test_a_busy_worker_takes_no_waiting_job_for_started(cluster, server, hooks):
    jobs = cluster.submit("true", "--cwd", "nfs", "--once", "--array", "1-8")
    fcntl.flock(server, fcntl.LOCK_EX)
    program = [sys.executable, "-Pc", BUSY, WITH_A_FILE_SERVER[-1]]
    worker = cluster.worker(8, *hooks, program=program, env={"SERVER": server.name})
    for index in range(1, 9):
        await_waiting(cluster, f"{jobs}.{index}", "nfs")
    worker.terminate()
    assert worker.wait(DEADLINE) == 0
    assert {it["state"] for it in cluster.json("jobs", jobs)} == {"queued"}


async def test_jobs_of_one_place_share_a_launcher_and_there_is_a_limit_to_those(monkeypatch, launchers):
    monkeypatch.setattr(launcher, "PROMPT", 0.001)
    results, answer, visited = asyncio.Queue(), threading.Event(), []

    def hang(place, _):
        visited.append(place)
        answer.wait()

    async def submit_all(actor):
        for place in (0, *range(1 + launcher.SPARE_LAUNCHERS)):
            launchers.submit(actor, place, partial(hang, place))
        with pytest.raises(Shortage, match="65 paths do not answer"):
            await launchers.submit(actor, "another", partial(hang, "another")).wait()

    class Owner(Actor):
        async def handle(self, message):
            results.put_nowait(message)

    await System().start(owner := Owner())
    owner.spawn_task(submit_all)
    try:
        await asyncio.wait_for(results.get(), DEADLINE)
        await asyncio.to_thread(until, lambda: len(visited) > launcher.SPARE_LAUNCHERS)
        assert sorted(visited) == list(range(1 + launcher.SPARE_LAUNCHERS))
    finally:
        answer.set()


def test_a_filesystem_that_hangs_in_the_midst_of_short_jobs_holds_up_no_other(cluster, server):
    start_worker(cluster, server, 2)
    said, gate = cluster.channel(), cluster.channel()
    first = cluster.submit(f"{said.say()}; {gate.wait}", "--cwd", "nfs")
    second = cluster.submit("true", "--cwd", "nfs", "--after", first)
    said.hear()
    fcntl.flock(server, fcntl.LOCK_EX)
    gate.tell()

    await_waiting(cluster, second, "nfs")
    cluster.wait(cluster.submit("true"))
    fcntl.flock(server, fcntl.LOCK_UN)
    cluster.wait(second)
    assert outcomes(cluster, second) == ["succeeded"]


@pytest.mark.parametrize("path", ["/proc/version", "link/version", "link/../dev", "link/no/such"])
def test_a_path_is_not_local_if_any_of_the_way_to_it_is_on_another_kind_of_filesystem(tmp_path, path):
    (tmp_path / "link").symlink_to("/proc")
    assert not paths.is_local(os.fsencode(tmp_path / path))


def test_the_search_for_a_program_that_a_shell_did_not_find_does_not_wait_for_ever(cluster, server):
    start_worker(cluster, server, 1)
    fcntl.flock(server, fcntl.LOCK_EX)

    job = cluster.submit("nfs/tool")

    assert "127" in cluster.await_state(job, "failed")["reason"]
