"""Ports, with real processes."""

import asyncio
import errno
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from actorsched.actors import Data, Exit, Port, ProgramEnded, Reason, lifeline
from actorsched.actors.port import STDERR, STDOUT, start_program
from tests.actors.support import PATIENCE, open_descriptors, raising, readable

ENV = {b"PATH": os.defpath.encode()}
WITH_A_CHILD = "sleep 100 & echo ready; wait"


@pytest.fixture(params=["pidfd", "thread"])
def either_watcher(request, monkeypatch):
    if request.param == "thread":
        monkeypatch.setattr(
            "actorsched.actors.spawning.open_pidfd", raising(OSError(errno.ENOSYS, "old kernel"))
        )


@pytest.fixture
async def owner(probe):
    return await probe(traps=True)


@pytest.fixture
async def shell(owner):
    """Runs a script in a port. Afterwards closes the port, and waits until it has reaped its program."""
    ports = []

    def run(script, owner=owner, env=ENV, **options):
        ports.append(port := Port(owner, "/bin/sh", ["sh", "-c", script], env, **options))
        return port

    yield run
    for port in ports:
        port.close()
        await reaped(port)


class Tether:
    """A pipe that a program and its descendants inherit as stderr: its end proves that all are dead."""

    def __init__(self):
        self.ours, self.theirs = os.pipe()
        self.redirect = {STDERR: self.theirs}

    async def all_dead(self):
        os.close(self.theirs)
        await readable(self.ours)
        return os.read(self.ours, 1000) == b""


@pytest.fixture
def tether():
    tether = Tether()
    yield tether
    os.close(tether.ours)


async def reaped(port):
    # A closed port tells nobody, so there is no event to wait for.
    async with asyncio.timeout(PATIENCE):
        while port.running:
            await asyncio.sleep(0)


async def outcome(owner):
    output = {STDOUT: b"", STDERR: b""}
    while isinstance(message := await owner.next(), Data):
        output[message.stream] += message.data
    return output[STDOUT], output[STDERR], message.reason


def descriptors_in_use():
    return open_descriptors() - 2 * len(lifeline._spare)


async def test_all_output_arrives_before_the_exit(owner, shell, either_watcher):
    port = shell("head -c 300000 /dev/zero; echo oops >&2; exit 3")
    out, err, ended = await outcome(owner)
    assert (out, err, ended.status, ended.left_something) == (bytes(300_000), b"oops\n", 3, False)
    assert (port.running, port.alive) == (False, True)
    assert await owner.seen() == []


async def test_the_programs_end_ends_an_owner_that_does_not_trap_even_with_status_zero(probe, shell):
    port = shell("true", owner := await probe())
    ended = await owner.reason()
    assert (type(ended), ended.status, port.alive) == (ProgramEnded, 0, False)


async def test_the_exit_tells_the_cpu_time_and_memory_used(owner):
    script = "import time\nwhile time.process_time() < 0.05: pass"
    Port(owner, sys.executable, [sys.executable, "-S", "-c", script], ENV)
    *_, ended = await outcome(owner)
    assert ended.cpu_seconds >= 0.04
    assert 1 << 20 < ended.max_rss < 1 << 36


async def test_the_program_gets_its_own_session_and_only_the_given_environment(owner, shell):
    port = shell('printf %s "$ODD,$HOME"; sleep 100', env={**ENV, b"ODD": b"\xff"})
    assert await owner.next() == Data(port, STDOUT, b"\xff,")
    assert os.getsid(port.os_pid) == os.getpgid(port.os_pid) == port.os_pid


async def test_the_program_inherits_no_blocked_or_ignored_signal(owner):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        Port(owner, "/bin/cat", ["cat", "/proc/self/status"], ENV)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    out, *_ = await outcome(owner)
    status = dict(line.split(b":", 1) for line in out.splitlines())
    assert int(status[b"SigBlk"], 16) == 0
    assert int(status[b"SigIgn"], 16) == 0


async def test_input_and_output_can_be_files(owner, shell, tmp_path):
    (tmp_path / "in").write_text("hello")
    with open(tmp_path / "out", "wb") as file:
        shell("cat; echo err >&2", stdin=str(tmp_path / "in"), redirect={STDOUT: file.fileno()})
    assert (await outcome(owner))[:2] == (b"", b"err\n")
    assert (tmp_path / "out").read_text() == "hello"


async def test_kill_signals_the_whole_group(owner, shell, tether, either_watcher):
    port = shell(WITH_A_CHILD, redirect=tether.redirect)
    await owner.next()
    port.kill(signal.SIGTERM)
    assert (await outcome(owner))[2].status == -signal.SIGTERM
    assert await tether.all_dead()


async def test_kill_sends_nothing_once_the_program_has_ended(owner, shell, monkeypatch):
    port, sent = shell("true"), []
    await outcome(owner)
    monkeypatch.setattr(os, "killpg", lambda *arguments: sent.append(arguments))
    port.kill()
    assert sent == []


@pytest.mark.parametrize("how", ["stop", "kill", "close"])
async def test_the_group_dies_and_is_reaped_when_the_port_closes(owner, shell, tether, either_watcher, how):
    port = shell(f"trap '' TERM HUP; {WITH_A_CHILD}", redirect=tether.redirect)
    await owner.next()
    {"stop": owner.stop, "kill": lambda: owner.exit(owner.pid, Reason.KILL), "close": port.close}[how]()
    assert await tether.all_dead()
    await reaped(port)
    assert not psutil.pid_exists(port.os_pid)
    assert owner.inbox.empty()


async def test_the_program_of_a_dead_owner_is_killed_at_once(system, owner, shell, tether):
    system.exit(owner.pid, Reason.KILL)
    assert not shell("sleep 100", redirect=tether.redirect).alive
    assert await tether.all_dead()


async def test_an_owner_that_unlinked_gets_no_exit(owner, shell):
    owner.unlink(port := shell("true"))
    await reaped(port)
    assert await owner.seen() == []


async def test_a_descendant_delays_no_exit_is_still_heard_and_dies_with_the_port(
    owner, shell, tether, tmp_path
):
    os.mkfifo(fifo := tmp_path / "fifo")
    with open(fifo, "r+b", buffering=0) as cue:
        port = shell(
            "exec 3<&0; (read word <&3; echo $word; sleep 100) &", stdin=fifo, redirect=tether.redirect
        )
        *_, ended = await outcome(owner)
        assert (ended.status, ended.left_something) == (0, True)
        cue.write(b"later\n")
        assert await owner.next() == Data(port, STDOUT, b"later\n")
    port.close()
    assert await tether.all_dead()


async def test_a_descendant_that_let_go_of_the_pipes_is_noticed(owner, shell):
    shell("exec >/dev/null 2>&1; sleep 100 &")
    assert (await outcome(owner))[2].left_something


async def test_closing_an_ended_port_spares_the_program_that_reuses_its_lifeline(owner, shell):
    first = shell("true")
    await outcome(owner)
    second = shell("echo ready; exec sleep 100")
    await owner.next()
    first.close()
    second.kill(signal.SIGTERM)
    assert (await outcome(owner))[2].status == -signal.SIGTERM


async def test_a_paused_port_delivers_only_when_drained_or_resumed(owner, shell):
    said, say = os.pipe()
    port = shell("echo first; echo >&2; exec sleep 100", redirect={STDERR: say})
    port.pause()
    await readable(said)
    os.close(said)
    os.close(say)
    assert await owner.seen() == []
    port.drain()
    assert await owner.seen() == [Data(port, STDOUT, b"first\n")]

    port = shell("head -c 3000000 /dev/zero")
    port.pause()
    port.resume()
    assert len((await outcome(owner))[0]) == 3_000_000


async def test_a_program_that_ends_while_paused_loses_no_output(owner, shell):
    shell("echo last").pause()
    assert (await outcome(owner))[0] == b"last\n"


@pytest.mark.parametrize(
    ("program", "argv", "stdin", "error"),
    [
        ("/no/such/program", ["x"], os.devnull, FileNotFoundError),
        (os.devnull, ["x"], os.devnull, PermissionError),
        ("/bin/sh", ["sh"], "/no/such/input", FileNotFoundError),
        ("/bin/sh", ["nul\0"], os.devnull, ValueError),
    ],
)
async def test_a_program_that_cannot_start_raises_and_leaks_nothing(owner, program, argv, stdin, error):
    before = descriptors_in_use()
    with pytest.raises(error):
        Port(owner, program, argv, ENV, stdin)
    assert descriptors_in_use() <= before
    assert not owner.pid.links


async def test_a_program_that_cannot_be_watched_is_not_left_running(shell, tether, monkeypatch):
    before = descriptors_in_use()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="cannot watch"):
        patch.setattr("actorsched.actors.spawning.open_pidfd", raising(OSError(errno.ENOSYS, "old kernel")))
        patch.setattr(threading.Thread, "start", raising(RuntimeError("can't start new thread")))
        shell("exec sleep 100", redirect=tether.redirect)
    assert descriptors_in_use() <= before
    assert await tether.all_dead()


async def test_the_owner_hears_of_an_end_whose_status_someone_else_took(owner, shell, either_watcher, errors):
    os.waitpid(shell("true").os_pid, 0)
    assert (await outcome(owner))[2].status == 255
    assert "is lost" in errors()[0]


async def test_many_programs_each_get_their_own_status_and_leak_no_descriptor(owner, shell, either_watcher):
    before = descriptors_in_use()
    expected = {shell(f"exit {status}"): status for status in range(30)}
    exits = [await owner.next() for _ in expected]
    assert {exit.sender: exit.reason.status for exit in exits if type(exit) is Exit} == expected
    for port in expected:
        port.close()
    assert descriptors_in_use() <= before


DOOMED_OWNER = """
import asyncio, os, sys
from actorsched.actors import Actor, Port, System

async def main():
    await System().start(owner := Actor())
    Port(owner, "/bin/sh", ["sh", "-c", sys.argv[1]], os.environb, redirect={1: 1, 2: 2})
    print("tied", flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_the_group_dies_when_the_owning_process_is_killed(owner, tether):
    argv = [sys.executable, "-c", DOOMED_OWNER, f"trap '' TERM HUP IO; {WITH_A_CHILD}"]
    python = Port(owner, sys.executable, argv, os.environb, redirect=tether.redirect)
    said = b""
    while not (b"ready" in said and b"tied" in said):
        said += (await owner.next()).data
    os.kill(python.os_pid, signal.SIGKILL)
    assert await tether.all_dead()
    assert (await outcome(owner))[2].status == -signal.SIGKILL


async def test_a_program_that_a_thread_started_is_adopted_with_its_output_and_end(owner):
    with ThreadPoolExecutor() as pool:
        started = pool.submit(start_program, "/bin/sh", ["sh", "-c", "echo hello; exit 3"], {}).result()

    adopted = Port.adopt(owner, started)

    assert await owner.next() == Data(adopted, STDOUT, b"hello\n")
    assert (await owner.next()).reason.status == 3


async def test_a_program_that_nobody_adopts_is_killed_and_reaped(system):
    started = start_program("/bin/sh", ["sh", "-c", "sleep 600"], os.environb)

    started.discard()

    async with asyncio.timeout(PATIENCE):
        while os.path.exists(f"/proc/{started.pid}"):
            await asyncio.sleep(0.01)
