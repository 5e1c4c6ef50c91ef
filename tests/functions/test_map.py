import functools
import gc
import itertools
import os
import re
import shlex
import signal
import sys
import time
import weakref
from concurrent.futures import CancelledError

import pytest

from actorsched import BadInput, Client, JobFailed, Stored
from tests.client.support import start_program
from tests.harness import DEADLINE, until


def unfinished(cluster):
    counts = cluster.json("status")["jobs"]
    return counts["queued"] + counts["running"] + counts["waiting"]


def test_results_keep_their_order_whatever_order_the_calls_end_in(client):
    def slower_first(number, word):
        time.sleep(0.2 * (number == 0))
        return word * number

    assert list(client.map(slower_first, range(4), "abcdef")) == ["", "b", "cc", "ddd"]
    assert list(client.map(abs, [])) == []
    executor = client.options(reuse=True)
    assert list(executor.map(abs, range(3000))) == list(range(3000))
    assert list(executor.map(pow, range(7), itertools.repeat(2), chunksize=3)) == [0, 1, 4, 9, 16, 25, 36]


def test_an_exception_is_raised_in_its_place_and_cancels_the_rest(client, shared):
    results = client.map(lambda number: signal.pause() if number > 1 else 1 // (1 - number), range(50))
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    until(lambda: not unfinished(shared), "the rest to be cancelled")


def test_another_client_collects_all_of_a_map_by_its_id_with_failures_in_their_places(client, shared):
    four = client.submit(abs, 4)
    mapped = client.map(lambda number: 12 // number, [0, 1, 0, 2, four, 6, 0])  # A Job splits it.
    assert mapped.id.startswith(f"{int(four.id) + 1}-")
    with Client(shared.folder) as other:
        with pytest.raises(ZeroDivisionError):
            next(other.results(mapped.id))
        found = other.results(mapped.id, return_exceptions=True)
        assert [0 if isinstance(it, ZeroDivisionError) else it for it in found] == [0, 12, 0, 6, 3, 2, 0]
        assert list(other.results(client.map(abs, []).id)) == []
        for ids, problem in [
            ("999-999999", "there is no job"),
            (f"{four.id}.1", "whole jobs"),
            (client.command(["true"]), "is a command"),
        ]:
            with pytest.raises(BadInput, match=problem):
                other.results(ids)
    with pytest.raises(BadInput, match="has no id"):
        _ = client.map(abs, [], buffersize=1).id


def test_a_crash_names_its_member(client):
    with pytest.raises(JobFailed, match=r"job \d+\.2 failed: .* SIGABRT"):
        list(client.map(lambda number: number and os.abort(), range(2)))


def test_a_timeout_raises_and_cancels(client, shared):
    with pytest.raises(TimeoutError):
        list(client.map(time.sleep, [600] * 5, timeout=0.3))
    until(lambda: not unfinished(shared), "the calls to be cancelled")


def test_with_a_buffer_an_endless_input_is_read_only_a_little_ahead(client):
    numbers = itertools.count()
    results = client.options(reuse=True).map(abs, numbers, buffersize=8)
    assert list(itertools.islice(results, 30)) == list(range(30))
    assert next(numbers) <= 30 + 8 + 2


def test_max_running_holds_for_the_whole_of_a_map(client):
    def exclusive(_):
        os.mkdir("lock")
        time.sleep(0.02)
        os.rmdir("lock")
        return True

    assert all(client.options(max_running=1, reuse=True).map(exclusive, range(12), buffersize=8))


def test_calls_that_would_write_to_one_file_are_refused(client):
    with pytest.raises(BadInput, match="would both write"):
        client.options(output="out.txt").map(print, range(2))


def test_a_maps_array_can_be_picked_up_whole_or_by_member(client, shared):
    assert list(client.options(name="squares").map(lambda it: it * it, [3, 4])) == [9, 16]
    first, second = (job["id"] for job in shared.json("jobs", "--name", "squares"))
    assert (client.job(first).result(), client.job(second).result()) == (9, 16)
    assert client.job(second.partition(".")[0]).result()[-1] == 16


def test_progress_is_shown_on_stderr(shared):
    script = "import actorsched; print(sum(actorsched.Client().map(abs, range(5), progress=True)))"
    output, errors = shared.spawn(program=[sys.executable, "-c", script]).communicate()
    assert output == "10\n"
    assert "5/5" in errors


def test_an_input_that_raises_cancels_the_calls_or_with_a_buffer_raises_in_its_place(client, shared):
    def items(values):
        yield from values
        raise KeyError

    with pytest.raises(KeyError):  # An item that holds a job is submitted at once.
        client.map(lambda _: signal.pause(), items([client.submit(abs, 1)]))
    until(lambda: not unfinished(shared), "the call to be cancelled")
    results = client.map(abs, items(range(6)), buffersize=2)
    assert list(itertools.islice(results, 6)) == list(range(6))
    with pytest.raises(KeyError):
        next(results)


@pytest.mark.parametrize("chunksize", [1, 2])
def test_closing_the_iterator_cancels_the_rest(client, shared, chunksize):
    results = client.map(lambda number: number > 1 and signal.pause(), range(9), chunksize=chunksize)
    next(results)
    results.close()
    until(lambda: not unfinished(shared), "the rest to be cancelled")


def test_a_local_client_closes_with_an_endless_map_half_read(cluster):
    with Client.local(slots=1) as client:
        results = client.map(abs, itertools.count(), buffersize=2)
        assert next(results) == 0
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(RuntimeError, match="shut down"):
        next(results)


def test_a_map_rides_out_a_dead_distributor_but_not_past_its_timeout(cluster):
    distributor = cluster.distributor()
    with Client() as client:
        patient, durable = client.map(abs, [-1, -2]), client.map(abs, [-3], timeout=0.3)
        assert client.submit(abs, 0).id
        distributor.crash()
        for results in durable, client.map(abs, [-4], timeout=0.1):
            with pytest.raises(TimeoutError):
                next(results)
        cluster.distributor()
        cluster.worker(1)
        assert list(patient) == [1, 2]


class Box:
    def __init__(self, *_):
        pass


@pytest.mark.parametrize("how", [{}, {"chunksize": 3}, {"buffersize": 2}, {"progress": True}, None])
def test_an_iterator_keeps_no_result_that_it_has_yielded(client, how):
    results = (
        client.results(client.map(Box, range(5)).id) if how is None else client.map(Box, range(5), **how)
    )
    assert [weakref.ref(next(results))() for _ in range(5)] == [None] * 5


def test_nothing_keeps_the_arguments_of_a_finished_call_nor_a_result_that_a_callback_has_seen(client):
    boxes = [Box(), Box()]
    references = [weakref.ref(box) for box in boxes]
    job, mapped = client.submit(Box, boxes[0], "x" * 3000), client.map(Box, boxes[1:])
    job.add_done_callback(id)
    references.append(weakref.ref(job.result()))
    assert job.spec.function.values == ()
    gc.disable()
    try:
        del boxes, job
        until(lambda: not any(it() for it in references), "them to be freed")
    finally:
        gc.enable()
    assert len(list(mapped)) == 1


INTERRUPTED = """
    import time

    def square(n):
        while n >= 2 and not os.path.exists(gate):
            time.sleep(0.01)
        return n * n

    gate = sys.argv[1]
    with Client(dir=sys.argv[2]) as client:
        for value in client.map(square, [0, 1, 2, client.submit(abs, 3), 4]):
            if value == 1:
                print("ready", flush=True)
                if sys.argv[3] == "in the loop":
                    time.sleep(1000)
"""


@pytest.mark.parametrize("where", ["in map", "in the loop"])
def test_ctrl_c_says_how_to_collect_and_retry_what_it_cancelled(client, shared, tmp_path, where):
    elsewhere = {"ACTORSCHED_DIR": str(tmp_path / "other")}
    program = start_program(shared, INTERRUPTED, tmp_path / "go", shared.folder, where, env=elsewhere)
    assert program.stdout.readline() == "ready\n"
    until(lambda: shared.json("status")["jobs"]["running"] == 2, "the slow calls to start")
    program.send_signal(signal.SIGINT)
    said = program.communicate(timeout=DEADLINE)[1]
    assert said.count("Ctrl-C cancelled") == 1
    collect, retry, collect_all = re.findall(r'client\.\w+\("[^)]*\)', said)
    found = list(eval(collect))
    assert found[:2] == [0, 1]
    assert [isinstance(it, CancelledError) for it in found[2:]] == [True] * 3
    (tmp_path / "go").touch()
    if where == "in map":
        assert eval(retry) >= 3
    else:
        shared.cli(*shlex.split(re.search("`actorsched (retry .*)`", said)[1]), env=elsewhere)
    assert list(eval(collect_all)) == [0, 1, 4, 9, 16]


def test_ctrl_c_in_the_input_says_that_the_map_is_not_whole_and_a_break_says_nothing(client, caplog):
    def items():
        yield from (1, client.submit(abs, 2))
        raise KeyboardInterrupt

    for _ in client.map(lambda n: n and signal.pause(), range(3)):
        break
    assert not caplog.text
    with pytest.raises(KeyboardInterrupt):
        client.options(hold=True).map(abs, items())
    assert "only a part of the input" in caplog.text
    assert eval(re.search(r"client\.retry\(.*?\)", caplog.text)[0]) == 2


def test_what_put_returns_stands_for_the_value_as_it_was_in_a_map_and_in_show(client, shared):
    stored = client.options(priority=1).put(values := list(range(100_000)))
    values.clear()
    assert isinstance(stored, Stored)
    mapped = client.map(lambda values, at: values[at], itertools.repeat(stored), [7, -1])
    assert list(mapped) == [7, 99_999]
    assert shared.show(f"{mapped.id}.1")["call"] == "<lambda>(<list>, 7)"


def test_a_chunk_has_the_name_of_its_function(client, shared):
    assert shared.show(client.map(functools.partial(pow, 2), range(4), chunksize=2).id)["name"] == "pow"


def test_calls_that_were_cancelled_or_skipped_are_collected_in_their_places(client, shared):
    held = client.options(hold=True).map(abs, range(2000)).id
    shared.ask("release", f"{held}.3", f"{held}.900")
    shared.ask("cancel", held, "--state", "held")
    found = list(client.results(held, return_exceptions=True))
    assert {at: it for at, it in enumerate(found) if not isinstance(it, CancelledError)} == {2: 2, 899: 899}
    assert len(found) == 2000
    skipped = client.options(after=client.command(["false"])).map(abs, range(3)).id
    assert [it.id for it in client.results(skipped, return_exceptions=True)] == [
        f"{skipped}.{member}" for member in (1, 2, 3)
    ]
