import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.requests import Refused
from tests.scheduling.bench import GIB, Bench, lines_run

INDICES = [*range(1, 20, 3), *range(20, 25)]
changes = st.tuples(
    st.sampled_from(["hold", "release", "cancel", "update", "restart"]),
    st.lists(st.integers(0, 26), min_size=2, max_size=2).map(sorted),
    st.integers(-1, 1),
)


@settings(max_examples=60)
@given(st.lists(changes, max_size=8))
def test_changing_parts_of_an_array_is_like_changing_so_many_single_jobs(steps):
    bench = Bench()
    bench.submit(array=((1, 19, 3), (20, 24, 1)))
    state, priority = dict.fromkeys(INDICES, "queued"), dict.fromkeys(INDICES, 0)
    moves = {"hold": {"queued": "held"}, "release": {"held": "queued"}}
    moves |= {
        "cancel": {"queued": "cancelled", "held": "cancelled"},
        "update": {"queued": "queued", "held": "held"},
    }
    for verb, (first, last), value in steps:
        if verb == "restart":
            bench.restart()
            continue
        options = {"priority": value} if verb == "update" else {}
        touched = [it for it in INDICES if first <= it <= last and state[it] in moves[verb]]
        assert bench.change(verb, f"1.{first}-{last}", **options).jobs == len(touched)
        for index in touched:
            state[index], priority[index] = (
                moves[verb][state[index]],
                options.get("priority", priority[index]),
            )
    assert {index: bench.state(f"1.{index}") for index in INDICES} == state
    bench.join("w")
    bench.drain("w")
    assert bench.sent == [
        f"1.{it}" for it in sorted(INDICES, key=lambda it: -priority[it]) if state[it] == "queued"
    ]


@pytest.mark.parametrize("options", [{"colour": 1}, {"slots": 0}, {"priority": 0.5}])
def test_a_bad_update_is_refused_and_changes_nothing(bench, options):
    job = bench.submit()
    assert isinstance(bench.change("update", job, **options), Refused)
    assert bench.row(job).options is None


def test_an_array_of_ten_million_costs_what_one_of_twenty_does():
    def cost(size):
        bench = Bench()

        def use():
            bench.submit(array=size)
            bench.join("w", 2)
            bench.change("hold", "1.5-7")
            bench.change("update", f"1.9-{size - 2}", priority=1)
            bench.end("1.1")
            bench.restart()
            bench.change("cancel", "1")

        return lines_run(use), len(bench.store.jobs)

    cost(20)  # It fills the caches.
    assert cost(10_000_000) == cost(20)


QUEUES = {
    "alike": lambda size: [{}] * size,
    "priorities": lambda size: [{"priority": -index} for index in range(size)],
    "too wide for any worker": lambda size: [{"slots": 99, "time": 600 + it / 9} for it in range(size)],
    "wide, each with its own limit": lambda size: [{"slots": 4, "time": 600 + it / 9} for it in range(size)],
    "each with its own memory": lambda size: [{"memory": 5 * GIB + it} for it in range(size)],
    "wide throttled arrays": lambda size: [{"slots": 4, "array": 9, "max_running": 2}] * size,
    "one throttled array in pieces": lambda size: [
        {"array": tuple((2 * it, 2 * it, 1) for it in range(size)), "max_running": 1}
    ],
}


@pytest.mark.parametrize("kind", QUEUES)
def test_no_event_costs_more_when_the_queue_is_longer(kind):
    def cost(size):
        bench = Bench()
        bench.join("wide", 4, memory=6 * GIB)
        bench.join("narrow", 2, memory=GIB)
        for options in QUEUES[kind](size):
            bench.submit(**options)

        def carry_on():
            for _ in range(5):
                job = bench.submit()
                bench.end(next(it for name in bench.connections for it in bench.held[name]))
                bench.wait(1)
                bench.change("cancel", job)

        return lines_run(carry_on)

    assert cost(600) <= 1.1 * cost(30)


def test_finished_jobs_leave_memory(bench):
    bench.join("w", 2)
    bench.submit(array=50, max_running=1)
    bench.submit(array=50)
    bench.drain("w")
    assert (bench.scheduler.table.submissions, bench.scheduler.table.environments) == ({}, {})


def test_a_mass_reconnect_costs_each_worker_the_same_however_many_there_are():
    def cost(size):
        bench = Bench()
        for number in range(size):
            bench.join(f"w{number}")
        bench.restart()
        return lines_run(lambda: (bench.join("w0"), bench.join("w1"), bench.hang_up("w0")))

    assert cost(200) == cost(5)
