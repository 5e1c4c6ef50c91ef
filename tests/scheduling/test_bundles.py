"""Single jobs that are submitted together and alike are one span. Nobody can tell, but by the cost."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import ListUnfinished, WhyUnfinished
from actorsched.nodes.protocol.messages.requests import Change, Finished, Follow, Selection, Verb, Wait
from actorsched.nodes.scheduling import events
from tests.scheduling.bench import Bench, job_id, lines_run, selection

SIZE = 9


def submit_together(bench, kinds, follow=False):
    submissions = [bench.request(**options).submissions[0] for options in kinds]
    bench.ask(replace(bench.request(), submissions=submissions, follow=follow), "owner")


def finished(bench, client):
    return sorted(
        (ids.show_interval(each.interval), str(each.state))
        for message in bench.messages(client, Finished)
        for each in message.apart()
    )


def act(bench, client, verb, first, last):
    stretch = f"{first}-{last}"
    match verb:
        case "hold" | "release" | "cancel":
            return bench.change(verb, stretch)
        case "priority" | "max_running":
            return bench.change("update", stretch, **{verb: first})
        case "cancel by name":
            return bench.ask(Change(Verb.CANCEL, replace(selection(stretch), name=f"{last % 3}*")))
        case "depend":
            return bench.submit(after=[stretch])
        case "why":
            return bench.ask(WhyUnfinished(job_id(str(first))))
        case "wait":
            bench.ask(Wait(selection(stretch)), client)
        case "follow":
            bench.ask(Follow.of((job_id(str(it)),) * 2 for it in range(first, last + 1)), client)
        case "watch":
            bench.ask(events.AwaitChange(first, bench.scheduler.journal.committed), client)
        case "work":
            if "w" not in bench.connections:
                bench.join("w", 2)
            for job in bench.holds("w")[:1]:
                bench.end(job)
    return None


VERBS = "hold,release,cancel,priority,max_running,cancel by name,depend,why,wait,follow,watch,work,work"
steps = st.tuples(
    st.sampled_from(VERBS.split(",")), st.lists(st.integers(1, SIZE), min_size=2, max_size=2).map(sorted)
)
ODD_ONES = [{"hold": True}, {"priority": 1}, {"array": 2}, {"python": "2.7"}]


@settings(max_examples=80)
@given(
    st.lists(steps, max_size=10),
    st.dictionaries(st.integers(1, SIZE), st.sampled_from(ODD_ONES), max_size=2),
    st.sampled_from([None, None, None, lambda job: (job.name,)]),
)
def test_jobs_submitted_together_behave_as_if_they_came_one_by_one(steps, odd_ones, order):
    kinds = [{"name": f"{it // 2 % 3}-{it}", **odd_ones.get(it, {})} for it in range(1, SIZE + 1)]

    def story(batches):
        bench, told = Bench(order), []
        for batch in batches:
            submit_together(bench, batch, follow=True)
        told.append(sorted(bench.ask(ListUnfinished(SIZE)).numbers))
        for at, (verb, stretch) in enumerate([*steps, ("release", (1, SIZE)), *[("work", (1, 1))] * 3]):
            told.append(act(bench, at, verb, *stretch))
            told.append([(finished(bench, it), bool(bench.heard[it])) for it in ("owner", *range(at + 1))])
        rows = {job: replace(row, finished=None) for job, row in bench.store.jobs.items()}
        return told, rows, [(job, bench.starts[job].spec) for job in bench.sent]

    assert story([kinds]) == story([[it] for it in kinds])


@pytest.mark.parametrize("verb", ["hold", "cancel", "priority", "wait", "why", "work"])
def test_what_is_done_to_a_bundle_costs_the_same_whatever_its_size(verb):
    def cost(size):
        bench = Bench()
        submit_together(bench, [{}] * size, follow=True)
        bench.store.save = lambda _: None  # It has rows for each job.
        return lines_run(lambda: act(bench, "user", verb, 1, size))

    assert cost(400) <= 1.1 * cost(40)


def test_a_job_that_needs_one_of_a_cancelled_bundle_is_skipped_even_before_the_cancel_is_saved(bench):
    submit_together(bench, [{}] * 5)
    bench.slow_disk = True
    bench.ask(Change(Verb.CANCEL, Selection()))
    bench.ask(bench.request(after=["3"]))
    bench.slow_disk = False
    bench.commit()
    assert (bench.state("6"), str(bench.row("6").reason)) == (
        "skipped",
        "it depends on job 3, which was cancelled",
    )
