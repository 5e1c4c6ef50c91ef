"""A job has its submitter's soft limits, and nobody else does."""

import resource
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol import limits
from tests.harness import ACTORSCHED, Cluster
from tests.worker.support import worker_of

WORKERS = "ulimit -S -s 8192 -c 0 -n 2000 -l 64 -t unlimited; ulimit -H -n 3000"
PYTHON = [sys.executable, "-c"]
SHOW = "for it in s n t v f; do ulimit -S -$it; done"


def after(commands):
    return ["bash", "-ec", f'{commands}; exec "$@"', "-"]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("limited") / "cluster")
    try:
        cluster.distributor()
        cluster.limited = worker_of(cluster.worker(1, program=[*after(WORKERS), *ACTORSCHED]))
        yield cluster
    finally:
        cluster.close()


def output(cluster, commands, *arguments, program=ACTORSCHED, code=0):
    process = cluster.spawn(*arguments, program=[*after(f"{WORKERS.split(';')[0]}; {commands}"), *program])
    said, complaints = process.communicate()
    assert process.returncode == code, complaints
    return (complaints if code else said).split()


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("ulimit -S -s 65536 -n 2500", "65536 2500 unlimited unlimited unlimited"),
        ("ulimit -s 4096 -n 1024", "4096 1024 unlimited unlimited unlimited"),
        ("ulimit -S -n 3500", "8192 3000 unlimited unlimited unlimited"),
        ("ulimit -S -n 30 -t 500 -v 4000000 -f 100", "8192 30 500 4000000 100"),
        ("ulimit -t 500 -v 4000000", "8192 2000 unlimited unlimited unlimited"),  # As on a login node.
    ],
)
def test_commands_and_calls_have_them_and_the_worker_keeps_its_own(limited, commands, expected):
    own = Path(f"/proc/{limited.limited.pid}/limits").read_text()
    call = "from actorsched import Client; import subprocess as s, sys\n"
    call += "print(Client().submit(s.getoutput, sys.argv[1]).result())"
    assert output(limited, commands, "run", "--", "bash", "-c", SHOW) == expected.split()
    assert output(limited, commands, call, f"bash -c '{SHOW}'", program=PYTHON) == expected.split()
    assert Path(f"/proc/{limited.limited.pid}/limits").read_text() == own


def test_a_low_limit_on_processes_or_locked_memory_stays_behind(limited):
    processes = limited.limited.rlimit(psutil.RLIMIT_NPROC)[0]
    seen = output(limited, "ulimit -S -u 9000 -l 8", "run", "--", "bash", "-c", "ulimit -u; ulimit -l")
    assert seen == ["unlimited" if processes < 0 else str(processes), "64"]


def test_a_job_with_low_limits_is_otherwise_started_as_any(limited):
    script = "ls /proc/$$/fd; readlink /proc/$$/fd/0; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    script += "; [ $(cut -d' ' -f5 /proc/$$/stat) = $$ ] && echo leader; exit 3"
    usual, low = (
        limited.spawn("run", "--", "sh", "-c", script, program=[*after(it), *ACTORSCHED])
        for it in ("true", "ulimit -S -t 500")
    )
    assert (low.communicate()[0], low.returncode) == (usual.communicate()[0], 3)
    said = output(limited, "ulimit -S -t 500", "run", "--", "/no/program", code=127)
    assert "No such file" in " ".join(said)


def test_each_call_in_a_reused_process_has_all_of_its_cpu_time(limited):
    program = """if True:
        import actorsched, resource, time
        def burn():
            while time.process_time() < 0.6:
                pass
            return resource.getrlimit(resource.RLIMIT_CPU)[0]
        client = actorsched.Client().options(reuse=True)
        print(*[client.submit(burn).result() for _ in range(2)])"""
    assert output(limited, "ulimit -S -t 500", program, program=PYTHON) == ["500", "501"]


def test_the_same_limits_change_nothing():
    assert limits.changes(limits.as_variable()[limits.VARIABLE]) == ()


@given(
    st.lists(st.sampled_from([b"cpu", b"stack", b"=", b",", b"+", b"-", b"7", b"9" * 20, b"unlimited", b"x"]))
)
def test_any_text_gives_limits_that_can_be_set_or_a_value_error(words):
    try:
        found = limits.changes(b"".join(words))
    except ValueError:
        return
    for _, (soft, hard) in found:
        assert -1 <= soft < 1 << 63 and (hard == resource.RLIM_INFINITY or 0 <= soft <= hard)
