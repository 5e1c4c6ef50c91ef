import sys

from tests.cli.support import refused, states

SCRIPT = """
import time
from actorsched import Client

def greet(name):
    print("hello", name)

def fail():
    raise ValueError("no\\ngood")

client = Client()
jobs = client.submit(greet, "you"), client.submit(fail), client.options(reuse=True).submit(time.sleep, 600)
print(*(job.id for job in jobs))
client.shutdown(wait=False)
"""


def test_functions_are_listed_shown_read_awaited_cancelled_and_forgotten_as_any_job_is(shared):
    greet, fail, sleep = shared.spawn("-c", SCRIPT, program=[sys.executable]).communicate()[0].split()
    python = "{}.{}".format(*sys.version_info)

    assert f"job {fail} failed: ValueError: no\\ngood\n" in shared.cli("wait", greet, fail, code=1).stderr
    assert shared.cli("logs", greet).stdout == "hello you\n"
    assert "Traceback" in shared.cli("logs", fail, "--stderr").stdout
    assert shared.cli("jobs", greet).stdout.splitlines()[1].split()[:3] == [greet, "greet", "succeeded"]
    assert f"Python {python}, in a fresh process" in shared.cli("show", greet).stdout
    assert shared.await_state(sleep, "running").items() >= {"python": python, "command": []}.items()

    shared.cli("cancel", sleep)
    shared.cli("wait", sleep, code=1)
    assert states(shared, sleep) == {sleep: "cancelled"}
    assert shared.cli("forget", greet, fail, sleep).stdout == "forgot 3 jobs\n"
    assert f"no job {greet}" in refused(shared, "show", greet)


CALLS = """
import numpy
from actorsched import Client

def train(rate, layers=1, data=None):
    pass

held = Client().options(hold=True)
first = held.submit(train, 0.1, layers=3, data=numpy.zeros(100_000))
second = held.options(name="other").submit(train, first, "\\x1b[2J", data=([0.5] * 300_000, 1))
print(first.id, second.id, held.map(train, [1, 2], "ab").id, held.map(train, [1, 2, 3], chunksize=2).id)
"""


def test_show_gives_the_small_arguments_of_a_call_and_of_a_member_of_a_map(shared):
    first, second, mapped, chunked = (
        shared.spawn("-c", CALLS, program=[sys.executable]).communicate()[0].split()
    )
    assert "train(0.1, layers=3, data=<ndarray>)\n" in shared.cli("show", first).stdout
    assert shared.show(second)["call"] == rf"train(<job {first}>, '\x1b[2J', data=<tuple>)"
    assert shared.show(f"{mapped}.2")["call"] == "train(2, 'b')"
    assert shared.show(f"{chunked}.1")["call"] == "train(each of [(1,), (2,)])"
    assert shared.show(mapped)["call"] is None
    shared.cli("cancel", second, first, mapped, chunked)
