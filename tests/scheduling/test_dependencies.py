import gc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.scheduling.jobs import dependencies
from tests.scheduling.bench import Bench, job_id, lines_run

ENDED = {"succeeded", "failed", "cancelled", "skipped"}


def submit_all(bench, graph):
    submissions = [bench.request(**options).submissions[0] for options in graph]
    bench.ask(Submit(b"graph %d" % bench.scheduler.table.next_number, b"", submissions))


def test_a_failure_skips_only_its_descendants_and_each_names_it(bench):
    bench.join("w", 9)
    bench.submit(array=3)
    child, other = bench.submit(after=["1.2"]), bench.submit(after=["1.1", "1.3"])
    grandchild, cleanup = bench.submit(after=[child], array=2), bench.submit(after_any=[child])
    bench.end("1.2", "failed")
    late = bench.submit(after=[grandchild])
    for job in child, f"{grandchild}.2", late:
        assert (bench.state(job), str(bench.row(job).reason)) == (
            "skipped",
            "it depends on job 1.2, which failed",
        )
    bench.drain("w")
    assert bench.sent == ["1.1", "1.2", "1.3", cleanup, other]


def test_dependents_wait_through_retries_evictions_and_losses(bench):
    bench.join("a")
    parent = bench.submit(retries=1)
    child = bench.submit(after=[parent])
    bench.end(parent, "failed")
    bench.end(parent, "evicted")
    bench.die("a")
    assert bench.state(child) == "waiting"
    bench.join("b")
    bench.end(parent)
    assert bench.holds("b") == [child]


def test_a_range_past_the_newest_job_takes_in_neither_the_job_itself_nor_later_ones(bench):
    bench.join("w", 9)
    bench.submit()
    job = bench.submit(after=["1-99"])
    bench.submit()
    bench.restart()
    bench.join("w")
    bench.end("1")
    assert bench.holds("w") == ["3", job]


def test_an_update_of_a_waiting_job_holds_when_it_runs(bench):
    bench.submit()
    bench.submit(after=["1"], array=3)
    assert bench.change("update", "2.3", priority=1).jobs == 1
    bench.join("w")
    bench.drain("w")
    assert bench.sent == ["1", "2.3", "2.1", "2.2"]


@pytest.mark.parametrize("busy_before", [False, True], ids=["in the commit under way", "in the next commit"])
@pytest.mark.parametrize(("outcome", "state"), [("succeeded", "sent"), ("failed", "skipped")])
def test_an_outcome_that_the_store_has_not_got_yet_counts_for_a_new_dependent(
    bench, busy_before, outcome, state
):
    bench.join("w")
    bench.submit()
    bench.submit(hold=True)
    bench.slow_disk = True
    if busy_before:
        bench.change("update", "2", priority=1)
    bench.end("1", outcome)
    bench.ask(bench.request(after=["1"]))
    bench.slow_disk = False
    bench.commit()
    assert bench.state("3") == state


def test_a_waiting_job_names_one_that_it_still_waits_for(bench):
    bench.join("w", 9)
    bench.submit()
    bench.submit(array=3)
    job = bench.submit(after=["1-2"])
    for awaited in "1", "2.1", "2.2", "2.3":
        assert bench.why(job) == f"waits for job {awaited}"
        bench.end(awaited)
    assert bench.why(job) is None


class Model:
    """Single jobs, each with the plain lists of those that it needs."""

    def __init__(self):
        self.state, self.after, self.after_any = {}, {}, {}

    def within(self, text):
        first, last = ids.parse(text)
        return [job for job in self.state if first <= job_id(job) <= last]

    def add(self, jobs, hold, after, after_any):
        after, after_any = (
            [it for text in texts for it in self.within(text)] for texts in (after, after_any)
        )
        for job in jobs:
            self.state[job], self.after[job], self.after_any[job] = (
                "held" if hold else "waiting",
                after,
                after_any,
            )

    def settle(self):
        state = self.state
        for job in [it for it in state if state[it] not in ENDED]:
            if any(state[it] in ENDED - {"succeeded"} for it in self.after[job]):
                state[job] = "skipped"
            elif state[job] == "waiting" and all(
                state[it] in ENDED for it in self.after[job] + self.after_any[job]
            ):
                state[job] = "queued"

    def ancestors(self, job):
        return {it for parent in self.after[job] for it in (parent, *self.ancestors(parent))}


def some_jobs(random, model):
    first, last = sorted(random.choices(list(model.state), k=2), key=job_id)
    numbers = first.partition(".")[0], last.partition(".")[0]
    members = f"{first}-{last}" if "." in first and "." in last else first
    return random.choice([first, members, numbers[0], "-".join(numbers)])


def take_a_step(random, bench, model):
    verb = random.choice(["submit"] * 4 + ["end"] * 5 + ["hold", "release", "release", "cancel", "restart"])
    if verb == "submit" or not model.state:
        after, after_any = (
            [some_jobs(random, model) for _ in range(random.randint(0, most) if model.state else 0)]
            for most in (2, 1)
        )
        array, hold = (
            random.choice([None, None, ((1, 3, 1),), ((0, 9, 3), (10, 11, 1))]),
            random.random() < 0.2,
        )
        number = bench.submit(array=array, hold=hold, after=after, after_any=after_any)
        members = [
            f"{number}.{it}" for first, last, step in array or () for it in range(first, last + 1, step)
        ]
        model.add(members or [number], hold, after, after_any)
    elif verb == "end":
        for job in random.sample(bench.holds("w"), min(3, len(bench.holds("w")))):
            model.state[job] = "failed" if random.random() < 0.1 else "succeeded"
            bench.end(job, model.state[job])
    elif verb == "restart":
        bench.restart()
        bench.join("w")
    else:
        bench.change(verb, jobs := some_jobs(random, model))
        moves = {"hold": {"waiting": "held"}, "release": {"held": "waiting"}}
        moves["cancel"] = dict.fromkeys(["waiting", "held", "queued"], "cancelled")
        for job in model.within(jobs):
            if (verb, model.state[job]) == ("cancel", "queued"):
                bench.end(job, "cancelled")
            model.state[job] = moves[verb].get(model.state[job], model.state[job])


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_any_graph_under_any_commands_and_restarts_runs_as_the_model_says(random):
    bench, model, started = Bench(), Model(), set()
    bench.join("w", 999)
    for _ in range(30):
        take_a_step(random, bench, model)
        model.settle()
        for job in sorted(set(bench.holds("w")) - started):
            started.add(job)
            bench.start(job)
        actual = {job: str(bench.state(job)).replace("running", "queued") for job in model.state}
        assert actual == model.state
    assert sorted(bench.sent) == sorted(started)
    for job in [it for it, state in model.state.items() if state == "skipped"]:
        culprit = str(bench.row(job).reason).split()[4].rstrip(",")
        assert culprit in model.ancestors(job) and model.state[culprit] in ("failed", "cancelled")


def test_a_failure_goes_down_a_chain_of_100_000(bench):
    submit_all(bench, [{}, *({"after": [str(it)]} for it in range(1, 100_000))])
    bench.change("cancel", "1")
    assert str(bench.row("100000").reason) == "it depends on job 1, which was cancelled"
    assert not bench.store.unfinished


GRAPHS = {
    "a chain": lambda size: [{}, *({"after": [str(it)]} for it in range(1, size))],
    "many to many": lambda size: [{}] * size + [{"after": [f"1-{size}"]}] * size,
    "array to array": lambda size: [{"array": size}, {"array": size, "after": ["1"]}],
    "one for each member": lambda size: [
        {"array": size},
        *({"after": [f"1.{it + 1}"]} for it in range(size)),
    ],
    "one for each window of an array": lambda size: [
        {"array": size},
        *({"after": [f"1.{it}-{it + 2}"]} for it in range(1, size)),
    ],
    "one after each by name": lambda size: [*[{}] * size, {"after": [str(it + 1) for it in range(size)]}],
}


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_costs_in_proportion_to_its_size(kind):
    def cost(size):
        bench = Bench()

        def run():
            submit_all(bench, GRAPHS[kind](size))
            bench.restart()
            bench.join("w")
            bench.drain("w")

        lines = lines_run(run)
        assert not bench.store.unfinished
        return lines

    assert cost(120) <= 8.5 * cost(15)


def test_cancelled_waiters_leave_memory_while_what_they_waited_for_runs_on(bench):
    def barriers():
        gc.collect()
        return [it for it in gc.get_objects() if type(it) is dependencies._Barrier]

    others = len(barriers())
    bench.submit(array=9)
    kept, doomed = bench.submit(after=["1"]), bench.submit()
    submit_all(bench, [{"after": ["1", f"1.{it}", f"1.1-{it}", doomed], "array": 2} for it in range(1, 10)])
    bench.change("cancel", "4-8")
    bench.change("cancel", doomed)
    (left,) = barriers()[others:]
    assert [str(it.row.number) for it in left.waiters] == [kept]


def test_a_submit_can_name_its_own_earlier_jobs_and_a_skip_runs_through_them(bench):
    bench.change("cancel", gone := bench.submit())
    own = [(ids.whole(ids.PROVISIONAL + place),) for place in range(3)]
    array, doomed, plain = (
        bench.request(**it).submissions[0] for it in ({"array": 2}, {"after": [gone]}, {})
    )
    submissions = [array, doomed, replace(plain, after=own[0]), replace(plain, after=own[1])]
    bench.ask(Submit(b"key", b"", submissions))
    assert bench.why("4") == "waits for job 2.1"
    assert (bench.state("5"), str(bench.row("5").reason)) == (
        "skipped",
        "it depends on job 1, which was cancelled",
    )
    bench.restart()
    bench.join("a", slots=4)
    bench.drain("a")
    assert bench.sent == ["2.1", "2.2", "4"]
