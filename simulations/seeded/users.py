"""What users do: submit jobs, wait for them, and change their minds. A request is sent until answered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Drain, Move, Resume, RetireWorker
from actorsched.nodes.protocol.messages.requests import (
    Change,
    Cursor,
    Finished,
    Follow,
    Forget,
    NewOptions,
    ReadOutput,
    Refused,
    Retry,
    Selection,
    ShowJob,
    Submit,
    Submitted,
    Verb,
    Wait,
)
from actorsched.nodes.protocol.messages.work import STDOUT, Output
from actorsched.nodes.protocol.specs import State, Submission
from actorsched.nodes.scheduling.events import RetriedPage, RetryPage
from simulations.seeded.loop import Host, Process
from simulations.seeded.network import CLOSED, End
from simulations.seeded.scenario import GIB, Plan

if TYPE_CHECKING:
    from simulations.seeded.world import World


class Users(Process):
    def __init__(self, world: World, host: Host) -> None:
        super().__init__(host, "user")
        self._world = world
        self.asking = self.waiting = 0  # Requests without an answer; and those that wait for jobs.
        self._submitted: list[tuple[int, Plan]] = []
        self.tally: Counter[str] = Counter()

    def submit(self, plan: Plan) -> None:
        def on_answer(answer: object) -> None:
            if isinstance(answer, Refused) and any(
                map(self._world.durability.may_be_forgotten, submission.after + submission.after_any)
            ):
                del self._world.judge.asked[plan.name]
                return
            assert isinstance(answer, Submitted), answer
            for number in range(answer.first_number, answer.first_number + plan.copies):
                self._world.judge.on_submitted(plan, number)
                self._submitted.append((number, plan))
                self._wait(ids.of_submission(number, plan.submission.members is not None))

        random = self.loop.random
        environment = self._world.judge.values.environments[plan.name] = b"environment %d" % random.randrange(
            3
        )
        submission = self._world.judge.asked[plan.name] = self._with_dependencies(plan)
        self._ask(Submit(plan.name.encode(), environment, [submission] * plan.copies), on_answer)

    def _with_dependencies(self, plan: Plan) -> Submission:
        random = self.loop.random
        after: list[ids.Interval] = []
        after_any: list[ids.Interval] = []
        for _ in range(plan.after if self._submitted else 0):
            number, earlier = random.choice(self._submitted[-4:])
            first, last = ids.whole(number)
            if (members := earlier.submission.members) and self.loop.chance(0.5):
                start, end, step = members.ranges[0]
                first, last = sorted(first + random.randrange(start, end + 1, step) for _ in range(2))
            elif self.loop.chance(0.2):
                first = ids.whole(max(1, number - 2))[0]
            random.choice([after, after, after_any]).append((first, last))
        return replace(plan.submission, after=tuple(after), after_any=tuple(after_any))

    def change_something(self) -> None:
        if self._world.calm or not self._submitted:  # A hold must not come after the last release.
            return
        random, interval = self.loop.random, self._some_jobs()
        verb = random.choice([Verb.CANCEL, Verb.HOLD, Verb.HOLD, Verb.RELEASE, Verb.UPDATE, Verb.UPDATE])
        updates: list[NewOptions] = [
            {"priority": random.randint(-2, 2)},
            {"slots": random.randint(1, self._world.scenario.slots[0])},
            {"max_running": random.randint(1, 4)},
            {"memory": random.randint(1, 8) * GIB},
        ]
        change = Change(verb, Selection((interval,)), random.choice(updates) if verb is Verb.UPDATE else {})
        self.note(f"asks to {verb} {ids.show_interval(interval)} {change.options or ''}")
        self._world.judge.on_change_asked(change)
        self._ask(change, lambda _: self._world.judge.on_changed(change))

    def retry(self) -> None:
        def on_answer(answer: object) -> None:
            if isinstance(answer, RetriedPage):
                self.tally["jobs retried"] += answer.retried.jobs + answer.retried.dependents

        if self._submitted:
            self.note(f"asks to retry {ids.show_interval(interval := self._some_jobs())}")
            self._ask(RetryPage(Retry(b"%d" % self.loop.steps, Selection((interval,))), -1), on_answer)
            if self._world.scenario.forgets and self.loop.chance(0.3):  # The two then race.
                self.later(self.loop.between(1e-4, 2e-2), self._forget, Forget(Selection((interval,))))

    def forget(self) -> None:
        if self._submitted:
            states = self.loop.random.choice([(), (), (State.FAILED,), (State.SUCCEEDED,)])
            self._forget(Forget(Selection((self._some_jobs(),), states)))

    def _forget(self, request: Forget) -> None:
        """The store answers this alone, a step at a time. The user gives up if no distributor is there."""
        folder, selection = self._world.folder, request.selection
        if folder.address is None or not folder.address.alive or folder.address.stalled:
            return
        self.note(f"forgets {ids.show_interval(selection.intervals[0])} {' '.join(selection.states)}")
        self._world.durability.on_forget(selection)
        if not isinstance(answer := folder.state_file.ask(request), Refused):
            self.tally["jobs forgotten"] += answer.jobs
            if answer.after is not None:
                self.later(self.loop.between(1e-3, 0.1), self._forget, replace(request, after=answer.after))

    def read_some(self) -> None:
        jobs = list(self._world.judge.programs)
        for job in self.loop.random.sample(jobs, min(3, len(jobs))):
            self.read(job)

    def read(self, job: int) -> None:
        """As `show` and `logs` do."""
        state_file, judge = self._world.folder.state_file, self._world.judge
        if isinstance(detail := state_file.ask(ShowJob((job, job))), Refused):
            if not self._world.durability.may_be_forgotten((job, job)):
                judge.values.on_error(job, detail.message)
            return
        judge.values.on_command(job, detail.spec, detail.values)
        for program in judge.programs[job]:
            cursor: Cursor | None = Cursor(job)
            chunks: list[Output] = []
            while cursor is not None:
                page = state_file.ask(ReadOutput(cursor, job, (STDOUT,), attempt=program.attempt))
                if isinstance(page, Refused):
                    judge.values.on_error(job, page.message)
                    break
                cursor, chunks = page.cursor, chunks + page.chunks
            else:
                judge.values.on_output(program, chunks)

    def _some_jobs(self) -> ids.Interval:
        random = self.loop.random
        number, plan = random.choice(self._submitted[-3:])
        interval = ids.whole(number)
        if (members := plan.submission.members) and self.loop.chance(0.7):
            first, last = sorted(random.randint(0, members.ranges[-1][1]) for _ in range(2))
            interval = interval[0] + first, interval[0] + last
        elif self.loop.chance(0.3):
            interval = ids.whole(max(1, number - 3))[0], interval[1]
        return interval

    def steer(self) -> None:
        random, machine = self.loop.random, self.loop.random.choice(self._world.machines)
        name, gpu = machine.host.name, random.choice([None, None, *machine.gpus])
        moves = [Move(it.job, random.choice([None, name])) for it in self._world.judge.alive]
        request = random.choice(
            [Drain(name, gpu, self.loop.chance(0.5)), Resume(name, gpu), RetireWorker(name), *moves[:2]]
        )
        self.note(f"asks for {request}")
        self._ask(request, lambda _: None)

    def resume_all(self) -> None:
        for node in self._world.folder.store.nodes.values():
            if node is not None and node.drains:
                self._ask(Resume(node.name), lambda _: None)

    def release_all(self) -> None:
        self._ask(Change(Verb.RELEASE, Selection()), lambda _: None)

    def _wait(self, interval: ids.Interval) -> None:
        def on_answer(answer: object) -> None:
            assert isinstance(answer, Finished)
            self.waiting -= 1
            self._world.judge.on_finished(interval, answer)

        self.waiting += 1
        self._send(
            Follow.of([interval]) if self.loop.chance(0.5) else Wait(Selection((interval,))), on_answer
        )

    def _ask(self, request: object, on_answer: Callable[[object], None]) -> None:
        def answered(answer: object) -> None:
            self.asking -= 1
            on_answer(answer)

        self.asking += 1
        self._send(request, answered)

    def _send(self, request: object, on_answer: Callable[[object], None]) -> None:
        def again() -> None:
            resent = replace(request, resent=True) if isinstance(request, Submit) else request
            self.later(self.loop.between(0.3, 4) * self._world.period, self._send, resent, on_answer)

        def receive(end: End, answer: object) -> None:
            end.close()
            if answer is CLOSED or (isinstance(answer, Refused) and answer.disk_full):
                again()
            else:
                on_answer(answer)

        distributor = self._world.folder.address
        if distributor and (end := distributor.accept(self, receive)):
            end.send(request)
        else:
            again()
