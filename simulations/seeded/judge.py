"""The promises. The world tells the judge of each step that could break one.

What the scheduler has recorded is only ever a claim, to be checked against what the programs really did.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import AttemptInfo, Change, Finished, Verb
from actorsched.nodes.protocol.specs import Outcome, State, Submission
from actorsched.nodes.scheduling.jobs.jobs import MOST_LOSSES
from actorsched.nodes.scheduling.records import Changes, Intent, JobRow
from simulations.seeded.loop import Broken
from simulations.seeded.programs import Cause, Program
from simulations.seeded.scenario import Plan
from simulations.seeded.values import KEPT, ValueChecks

if TYPE_CHECKING:
    from simulations.seeded.worker import Worker
    from simulations.seeded.world import World

TO_SEE_A_STILL_PULSE = 5.0  # Pulse periods: to miss an answer, look, and look again.


class Judge:
    def __init__(self, world: World) -> None:
        self._world, self._store = world, world.folder.store
        self.programs: defaultdict[int, list[Program]] = defaultdict(list)  # By job, in the order launched.
        self.alive: dict[Program, None] = {}
        self._by_plan: defaultdict[str, dict[Program, None]] = defaultdict(dict)
        self._faults: Counter[int] = Counter()  # By job: its prolog or probe failed.
        self._lacks: Counter[int] = Counter()  # By job: it lacked its folder, or a sound checkpoint.
        self._changes: list[Change] = []
        self.asked: dict[str, Submission] = {}  # By plan.
        self.values = ValueChecks(world)
        self._retried: Counter[int] = Counter()  # By job: how often a `retry` has taken it.

    # What programs do

    def on_launch(self, program: Program) -> None:
        earlier, machine = self.programs[program.job], program.machine
        if len(earlier) > self._retried[program.job] and program.plan.submission.options.once:
            raise Broken("--once", "started twice", program.job)
        if any(it.attempt == program.attempt for it in earlier):
            raise Broken("one live attempt", f"started attempt {program.attempt} twice", program.job)
        if (used := sum(it.start.options.slots for it in machine.programs)) > machine.slots:
            raise Broken("no slot is overbooked", f"makes {used} of {machine.slots} slots used", program.job)
        if (used := sum(it.start.options.memory or 0 for it in machine.programs)) > machine.memory:
            raise Broken("no memory is overbooked", f"makes {used} of {machine.memory} bytes", program.job)
        self._check_dependencies(program)
        self.values.on_launch(program, earlier)
        earlier.append(program)
        self.alive[program] = self._by_plan[program.plan.name][program] = None
        self.on_running(program)

    def on_running(self, program: Program) -> None:
        """It has been launched or thawed."""
        job = program.job
        self._check_gpus(program)
        for other in self.programs[job]:
            if other is not program and (other.running or other.attempt > program.attempt):
                how = "beside" if other.running else "after the start of"
                detail = f"runs attempt {program.attempt} {how} attempt {other.attempt}"
                raise Broken("one live attempt", detail, job)
        if (row := self._store.jobs.get(job)) and row.finished is not None:
            raise Broken("an outcome is final", f"runs after it has {row.state}", job)
        if (limit := program.plan.submission.options.max_running) and not self._was_updated(job):
            running = sum(it.running for it in self._by_plan[program.plan.name])
            if running > limit:
                raise Broken("--max-running", f"is one of {running} that run, not {limit}", job)

    def on_fault(self, program: Program) -> None:
        self._faults[program.job] += 1

    def on_lack(self, program: Program) -> None:
        self._lacks[program.job] += 1

    def on_checkpoint_refused(self, program: Program, problem: str) -> None:
        raise Broken(KEPT, f"hears that {problem}", program.job)

    def on_exit(self, program: Program) -> None:
        del self.alive[program], self._by_plan[program.plan.name][program]

    def on_freeze(self, worker: Worker) -> None:
        world = self._world
        still_for = world.loop.now - max(world.folder.pulsed_at, worker.undisturbed_since)
        if worker.knows_the_pulse and still_for > TO_SEE_A_STILL_PULSE * world.period:
            for program in worker.machine.programs:
                detail = f"is frozen though the pulse has stood still for {still_for:.2f} s"
                raise Broken("running work outlives the distributor", detail, program.job)

    # What users are told

    def on_submitted(self, plan: Plan, number: int) -> None:
        row = self._store.submissions.get(number)
        if row is None or row.spec.name != plan.name:
            raise Broken("acknowledged is durable", "is not on the disk", number << ids.BITS | ids.SINGLE)

    def on_change_asked(self, change: Change) -> None:
        self._changes.append(change)

    def on_changed(self, change: Change) -> None:
        if change.verb is Verb.CANCEL:
            for row in self._store.unfinished_in(change.selection.intervals[0]):
                if row.intent is not Intent.CANCEL and not self._retried[row.first]:
                    raise Broken("acknowledged is durable", "has no cancel on the disk", row.first)

    def on_finished(self, interval: ids.Interval, finished: Finished) -> None:
        if any(interval[0] <= job <= interval[1] for job in self._retried):  # That may have crossed it.
            return
        for row in self._store.unfinished_in(interval):
            raise Broken("an outcome is final", f"was said to be finished, but is {row.state}", row.first)
        if finished.state not in (None, (job := self._store.jobs.get(interval[0])) and job.state):
            raise Broken("an outcome is final", f"was wrongly said to have {finished.state}", interval[0])

    # What is saved, and so can be read

    def on_retried(self, rows: list[JobRow]) -> None:
        self._retried.update(job for row in rows for job in row.ids)

    def before_commit(self, changes: Changes) -> None:
        for event in changes.events:
            if event.kind == "lost" and event.facts["reason"] not in ("died", "left"):  # As `Gone` has it.
                self.values.fell_silent[str(event.facts["worker"])] = self._world.loop.now
        for submission in changes.submissions:
            if submission.key in self._store.keys or submission.number in self._store.submissions:
                job = submission.number << ids.BITS | ids.SINGLE
                raise Broken("a resend is no second job", "repeats a key or an id", job)
        for row in changes.jobs:
            if (old := self._store.jobs.get(row.first)) and old.finished is not None:
                raise Broken("an outcome is final", f"goes from {old.state} to {row.state}", row.first)
            if row.state is State.SENT and (old is None or old.attempt != row.attempt):
                self._check_drains(row, changes)

    def after_commit(self, changes: Changes) -> None:
        for attempt in changes.attempts:
            self._check_attempt(attempt)
        for row in changes.jobs:
            programs = self.programs.get(row.first, [])
            excess = row.failures - sum(map(_failed_by_itself, programs)) - self._lacks[row.first]
            if excess > 0 and not (excess <= self._faults[row.first] and self._may_be_blamed()):
                raise Broken("the machine's faults are not the job's", "has lost a retry", row.first)
            if row.finished is not None:
                self._check_outcome(row, programs)

    def at_the_end(self) -> None:
        counts: defaultdict[int, int] = defaultdict(int)
        for row in self._store.jobs.values():
            counts[row.first >> ids.BITS] += len(row.ids)
        plans = self._world.scenario.plans
        numbers = {*self._store.submissions, *(self._store.keys[name.encode()] for name in self.asked)}
        for number in numbers:
            members = plans[self._store.submissions[number].spec.name].submission.members
            if counts[number] != (members.count if members else 1):
                raise Broken("acknowledged is durable", f"has {counts[number]} members", ids.whole(number)[1])

    def verdicts(self) -> Counter[str]:
        """How the rule on sick nodes has done. These are counted, since no rule can always be right."""
        drained = [
            it.facts["worker"]
            for it in self._store.events
            if it.facts.get("cause") == "failures" and it.kind == "drained"
        ]
        scenario, verdicts = self._world.scenario, Counter[str]()
        if scenario.black_hole is not None:
            is_found = f"m{scenario.black_hole}" in drained
            verdicts["black holes drained" if is_found else "black holes not drained"] += 1
            failed = sum(len(it.ids) for it in self._store.jobs.values() if it.state is State.FAILED)
            verdicts[f"jobs lost to those {'drained' if is_found else 'not drained'}"] += failed
        if not scenario.sickly:
            verdicts["healthy nodes drained"] += sum(it != f"m{scenario.black_hole}" for it in drained)
            for programs in filter(None, self.programs.values()):
                failed = sum(it.cause is Cause.ITSELF and self._has_failed(it) for it in programs[:-1])
                is_asked = failed <= programs[0].start.options.retries or self._retried[programs[0].job]
                verdicts["failed jobs run again unasked"] += not is_asked
        return verdicts

    def _has_failed(self, program: Program) -> bool:
        info = self._store.attempts.get((program.job, program.attempt))
        return info is not None and info.outcome is Outcome.FAILED

    def _check_gpus(self, program: Program) -> None:
        wanted, granted = program.start.options.gpus, program.start.gpus
        if len({*granted} & {*program.machine.gpus}) != math.ceil(wanted):
            raise Broken("no GPU is overbooked", f"wants {wanted} GPUs, and has {granted}", program.job)
        for gpu in granted:
            # The GPU of a frozen job may go to another worker, and then that job must never thaw.
            others = [it for each in program.machine.neighbours for it in each.programs]
            sharers = [
                it for it in others if gpu in it.start.gpus and (it.running or it.machine is program.machine)
            ]
            if (used := sum(min(1, it.start.options.gpus) for it in sharers)) > 1.0001:
                raise Broken("no GPU is overbooked", f"makes {used:g} of {gpu} used", program.job)

    def _check_drains(self, row: JobRow, changes: Changes) -> None:
        """For a job that is being sent. Only a drain that is in doubt lets one in, as a canary."""
        name = (row.worker or "").partition("-")[0]
        key = name, self._world.machines[int(name[1:])].neighbours[0].host.name
        node = changes.nodes.get(key, self._store.nodes.get(key))
        for drain in node.drains if node else ():
            if not drain.doubtful and drain.gpu in (None, *(row.gpus or "").split(",")):
                raise Broken("a drain holds", f"is sent to {name}, though {drain.reason}", row.first)

    def _is_poisonous(self, job: int) -> bool:
        return self._world.scenario.plans[self._store.submissions[job >> ids.BITS].spec.name].poisonous

    def _may_be_blamed(self) -> bool:
        """For a fault: only once some job has been found to be the cause of a drain."""
        return any("the job that drained it" in it.text for it in self._store.events)

    def _check_dependencies(self, program: Program) -> None:
        """By the saved outcomes, each of which has been checked against its programs. None is forgotten."""
        asked = self.asked[program.plan.name]
        for interval in asked.after + asked.after_any:
            for row in self._store.rows_in(interval):
                has_ended = row.finished is not None or self._retried[row.first]
                if not has_ended or (interval in asked.after and row.state is not State.SUCCEEDED):
                    detail = f"starts though job {ids.show(row.first)} is {row.state}"
                    raise Broken("dependencies come first", detail, program.job)

    def _check_attempt(self, info: AttemptInfo) -> None:
        job = info.job
        program = next((it for it in self.programs.get(job, []) if it.attempt == info.attempt), None)
        if info.started is not None and info.ended is not None and info.ended < info.started:
            raise Broken("no negative duration", "ended before it started", job)
        if program is None or info.outcome is None:
            return
        if program.running:
            raise Broken(
                "no stray processes", f"runs attempt {info.attempt}, recorded as {info.outcome}", job
            )
        if info.outcome is Outcome.LOST and not program.machine.host.troubled:
            raise Broken("running work outlives the distributor", "was lost on a sound machine", job)
        if info.status is not None and not self._has_all_output(info, program.printed):
            raise Broken("output is complete", f"has other output than attempt {info.attempt} wrote", job)

    def _has_all_output(self, info: AttemptInfo, printed: bytes) -> bool:
        """A full disk may cut it, and the attempt then says by how much. No program prints a zero."""
        saved = self._store.output_of((info.job, info.attempt))
        if not (info.dropped and self._world.folder.full_until):
            return saved == printed
        pieces = re.finditer(b"[^\0]+", saved)
        is_true = all(it[0] == printed[it.start() : it.end()] for it in pieces)
        return is_true and (len(saved), saved.count(0)) == (len(printed), info.dropped)

    def _check_outcome(self, row: JobRow, programs: list[Program]) -> None:
        job = row.first
        options = self._store.submissions[job >> ids.BITS].options
        if row.state is State.SUCCEEDED:
            last = programs[-1] if programs else None
            earned = last is not None and (last.attempt, last.status, last.cause) == (
                row.attempt,
                0,
                Cause.ITSELF,
            )
        elif row.state is State.FAILED:
            attempts = (self._store.attempts.get((job, number + 1)) for number in range(row.attempt))
            outcomes = [it.outcome for it in attempts if it]
            earned = (
                options.once or row.failures > options.retries or outcomes.count(Outcome.LOST) >= MOST_LOSSES
            ) or (self._faults[job] > 1 and (self._is_poisonous(job) or self._may_be_blamed()))
        elif row.state is State.SKIPPED:
            after = self.asked[self._store.submissions[job >> ids.BITS].spec.name].after
            needed = [it for interval in after for it in self._store.rows_in(interval)]
            earned = any(it.finished is not None and it.state is not State.SUCCEEDED for it in needed)
        else:
            asked = [it.selection.intervals[0] for it in self._changes if it.verb is Verb.CANCEL]
            earned = any(first <= row.first and row.last <= last for first, last in asked)
        if not earned:
            raise Broken("an outcome is true", f"has {row.state} without cause ({row.reason})", job)

    def _was_updated(self, job: int) -> bool:
        return any(
            first >> ids.BITS <= job >> ids.BITS <= last >> ids.BITS
            for it in self._changes
            if "max_running" in it.options
            for first, last in it.selection.intervals
        )


def _failed_by_itself(program: Program) -> bool:
    if program.past_a_limit and program.outgrew:
        return True
    limit = program.start.options.time
    if program.past_a_limit and limit is not None and program.worked >= 0.99 * limit:  # Clocks drift.
        return True
    # A black hole shows only beside a sound machine, and after several failures.
    return program.cause in (Cause.ITSELF, Cause.BLACK_HOLE) and program.status != 0
