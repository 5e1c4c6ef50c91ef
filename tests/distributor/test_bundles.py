"""A bundle is saved as rows for each job, and what is still alike is loaded as a bundle again."""

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import ShowJob
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.events import SubmittedBefore
from actorsched.nodes.scheduling.records import Changes
from simulations.seeded.folder import CommitRecord, unbundled
from tests.scheduling.bench import Bench


def test_a_restart_finds_each_job_as_it_was_and_bundles_those_that_are_alike():
    bench, committed = Bench(), CommitRecord()
    save, ask = bench.store.save, bench.store.answer
    bench.store.save = lambda changes: (save(changes), committed.save(changes))
    odd_ones = {13: {"python": "3.0"}, 14: {"python": "3.0"}, 15: {"after": ["1"]}, 18: {"array": 3}}
    requests = [bench.request(name=f"n{it}\udcff", **odd_ones.get(it, {})) for it in range(1, 21)]
    bench.ask(submit := replace(requests[0], submissions=[it.submissions[0] for it in requests]))
    bench.join("w")
    bench.change("cancel", "4-5")
    bench.change("hold", "8-9")
    bench.change("update", "10-11", priority=-1)

    assert ask(replace(submit, resent=True)) == SubmittedBefore(1)
    shown = ask(ShowJob(ids.whole(4)))
    assert (shown.spec.name, shown.info.state) == ("n4\udcff", State.CANCELLED)
    loaded = bench.store.load()

    spans = " ".join(ids.show_interval((row.first, row.last)) for row in loaded.jobs)
    assert spans == "1 2-3 6-7 8-9 10-11 12 13-14 15 16-17 18.1-3 19-20"
    apart = unbundled(Changes(1, submissions=loaded.submissions, jobs=loaded.jobs))
    assert apart.jobs == [row for _, row in sorted(committed.unfinished.items())]
    unfinished = [row for number, row in committed.submissions.items() if number not in (4, 5)]
    assert apart.submissions == [replace(row, key=None) for row in unfinished]
    assert loaded.environments == committed.environments
