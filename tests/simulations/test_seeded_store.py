"""The simulation notices when the store, a retry or a `forget` is broken."""

import dataclasses

import pytest
from msgspec.structs import replace

from actorsched.nodes.distributor.store import finished_jobs, loading, saving
from actorsched.nodes.distributor.store.saved_state import SavedState
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.jobs import dependencies
from simulations.seeded.faults import FAULTS, kill_distributor
from simulations.seeded.scenario import Scenario
from simulations.seeded.world import World
from tests.simulations.test_seeded import prove

DURABLE, IN_ORDER = "acknowledged is durable", "dependencies come first"


class Graphs(Scenario):
    """Brief jobs often fail and depend on one another, and users keep retrying and forgetting them."""

    def __init__(self, random, workers):
        super().__init__(random, workers)
        self.faults, self.forgets, self.retries = 4, 10, 20
        habits = {"seconds": 0.002, "failure_rate": 0.3, "after": 2, "prints": 0}
        self.plans = {name: dataclasses.replace(plan, **habits) for name, plan in self.plans.items()}


@pytest.fixture(autouse=True)
def only_crashes(monkeypatch):
    monkeypatch.setattr("simulations.seeded.world.FAULTS", [kill_distributor] * len(FAULTS))


def test_graphs_that_are_retried_and_forgotten_through_crashes_keep_every_promise():
    results = [World(seed, kind=Graphs).run() for seed in range(30)]
    assert [(result.seed, result.broken) for result in results if result.broken] == []
    for figure in "jobs retried", "jobs forgotten":
        assert sum(result.tally[figure] for result in results) > 30


def retry_whatever_has_failed_before_it(patch):
    read = finished_jobs.for_retry
    patch.setattr(finished_jobs, "for_retry", lambda *arguments: replace(read(*arguments), unsuccessful={}))


def take_the_forgotten_for_successes(patch):
    read = finished_jobs.bad_endings
    patch.setattr(
        finished_jobs,
        "bad_endings",
        lambda *arguments: [ending for ending in read(*arguments) if not ending.is_forgotten],
    )


def heed_only_what_the_store_says(patch):
    find = dependencies.bad_endings
    patch.setattr(dependencies, "bad_endings", lambda submission, stored, *_: find(submission, stored))


def save_no_retry(patch):
    patch.setattr(saving, "save_retry", lambda *_: None)


def save_no_failure(patch):
    save = saving.save_jobs
    patch.setattr(
        saving,
        "save_jobs",
        lambda database, rows: save(database, [r for r in rows if r.state != State.FAILED]),
    )


def load_no_held_job(patch):
    load = loading.load

    def load_the_rest(database):
        saved = load(database)
        return replace(saved, jobs=[row for row in saved.jobs if row.state is not State.HELD])

    patch.setattr(loading, "load", load_the_rest)


def forget_in_any_state(patch):
    forget = SavedState._forget
    patch.setattr(
        SavedState,
        "_forget",
        lambda self, request: forget(self, replace(request, selection=replace(request.selection, states=()))),
    )


def forget_in_the_midst_of_a_retry(patch):
    patch.setattr(SavedState, "_is_retrying", property(lambda _: False, lambda *_: None), raising=False)


@pytest.mark.parametrize(
    ("sabotage", "promise"),
    [
        (retry_whatever_has_failed_before_it, IN_ORDER),
        (take_the_forgotten_for_successes, IN_ORDER),
        (heed_only_what_the_store_says, IN_ORDER),
        (save_no_retry, DURABLE),
        (save_no_failure, DURABLE),
        (load_no_held_job, DURABLE),
        (forget_in_any_state, DURABLE),
        (forget_in_the_midst_of_a_retry, DURABLE),
    ],
)
def test_the_checks_can_fail(monkeypatch, sabotage, promise):
    prove(monkeypatch, sabotage, promise, Graphs)
