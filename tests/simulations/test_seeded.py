import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from actorsched.nodes.distributor.store import tables, tombstones
from actorsched.nodes.protocol import resources
from actorsched.nodes.protocol.messages.work import Gone
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.events import Send
from actorsched.nodes.scheduling.health.checks import Checks
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.jobs import LiveJob
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.scheduler import Scheduler
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState
from actorsched.nodes.worker.core.agent import Agent
from actorsched.nodes.worker.core.lease import LeaseClock
from actorsched.nodes.worker.core.outbox import Outbox
from actorsched.nodes.worker.core.slots import Slots
from actorsched.nodes.worker.jobs.checkpoint_sender import CheckpointSender
from actorsched.nodes.worker.jobs.checkpoints import CheckpointState, Tracker
from simulations.seeded.faults import (
    FAULTS,
    cut_power,
    kill_distributor,
    kill_warden,
    kill_worker,
    stall_worker,
)
from simulations.seeded.machine import Machine, Warden
from simulations.seeded.main import KINDS, command, report
from simulations.seeded.scenario import Damage, Saves, Scenario
from simulations.seeded.world import World


def simulate(*arguments, **variables):
    argv = [sys.executable, "-m", "simulations", "seeded", *arguments]
    root = Path(__file__).parents[2]
    done = subprocess.run(argv, cwd=root, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def first_failure(promise, kind=Scenario):
    for seed in range(1000):
        if (result := World(seed, kind=kind).run()).broken and result.broken.promise == promise:
            return result
    pytest.fail(f"no seed broke {promise!r}")


def prove(monkeypatch, sabotage, promise, kind):
    with monkeypatch.context() as patch:
        sabotage(patch)
        patch.setattr(Scheduler, "check", lambda self: None)  # It is the judge that has to notice.
        seed = first_failure(promise, kind).seed
    assert not World(seed, kind=kind, check_every=10).run().broken


@pytest.mark.parametrize(("seeds", "check_every"), [("20", "1"), ("250", "50")])
def test_a_sample_of_seeds_keeps_every_promise(seeds, check_every):
    summary = simulate("--seeds", seeds, "--jobs", "2", "--check-every", check_every)[-1]
    assert summary.startswith(f"{seeds} seeds passed")


def test_a_sample_of_seeds_with_a_damaged_state_file_keeps_every_promise():
    summary = simulate("--seeds", "40", "--jobs", "2", "--kind", "damage", "--check-every", "50")[-1]
    assert summary.startswith("40 seeds passed")
    assert "reads refused for damage" in summary and "starts refused for damage" in summary


def test_a_larger_cluster_keeps_every_promise():
    result = World(1, workers=60).run()
    assert not result.broken, report(result, 60)


@pytest.mark.parametrize("kind", ["faults", "damage"])
def test_a_seed_replays_the_same_in_another_process(kind):
    *trace, _ = simulate("--seed", "7", "--kind", kind, PYTHONHASHSEED="1")
    same, other = (World(seed, kind=KINDS[kind]).run().story(whole=True) for seed in (7, 8))
    assert trace == same != other


def send_before_the_commit(patch):
    patch.setattr(Journal, "send", lambda self, to, message: self.ready.append(Send(to, message)))


def take_out_fencing(patch):
    patch.setattr(Attempts, "booking", lambda self, worker, job, attempt: worker.bookings.get(job))


def take_back_any_attempt(patch):
    patch.setattr(Attempts, "adopt", lambda *_: True)


def take_out_the_freeze(patch):
    patch.setattr(Machine, "freeze", lambda self: None)


def take_out_the_wardens_freeze(patch):
    patch.setattr(Warden, "watch", lambda self, until: None)


def ignore_the_pulse(patch):
    patch.setattr(LeaseClock, "see_pulse", lambda *_: None)


def never_send_a_report_again(patch):
    patch.setattr(Outbox, "start_again", lambda self: None)


def blame_the_job_for_a_freeze(patch):
    patch.setattr("actorsched.nodes.worker.core.slots.THAW_EFFECT", 0)


def count_one_slot_too_many(patch):
    build = Slots.__init__

    def build_with_one_more(self, free, outbox):
        free.counts[resources.SLOTS] += 1
        build(self, free, outbox)

    patch.setattr(Slots, "__init__", build_with_one_more)


def wait_for_nobody(patch):
    patch.setattr(Dependencies, "_add_barrier", lambda *_: ())


def count_none_of(patch, resource):
    take = resources.Inventory.take

    def take_the_rest(self, grant, times=1):
        take(self, resources.Grant(tuple(need for need in grant.needs if need.resource != resource)), times)

    patch.setattr(resources.Inventory, "take", take_the_rest)


def count_no_memory(patch):
    build = Slots.__init__
    patch.setattr(Slots, "__init__", lambda self, count, _, *rest: build(self, count, 1 << 62, *rest))
    count_none_of(patch, resources.MEMORY)


def count_no_gpus(patch):
    count_none_of(patch, resources.GPUS)
    patch.setattr("actorsched.nodes.worker.core.slots.share_of_each", lambda gpus: 0, raising=False)


def count_gpus_for_each_worker(patch):
    patch.setattr(Fleet, "neighbours", lambda self, worker: [worker])


def ignore_drains(patch):
    patch.setattr(WorkerState, "is_in_service", property(lambda self: not self.leaving))


def charge_the_job_for_its_node(patch):
    patch.setattr(Checks, "is_known_bad", lambda *_: True)


def lose_checkpoints_in_a_restart(patch):
    restore = LiveJob.restore
    patch.setattr(LiveJob, "restore", lambda self, row: restore(self, replace(row, checkpoint=0)))


def hand_over_nothing(patch):
    patch.setattr("actorsched.nodes.worker.handover._last_checkpoints", lambda *_: ())


def leave_an_empty_will(patch):
    patch.setattr(Agent, "handover", lambda self: [Gone(self.identity.id, "left")])


def take_a_write_for_a_rename(patch):
    note = Tracker.note

    def note_as_whole(self, attempt, state, stamp):
        return note(
            self, attempt, CheckpointState.WHOLE if state is CheckpointState.IN_PLACE else state, stamp
        )

    patch.setattr(Tracker, "note", note_as_whole)


def say_at_once_that_it_is_stored(patch):
    patch.setattr(CheckpointSender, "_store_now", lambda self, attempt, reply: reply(None))


def refuse_to_store(patch):
    patch.setattr(CheckpointSender, "_store_now", lambda self, attempt, reply: reply("it will not"))


def check_no_checksum_of(name):
    def sabotage(patch):
        patch.setattr(tables.ALL[name], "checked", lambda stored: stored[1:])

    sabotage.__name__ = f"check_no_checksum_of_{name}"
    return sabotage


def word_damage_as_any_error(patch):
    patch.setattr("actorsched.nodes.distributor.store.store.is_damage", lambda error: False)


def forget_that_a_job_failed(patch):
    patch.setattr(tombstones, "note", lambda *_: None)


class Saving(Scenario):
    """All its programs save, and fail until their retries are used up."""

    def __init__(self, random, workers):
        super().__init__(random, workers)
        self.faults, self.changes, self.joins_late = 30, 0, 0
        self.plans = {name: dataclasses.replace(it, at=0.0) for name, it in list(self.plans.items())[:2]}

    def _plan(self, name):
        plan = super()._plan(name)
        submission = replace(plan.submission, options=replace(plan.submission.options, retries=2, once=False))
        habits = {"saves": plan.saves or Saves.BY_RENAME, "failure_rate": 1, "seconds": 3 * self.period}
        return dataclasses.replace(plan, submission=submission, prints=3, print_size=9, after=0, **habits)


class DamagedSaving(Saving, Damage):
    def __init__(self, random, workers):
        super().__init__(random, workers)
        self.faults, self.changed_bytes, self.forgets, self.retries = 0, 10, 0, 20
        self.plans = {name: dataclasses.replace(it, seconds=0.03) for name, it in self.plans.items()}


class Forgetting(Damage):
    """Brief jobs that often fail and depend on one another, and users who keep forgetting and retrying."""

    def __init__(self, random, workers):
        super().__init__(random, workers)
        self.faults, self.changed_bytes, self.forgets, self.retries = 0, 0, 20, 20
        habits = {"seconds": 0.002, "failure_rate": 0.5, "after": 1, "prints": 0}
        self.plans = {name: dataclasses.replace(it, **habits) for name, it in self.plans.items()}


ABOUT_CHECKPOINTS = "progress is kept", "a checkpoint is whole"
BROUGHT_OUT_BY = {
    ignore_the_pulse: [kill_distributor],
    leave_an_empty_will: [kill_distributor, kill_warden],
    take_a_write_for_a_rename: [kill_worker],
    hand_over_nothing: [kill_worker],
    say_at_once_that_it_is_stored: [cut_power, kill_distributor],
    take_out_fencing: [stall_worker],
    take_back_any_attempt: [stall_worker],
    take_out_the_freeze: [stall_worker],
    take_out_the_wardens_freeze: [stall_worker],
    lose_checkpoints_in_a_restart: [kill_distributor],
}


def favour(patch, sabotage):
    """With the usual mixes of faults, it takes hundreds of seeds to meet some of them."""
    if faults := BROUGHT_OUT_BY.get(sabotage):
        patch.setattr("simulations.seeded.world.FAULTS", faults * len(FAULTS))


@pytest.mark.parametrize(
    ("sabotage", "promise"),
    [
        (send_before_the_commit, "acknowledged is durable"),
        (take_out_fencing, "one live attempt"),
        (take_back_any_attempt, "one live attempt"),
        (take_out_the_freeze, "no stray processes"),
        (take_out_the_wardens_freeze, "no stray processes"),
        (ignore_the_pulse, "running work outlives the distributor"),
        (never_send_a_report_again, "output is complete"),
        (never_send_a_report_again, "every job finishes"),
        (blame_the_job_for_a_freeze, "the machine's faults are not the job's"),
        (count_one_slot_too_many, "no slot is overbooked"),
        (wait_for_nobody, "dependencies come first"),
        (count_no_memory, "no memory is overbooked"),
        (count_no_gpus, "no GPU is overbooked"),
        (count_gpus_for_each_worker, "no GPU is overbooked"),
        (ignore_drains, "a drain holds"),
        (charge_the_job_for_its_node, "the machine's faults are not the job's"),
        (lose_checkpoints_in_a_restart, "progress is kept"),
        (hand_over_nothing, "progress is kept"),
        (leave_an_empty_will, "progress is kept"),
        (say_at_once_that_it_is_stored, "progress is kept"),
        (refuse_to_store, "progress is kept"),
        (take_a_write_for_a_rename, "a checkpoint is whole"),
    ],
)
def test_the_checks_can_fail(monkeypatch, sabotage, promise):
    favour(monkeypatch, sabotage)
    prove(monkeypatch, sabotage, promise, Saving if promise in ABOUT_CHECKPOINTS else Scenario)


@pytest.mark.parametrize(
    ("sabotage", "promise", "kind"),
    [
        (check_no_checksum_of("submissions"), "what comes back is what went in", Damage),
        (check_no_checksum_of("pages"), "what comes back is what went in", Damage),
        (check_no_checksum_of("output"), "what comes back is what went in", Damage),
        (check_no_checksum_of("output"), "a checkpoint is whole", DamagedSaving),
        (word_damage_as_any_error, "an error names the damage", Damage),
        (forget_that_a_job_failed, "dependencies come first", Forgetting),
    ],
)
def test_the_checks_of_the_state_file_can_fail(monkeypatch, sabotage, promise, kind):
    prove(monkeypatch, sabotage, promise, kind)


def test_a_scheduler_that_disagrees_with_itself_is_caught(monkeypatch):
    monkeypatch.setattr(Fleet, "_tell_neighbours", lambda *_: None)
    first_failure("the scheduler agrees with itself")


def test_a_failure_gives_the_story_of_the_job_and_a_command_that_replays_it(monkeypatch):
    favour(monkeypatch, take_back_any_attempt)
    take_back_any_attempt(monkeypatch)
    monkeypatch.setattr(Scheduler, "check", lambda self: None)
    result = first_failure("one live attempt")
    text = report(result, None)
    assert len(set(re.findall(r"attempt (\d+) starts on", text))) >= 2
    replay = CliRunner().invoke(command, text.rpartition("python -m simulations seeded")[2].split())
    assert replay.exit_code == 1 and str(result.broken) in replay.output
