import random

import pytest

from actorsched.nodes.protocol.messages.health import WHOLE, Gpu
from actorsched.nodes.protocol.resources import (
    GPUS,
    MEMORY,
    SLOTS,
    Inventory,
    Need,
    ResourceItem,
    Shortfall,
    fit,
    grant_of,
    inventory_of,
    needs_of,
)
from actorsched.nodes.protocol.specs import Options


def worker(slots=8, memory=100, gpus=2, **more):
    return inventory_of(slots, memory, [Gpu(f"g{index}", str(index), **more) for index in range(gpus)])


def take(free, **options):
    free.take(grant := fit(needs_of(Options(**options)), free))
    return grant


def test_a_grant_names_its_items_and_giving_it_back_undoes_it():
    grant = take(free := worker(), slots=3, memory=40, gpus=2)
    assert (grant.amount(SLOTS), grant.amount(MEMORY), grant.items(GPUS)) == (3, 40, ("g0", "g1"))
    assert free.counts == {SLOTS: 5, MEMORY: 60}
    free.give_back(grant)
    assert free == worker()


@pytest.mark.parametrize(
    ("options", "resource", "available"),
    [
        ({"slots": 9}, SLOTS, 8),
        ({"memory": 101}, MEMORY, 100),
        ({"gpus": 3}, GPUS, 2),
        ({"gpus": 3, "slots": 9, "memory": 101}, GPUS, 2),
    ],
)
def test_a_shortfall_is_false_and_names_the_first_need_that_is_not_met(options, resource, available):
    shortfall = fit(needs_of(Options(**options)), worker())
    assert not shortfall and (shortfall.need.resource, shortfall.available) == (resource, available)


def test_a_share_goes_to_the_fullest_item_and_ten_tenths_make_one():
    free = worker(slots=99)
    whole = take(free, gpus=1)
    assert take(free, gpus=0.1).items(GPUS) == ("g1",)
    free.give_back(whole)
    assert [take(free, gpus=0.1).items(GPUS) for _ in range(10)] == [("g1",)] * 9 + [("g0",)]


def test_a_job_gets_only_one_solitary_item():
    assert fit(needs_of(Options(gpus=1)), worker(mig=True))
    assert fit(needs_of(Options(gpus=2)), worker(mig=True)).available == 0


def test_any_name_can_be_a_count_or_items_and_the_ids_of_two_resources_do_not_clash():
    free = Inventory({"scratch": 500}, {"fpga": (ResourceItem("0"),), "cores": (ResourceItem("0"),)})
    free.take(fit((Need("scratch", 300), Need("fpga", 1)), free))
    assert fit((Need("cores", 1),), free)
    for need, available in (Need("scratch", 300), 200), (Need("fpga", 1), 0), (Need("unknown", 1), 0):
        assert fit((need,), free) == Shortfall(need, available)


def test_extra_lets_one_count_be_overbooked():
    take(free := worker(), slots=8, memory=90)
    assert fit(needs_of(Options(slots=2)), free, {SLOTS: 2})
    assert not fit(needs_of(Options(slots=3)), free, {SLOTS: 2})
    assert not fit(needs_of(Options(memory=11)), free, {SLOTS: 2})


def test_items_that_were_chosen_elsewhere_need_only_have_room():
    free, grant = worker(gpus=0), grant_of(Options(gpus=0.6), ("g7",))
    assert fit(grant.needs, free) == grant
    free.take(grant)
    assert not fit(grant.needs, free)


def test_a_job_holds_the_gpus_that_it_was_given_whatever_its_options_say_now():
    assert grant_of(Options(), ("g0",)).needs[0] == Need(GPUS, 1, WHOLE, ("g0",))
    assert grant_of(Options(gpus=1), ()).needs == (Need(SLOTS, 1),)


@pytest.mark.parametrize("seed", range(40))
def test_planning_for_many_jobs_agrees_with_fitting_them_one_by_one(seed):
    draw = random.Random(seed)
    planned = worker(draw.randint(1, 60), draw.randint(50, 400), draw.randint(0, 8), mig=seed % 7 == 0)
    placed = planned.copy()
    for _ in range(6):
        gpus, memory = draw.choice([0, 0.1, 0.25, 0.4, 1, 2]), draw.choice([None, 7, 30])
        needs = needs_of(Options(draw.randint(1, 3), memory=memory, gpus=gpus))
        trial, room = placed.copy(), 0
        while grant := fit(needs, trial):
            trial.take(grant)
            room += 1
        assert planned.room_for(needs) == room
        if jobs := draw.randint(0, room):
            planned.take_for(needs, jobs)
        for _ in range(jobs):
            placed.take(fit(needs, placed))
        assert planned == placed
        assert min(placed.counts.values()) >= 0 and max(placed.taken.values(), default=0) <= WHOLE
