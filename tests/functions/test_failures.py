import ctypes
import os
import re
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

import pytest

from actorsched import ActorschedError, BadInput, Client, JobFailed, RemoteError
from actorsched.nodes.protocol import calls
from tests.harness import ACTORSCHED, is_running, until

both_ways = pytest.mark.parametrize("reuse", [False, True])


class NeedsArguments(Exception):
    def __init__(self, code, where):
        super().__init__(f"code {code} at {where}")
        self.code = code


@both_ways
def test_an_exception_comes_back_with_its_type_cause_and_remote_traceback(client, shared, reuse):
    def deep_inside():
        raise KeyError("missing") from OSError(2, "the cause")

    job = client.options(reuse=reuse).submit(lambda: deep_inside())
    with pytest.raises(KeyError, match="missing") as caught:
        job.result()
    assert "in deep_inside" in "".join(traceback.format_exception(caught.value))
    assert "outcomes.py" not in "".join(traceback.format_exception(caught.value))
    assert isinstance(caught.value.__cause__, FileNotFoundError)
    assert shared.show(job.id)["reason"] == "KeyError: 'missing'"
    logged = shared.ask("logs", job.id, "--stderr")
    assert __file__ in logged
    assert 'in deep_inside\n    raise KeyError("missing")' in logged


def test_an_exception_that_needs_arguments_or_holds_a_lock_keeps_type_message_and_traceback(client):
    def fail(with_lock):
        error = NeedsArguments(7, "home")
        error.lock = threading.Lock() if with_lock else None
        raise error

    for with_lock in False, True:
        error = client.submit(fail, with_lock).exception()
        assert (type(error), str(error), error.code) == (NeedsArguments, "code 7 at home", 7)
        assert "in fail" in "".join(traceback.format_exception(error))


def test_an_exception_that_cannot_be_rebuilt_here_still_gives_name_message_and_traceback(client, tmp_path):
    (tmp_path / "only_there.py").write_text("class Odd(Exception): pass\ndef fail(): raise Odd('strange')\n")

    def fail():
        sys.path.insert(0, os.getcwd())
        __import__("only_there").fail()

    error = client.submit(fail).exception()
    assert (type(error), error.kind, str(error)) == (RemoteError, "Odd", "Odd: strange")
    assert 'only_there.py", line 2' in "".join(traceback.format_exception(error))
    assert client.submit(next, iter(())).exception().kind == "StopIteration"


@both_ways
@pytest.mark.parametrize(
    ("function", "words", "code"),
    [
        (lambda: ctypes.string_at(0), "killed by SIGSEGV", -signal.SIGSEGV),
        (lambda: sys.exit(3), r"called sys.exit\(3\)", 3),
        (lambda: sys.exit(), r"called sys.exit\(\)", 1),
        (lambda: os._exit(4), "exited with code 4", 4),
        (lambda: os._exit(0), "exited with code 0", 0),
        (lambda: threading.Lock(), "its result, a lock, cannot be pickled", 1),
        (lambda: {"rows": (row for row in ())}, "cannot pickle 'generator'", 1),
    ],
)
def test_a_call_that_does_not_return_fails_alone_and_says_how(client, function, words, code, reuse):
    executor = client.options(reuse=reuse)
    with pytest.raises(JobFailed, match=words) as caught:
        executor.submit(function).result()
    assert caught.value.returncode == code
    assert executor.submit(abs, -1).result() == 1


def test_a_call_past_its_memory_limit_is_killed_with_the_limit_and_the_use(client):
    def hog():
        block = b"x" * (200 << 20)
        signal.pause()
        return block

    with pytest.raises(JobFailed, match="past its memory limit of 100 MiB") as caught:
        client.options(memory="100M").submit(hog).result()
    # It may be seen at any point of its allocation.
    assert 100 <= float(re.search(r"used ([\d.]+) MiB", str(caught.value))[1]) < 250


def test_what_cannot_be_pickled_or_is_too_large_is_refused_at_once(client, monkeypatch):
    with pytest.raises(BadInput, match="argument 2, a lock, cannot be pickled"):
        client.submit(print, 1, threading.Lock())
    with pytest.raises(BadInput, match="not a function"):
        client.submit(["ls"])
    with pytest.raises(BadInput, match="is 513 MiB, and the limit is 512 MiB"):
        client.submit(len, bytes(calls.LARGEST_VALUE + 1))
    with pytest.raises(JobFailed, match="is 513 MiB, and at most 512 MiB"):
        client.submit(bytes, calls.LARGEST_VALUE + 1).result()


def test_a_module_that_the_worker_lacks_is_named(client, shared, tmp_path, monkeypatch):
    (tmp_path / "vanishing").mkdir()
    (tmp_path / "vanishing" / "gone_soon.py").write_text("def work(): pass\n")
    monkeypatch.syspath_prepend(tmp_path / "vanishing")
    work = __import__("gone_soon").work
    job = client.options(hold=True).submit(work)
    shutil.rmtree(tmp_path / "vanishing")
    shared.ask("release", job.id)
    with pytest.raises(JobFailed, match="needs the module 'gone_soon', which worker w1 cannot import"):
        job.result()


def test_a_missing_folder_is_named(client):
    with pytest.raises(JobFailed, match="cannot enter the folder /no/such on worker w1"):
        client.options(cwd="/no/such").submit(print).result()


def test_functions_avoid_a_worker_with_another_python_and_say_so_while_commands_run_there(cluster, caplog):
    cluster.distributor()
    pretend = "from actorsched.nodes.protocol import calls; calls.PYTHON = '3.99'; "
    pretend += "from actorsched.cli.main import main; main()"
    cluster.worker(1, name="other", program=[*ACTORSCHED[:2], "-c", pretend])
    with Client() as client:
        job = client.submit(lambda: os.environ["ACTORSCHED_WORKER"])
        assert client.command(["true"]).result().returncode == 0
        reason = f"needs a worker with its client's Python, {calls.PYTHON}, and the workers have 3.99"
        assert cluster.show(job.id)["reason"] == reason
        until(lambda: reason in caplog.text, "the client to say why nothing happens")
        patched = "import sys; import actorsched.cli.main as cli, collections as c; v = sys.version_info; "
        patched += "V = c.namedtuple('V', 'major minor micro releaselevel serial'); "
        patched += "sys.version_info = V(*v[:2], 99, *v[3:]); cli.main()"
        cluster.worker(1, name="same", program=[*ACTORSCHED[:2], "-c", patched])
        assert job.result() == "same"


@both_ways
def test_a_call_whose_template_is_killed_runs_again_with_no_retry_used(client, reuse):
    def once_fatal():
        if os.environ["ACTORSCHED_ATTEMPT"] == "1":
            Path("first").write_text(str(os.getpid()))
            os.kill(os.getppid(), signal.SIGKILL)
            signal.pause()
        return is_running(int(Path("first").read_text()))

    assert client.options(reuse=reuse).submit(once_fatal).result() is False


def test_an_exception_that_is_false_or_unpickles_as_something_else_is_still_raised(client):
    class Problems(Exception):
        def __len__(self):
            return 0

    class Shifty(Exception):
        def __reduce_ex__(self, protocol):
            return str, ("not an exception",)

    def fail(kind):
        raise kind("oh")

    for kind in Problems, Shifty:
        with pytest.raises((RemoteError, kind), match="oh"):
            client.submit(fail, kind).result()


def test_a_result_that_exits_when_unpickled_fails_alone(client):
    class Exits:
        def __reduce__(self):
            return sys.exit, (2,)

    with pytest.raises(ActorschedError, match="cannot be unpickled here: SystemExit"):
        client.submit(lambda: Exits()).result()
    assert client.submit(abs, -1).result() == 1
