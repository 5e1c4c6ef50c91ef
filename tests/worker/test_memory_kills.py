"""What a kill for memory leaves behind, and whom the kernel picks when the machine has none left."""

import contextlib
import ctypes
import mmap
import sys
import uuid
from pathlib import Path

import pytest

from actorsched import Client, JobFailed
from actorsched.nodes.worker.processes import out_of_memory
from tests.harness import ACTORSCHED, until
from tests.worker.support import worker_of

SHM = Path("/dev/shm")
MAKER = """
import ctypes, mmap, os, signal, sys
prefix, said, gate = sys.argv[1:]
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def attach(name):
    descriptor = os.open(f"/dev/shm/{prefix}{name}", os.O_RDWR | os.O_CREAT)
    os.ftruncate(descriptor, 4096)
    return mmap.mmap(descriptor, 4096)
kept = [attach(it) for it in ("own", "older", "lent")], open(f"/dev/shm/{prefix}file", "w")
libc = ctypes.CDLL(None)
libc.sem_open(f"/{prefix}semaphore".encode(), os.O_CREAT, 0o600, 1)
libc.shmat(segment := libc.shmget(0, 4096, 0o600), None, 0)
with open(said, "w") as file:
    print(segment, file=file)
open(gate).read(1)
hog = b"x" * (80 << 20)
signal.pause()
"""


def system_v_segments():
    return {int(line.split()[1]) for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]}


@pytest.fixture
def prefix():
    yield (prefix := f"test-{uuid.uuid4().hex}-")
    for left in SHM.glob(f"*{prefix}*"):
        left.unlink()


@pytest.mark.parametrize("how", ["memory", "grace"])
def test_a_killed_job_leaves_none_of_its_shared_memory_and_takes_nobody_elses(shared, prefix, how):
    said, gate = shared.channel(), shared.channel()
    (SHM / f"{prefix}older").touch()
    command = sys.executable, "-Sc", MAKER, prefix, said.path, gate.path
    job = shared.ask("submit", "--memory", "60M", "--grace", "0.5s", "--", *command).strip()
    segment = int(said.hear())
    try:
        with open(SHM / f"{prefix}lent", "rb") as file:
            borrowed = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        with borrowed:
            gate.tell() if how == "memory" else shared.ask("cancel", job)
            shared.wait(job, code=1)
        left = {it.name.replace(prefix, "") for it in SHM.glob(f"*{prefix}*")}
        assert left == {"older", "lent", "file"}
        assert segment not in system_v_segments()
    finally:
        ctypes.CDLL(None).shmctl(segment, 0, None)


def test_what_joblib_keeps_in_shared_memory_goes_with_a_killed_job(shared):
    said = shared.channel()
    program = f"""if True:
        import joblib, numpy, os, signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with joblib.Parallel(2, temp_folder="{SHM}") as parallel:
            parallel(joblib.delayed(len)(numpy.zeros(1 << 18)) for _ in range(2))
            print(os.getpid(), file=open("{said.path}", "w"), flush=True)
            signal.pause()"""
    job = shared.ask("submit", "--grace", "0.5s", "--", sys.executable, "-c", program).strip()
    pattern = f"*[_-]{said.hear()}[_-]*"
    assert [it for it in SHM.glob(pattern) if it.is_dir()]
    shared.ask("cancel", job)
    shared.wait(job, code=1)
    assert not list(SHM.glob(pattern))


def test_a_job_that_ends_by_itself_may_leave_shared_memory_though_its_strays_are_killed(shared, prefix):
    program = f"""if True:
        import mmap, os, time
        os.ftruncate(descriptor := os.open("{SHM}/{prefix}", os.O_RDWR | os.O_CREAT), 4096)
        kept = mmap.mmap(descriptor, 4096)
        os.system("sleep 1000 &")
        time.sleep(1.2)  # For the worker to see it."""
    shared.cli("run", "--", sys.executable, "-Sc", program)
    assert (SHM / prefix).exists()


def test_commands_calls_and_their_children_are_the_kernels_first_choice(shared):
    own = int(Path("/proc/self/oom_score_adj").read_text())
    with Client(dir=shared.folder) as client:
        command = client.command("cat /proc/self/oom_score_adj; true", shell=True)
        call = client.submit(Path("/proc/self/oom_score_adj").read_text)
    expected = min(1000, max(0, own) + out_of_memory.SCORE)
    assert int(command.result().stdout) == int(call.result()) == expected
    assert int(Path(f"/proc/{worker_of(shared.nodes[1]).pid}/oom_score_adj").read_text()) == own


@pytest.fixture
def small_machine():
    """A memory cgroup of 250 MiB without swap, below our own."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    old = next((f"memory{path}" for _, kinds, path in lines if kinds == "memory"), None)
    group = Path("/sys/fs/cgroup", old or f".{lines[-1][2]}", f"test-{uuid.uuid4().hex}")
    settings = {"memory.max": 250 << 20, "memory.swap.max": 0}
    if old:
        settings = {"memory.limit_in_bytes": 250 << 20, "memory.swappiness": 0}
    try:
        try:
            group.mkdir()
            for name, value in settings.items():
                (group / name).write_text(str(value))
        except OSError:
            pytest.skip("this test needs a memory cgroup of its own")
        yield group
    finally:
        until(lambda: not group.exists() or not (group / "cgroup.procs").read_text(), "the cgroup to empty")
        with contextlib.suppress(FileNotFoundError):
            group.rmdir()


def test_when_memory_runs_out_the_kernel_kills_a_job_whose_reason_says_so(small_machine, cluster):
    enter = ["sh", "-c", f'echo $$ > {small_machine}/cgroup.procs && exec "$@"', "-"]
    cluster.distributor("--lease", "5m")
    worker = worker_of(cluster.worker(1, program=[*enter, *ACTORSCHED]))
    # Each is far smaller than the worker, and there is an end to them.
    many = (
        "for _ in $(seq 40); do { dd if=/dev/zero bs=10M count=1 || kill -9 $$; } | sleep 1000 & done; wait"
    )
    with Client() as client:
        hog = client.submit(lambda: len(b"x" * (400 << 20)))
        with pytest.raises(JobFailed, match="killed by the kernel, as the machine ran out of memory"):
            hog.result()
    assert "the machine ran out of memory" in cluster.cli("run", "--shell", many, code=137).stderr
    assert "killed by SIGKILL" in cluster.cli("run", "--shell", "kill -9 $$", code=137).stderr
    assert worker.is_running()
