"""Several workers on one machine that offer the same GPUs."""

import pytest

from actorsched.nodes.protocol.messages.cluster import Drain, ListWorkers, Resume, usable_gpus
from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.protocol.messages.work import Condition, Welcome

CARDS = Gpu("GPU-aa", "0"), Gpu("GPU-bb", "1")


def join(bench, name, host="box", cards=CARDS):
    bench.conditions.setdefault(name, Condition(cards))
    bench.join(name, 4, host=host)


def in_use(bench):
    return sorted(gpu for name in bench.connections for job in bench.holds(name) for gpu in bench.gpus(job))


@pytest.mark.parametrize("upset", ["none", "joins late", "restart"])
def test_no_gpu_is_given_out_twice(bench, upset):
    join(bench, "a")
    if upset == "joins late":
        bench.submit(array=2, gpus=1)
    join(bench, "b")
    bench.submit(array=4, gpus=1)
    if upset == "restart":
        bench.restart_and_rejoin()
    for _ in range(3):
        assert in_use(bench) == ["GPU-aa", "GPU-bb"]
        bench.end([*bench.holds("a"), *bench.holds("b")][0])
    assert len(usable_gpus(bench.ask(ListWorkers()).workers)) == 2


@pytest.mark.parametrize(("host", "cards"), [("other", CARDS), ("box", (Gpu("0", "0"), Gpu("1", "1")))])
def test_gpus_of_another_machine_or_known_only_by_index_are_others(bench, host, cards):
    join(bench, "a", cards=cards)
    join(bench, "b", host, cards)
    bench.submit(array=9, gpus=1)
    assert len(in_use(bench)) == len(usable_gpus(bench.ask(ListWorkers()).workers)) == 4


def test_a_gpu_that_is_drained_for_one_is_so_for_all(bench):
    join(bench, "a")
    join(bench, "b")
    bench.ask(Drain("a", "0", reason="it smells"))
    bench.submit(array=4, gpus=1)
    assert in_use(bench) == ["GPU-bb"] and bench.worker("b").gpus[0].reason == "it smells"
    bench.ask(Resume("b", "0"))
    assert in_use(bench) == ["GPU-aa", "GPU-bb"]


def test_a_wide_job_is_not_starved_by_the_other_workers_small_ones(bench):
    join(bench, "a")
    join(bench, "b")
    small, wide = bench.submit(gpus=1), bench.submit(gpus=2)
    bench.submit(array=9, gpus=1)
    bench.end(small)
    assert bench.sent == [small, wide]


def test_a_frozen_job_does_not_come_back_to_a_gpu_that_has_been_given_away(bench):
    join(bench, "a", cards=CARDS[:1])
    bench.start(frozen := bench.submit(gpus=1))
    join(bench, "b", cards=CARDS[:1])
    urgent = bench.submit(gpus=1, priority=1)
    bench.wait(10, silent=["a"])
    join(bench, "a")
    assert bench.holds("b") == [urgent] and bench.state(frozen) == "queued"
    assert len(bench.messages("a", Welcome)[-1].replaced) == 1


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_a_gpu_that_fails_every_job_is_drained_alone_even_on_the_only_machine(bench, names):
    for name in names:
        join(bench, name, cards=CARDS[1:] if name == "c" else CARDS)
    bench.submit(array=60, gpus=1)
    bench.play(lambda _, job: bench.fail(job) if bench.gpus(job) == ("GPU-aa",) else bench.end(job), 5)
    assert bench.tally() == {"succeeded": 60} and set(bench.states().values()) == {"ready"}
    assert [it.state for it in bench.worker("a").gpus] == ["drained", "ready"]


def test_jobs_that_fail_on_every_gpu_of_the_only_machine_drain_none_and_run_once(bench):
    join(bench, "a")
    bench.submit(array=60, gpus=1)
    bench.play(lambda _, job: bench.fail(job), 5)
    assert bench.tally() == {"failed": 60} and len(bench.store.attempts) == 60
    assert [it.state for it in bench.worker("a").gpus] == ["ready", "ready"]
