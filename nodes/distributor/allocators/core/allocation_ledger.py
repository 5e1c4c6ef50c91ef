"""One allocator's allocations, and what each piece of news means for them. It does no I/O.

Times are Unix times that never jump.
"""

from __future__ import annotations

from actorsched.nodes.distributor.allocators.backends.interface import IN_FLIGHT, AllocationStatus, BatchError
from actorsched.nodes.distributor.allocators.core import expected_workers
from actorsched.nodes.distributor.allocators.core.backoff import Backoffs, Stage
from actorsched.nodes.distributor.allocators.core.giving_up import WISHED, AllocationTimers, Situation
from actorsched.nodes.protocol.messages.allocations import (
    CUT_SHORT,
    Allocation,
    AllocatorInfo,
    Phase,
    Removal,
)
from actorsched.nodes.protocol.messages.cluster import Announce, Facts
from actorsched.nodes.scheduling.scaling.allocated_workers import AllocationWorkers
from actorsched.nodes.scheduling.scaling.messages import (
    Advice,
    AllocationTarget,
    AllocatorSnapshot,
    PendingAllocation,
)

KEPT = 50  # The history has this many allocations that are over.
OVERDUE = 600.0  # An allocation that has waited this long may never start.
MUTE_AFTER = 5.0  # No job waits for an ssh host that has not answered by then.
STRAGGLERS = 60.0  # The other nodes' workers are expected this long after the first.
STUCK_AFTER = 300.0  # This long after it was given up, an allocation no longer counts toward --max.
FORGOTTEN_AFTER = 86400.0  # This long after it was given up, it is no longer polled.


class AllocationLedger:
    def __init__(self, info: AllocatorInfo, noun: str) -> None:
        self.info, self.progress, self.removal = info, info.progress, info.removal
        self.news: list[Announce] = []
        self.dropped: list[Allocation] = []  # These have left the history, so their logs can go.
        self._plan, self._noun = info.plan, noun
        self._backoffs = Backoffs()
        self._unanswered: dict[str, str] = {}  # This has the last error of each host that does not answer.
        self._workers: dict[str, AllocationWorkers] = {}
        self._timers = AllocationTimers(info.plan)
        self._doubt_ends: dict[str, float] = {}
        self._is_wanted = False
        # These were inherited, and not yet seen alive. Their workers may have come and gone unnoticed.
        self._unwatched = {allocation.launch for allocation in info.live}

    def snapshot(self, now: float) -> AllocatorSnapshot:
        info, plan, shapes, live = self.info, self._plan, self.progress.shapes, self.info.live
        stopping_for = [self._timers.age(allocation, Situation.STOPPING, now) for allocation in live]
        counted = sum(age < STUCK_AFTER for age in stopping_for)
        targets, in_use = [], {allocation.host for allocation in live if allocation.host}
        for host in sorted(plan.hosts, key=self._backoffs.by_host.__contains__) or [""]:
            known_as = self.progress.host_names.get(host, host)
            offer = expected_workers.expected(plan, shapes.get(host), plan.time)
            most = self._backoffs.allowance(host, live, 1 if host else plan.most, now)
            targets.append(
                AllocationTarget(host, known_as, offer, 0 if self.removal or host in in_use else most)
            )
        awaited = [allocation for allocation in live if self._is_expected(allocation, now)]
        return AllocatorSnapshot(
            info.id,
            info.key,
            tuple(targets),
            most=max(0, plan.most - counted),
            nodes=plan.nodes,
            awaited=tuple(self._awaited(allocation, now) for allocation in awaited),
            live=frozenset(allocation.launch for allocation in live),
            retiring=frozenset(allocation.launch for allocation in live if allocation.given_up),
            dead=frozenset(known.launch for known in self.progress.allocations if known.is_dead),
        )

    def _is_expected(self, allocation: Allocation, now: float) -> bool:
        """Whether more workers are to come of it. No job waits for a doubtful host while another is free."""
        if allocation.given_up:
            return False
        if allocation.workers:
            return 0 <= self._timers.age(allocation, Situation.JOINED, now) < STRAGGLERS
        is_mute = allocation.state is Phase.SUBMITTING and now > allocation.submitted + MUTE_AFTER
        return not (allocation.host and (is_mute or allocation.host in self._backoffs.by_host))

    def _awaited(self, allocation: Allocation, now: float) -> PendingAllocation:
        shape = self.progress.shapes.get(allocation.host)
        offer = expected_workers.expected(self._plan, shape, allocation.time)
        is_in_doubt = allocation.id is None and allocation.reason is not None
        is_overdue = is_in_doubt or now > allocation.submitted + OVERDUE
        return PendingAllocation(allocation.launch, allocation.submitted, offer, is_overdue)

    def on_advice(self, advice: Advice, now: float) -> None:
        self._workers, self._is_wanted, self.progress.misfit = advice.workers, advice.is_wanted, advice.misfit
        is_removed = self.removal is not None
        for launch, workers in advice.workers.items():
            if workers.is_connected and (not self._plan.hosts or self._find(launch)):
                self._adopt(launch, now)
        for allocation in self.info.live:
            if allocation.launch in advice.workers:
                self._on_workers(allocation, advice.workers[allocation.launch], now)
            if not allocation.given_up:
                allocation.given_up = self._timers.reason_to_give_up(allocation, advice, is_removed, now)
            stopping_for = self._timers.note(allocation, Situation.STOPPING, self._may_stop(allocation), now)
            if stopping_for >= FORGOTTEN_AFTER:
                self._end(allocation, now)
        polled = {
            allocation.host
            for allocation in self.info.live
            if allocation.given_up or not self._is_connected(allocation)
        }
        self._unanswered = {host: error for host, error in self._unanswered.items() if host in polled}
        self._sum_up()

    def intend(self, host: str, needed: float, now: float) -> Allocation:
        self.progress.launches += 1
        time = expected_workers.time_to_ask(self._plan, self.progress.shapes.get(host), needed)
        launch = f"{self.info.key}-{self.progress.launches}{CUT_SHORT * (time != self._plan.time)}"
        self.progress.allocations.append(new := Allocation(launch, host, time, now))
        return new

    def on_submitted(self, allocation: Allocation, answer: AllocationStatus | BatchError, now: float) -> None:
        if allocation.state is not Phase.SUBMITTING:  # Its worker, or a poll, was quicker than the answer.
            if isinstance(answer, AllocationStatus):
                allocation.id, allocation.cluster, allocation.log = answer.id, answer.cluster, answer.log
        elif isinstance(answer, AllocationStatus):
            self._on_status(allocation, answer, now)
        else:
            allocation.reason = str(answer)
            self._failed(allocation, Stage.SUBMIT, allocation.reason, now)
            if answer.doubt is None:
                allocation.state = Phase.FAILED
            else:
                self._doubt_ends[allocation.launch] = now + answer.doubt
        self._sum_up()

    def originals(self, copies: list[Allocation]) -> list[Allocation]:
        """Returns the ledger's own records of those allocations, as far as it still has them."""
        launches = {allocation.launch for allocation in copies}
        return [allocation for allocation in self.progress.allocations if allocation.launch in launches]

    def unseen(self) -> list[Allocation]:
        """Returns those that need polling. A connected worker shows by itself that its allocation runs."""
        return [allocation for allocation in self.info.live if not self._is_seen(allocation)]

    def is_at_risk(self, allocation: Allocation) -> bool:
        return allocation.launch in self._workers and self._workers[allocation.launch].is_busy

    def on_polled(
        self,
        asked: list[Allocation],
        found: dict[str, AllocationStatus] | BatchError,
        began: float,
        now: float,
    ) -> None:
        host = asked[0].host
        if isinstance(found, BatchError):
            self.on_unanswered(host, found)
            return
        self._unanswered.pop(host, None)
        for launch, seen in found.items():
            if seen.state is not Phase.ENDED:
                allocation = self._adopt(launch, now)
                if not self._is_seen(allocation):  # Otherwise we know better by now.
                    self._on_status(allocation, seen, now)
        for allocation in asked:
            if self._is_connected(allocation) or allocation.state.is_over:
                continue
            if allocation.launch not in found:
                self._on_missing(allocation, began, now)
            elif found[allocation.launch].state is Phase.ENDED:
                self._on_status(allocation, found[allocation.launch], now)
        self._sum_up()

    def on_unanswered(self, host: str, error: BatchError) -> None:
        if host not in self._unanswered:
            self._tell("allocator_failing", None, f"gets no answer, and will ask again: {error}")
        self._unanswered[host] = str(error)
        self._sum_up()

    def to_cancel(self, retiring: frozenset[str]) -> list[Allocation]:
        """They must be among `retiring`, or the scheduler may have given their workers new jobs meanwhile."""
        stopping = filter(self._may_stop, self.info.live)
        return [allocation for allocation in stopping if allocation.id and allocation.launch in retiring]

    def _may_stop(self, allocation: Allocation) -> bool:
        return bool(allocation.given_up) and (self.removal is Removal.NOW or not self.is_at_risk(allocation))

    def _is_seen(self, allocation: Allocation) -> bool:
        return bool(allocation.id) and self._is_connected(allocation)

    def _is_connected(self, allocation: Allocation) -> bool:
        return allocation.launch in self._workers and self._workers[allocation.launch].is_connected

    def _find(self, launch: str) -> Allocation | None:
        newest_first = reversed(self.progress.allocations)
        return next((allocation for allocation in newest_first if allocation.launch == launch), None)

    def _adopt(self, launch: str, now: float) -> Allocation:
        """It runs or waits, though we may have thought that it never began, or had ended."""
        if (allocation := self._find(launch)) is None:
            self.progress.allocations.append(allocation := Allocation(launch, "", self._plan.time, now))
        if allocation.state.is_over:
            allocation.state, allocation.is_dead = Phase.SUBMITTING, False
            allocation.given_up, allocation.workers = None, ()
        return allocation

    def _on_workers(self, allocation: Allocation, workers: AllocationWorkers, now: float) -> None:
        if not allocation.workers:
            running = AllocationStatus(Phase.RUNNING, allocation.id or workers.allocation)
            self._on_status(allocation, running, now)
            self._timers.note(allocation, Situation.JOINED, True, now)
            self._backoffs.passed(allocation, Stage.JOIN)
        allocation.workers = tuple(dict.fromkeys(allocation.workers + workers.names))
        if workers.has_worked and not allocation.has_worked:
            allocation.has_worked = True
            self._backoffs.passed(allocation, Stage.WORK)
        if allocation.host:
            self.progress.host_names[allocation.host] = workers.host
        shapes, checks = self.progress.shapes, self._timers.age(allocation, Situation.JOINED, now)
        is_news = checks >= 0 or allocation.host not in shapes  # An inherited one joined at an unknown time.
        if workers.sample is not None and is_news and self._timers.age(allocation, Situation.READY, now) < 0:
            self._timers.note(allocation, Situation.READY, True, now)
            shapes[allocation.host] = expected_workers.learn(
                shapes.get(allocation.host), workers.sample, self._plan, allocation.time, max(0, checks)
            )

    def _on_status(self, allocation: Allocation, seen: AllocationStatus, now: float) -> None:
        before = allocation.state
        allocation.id, allocation.reason, allocation.is_dead = seen.id, seen.reason, seen.is_dead
        allocation.cluster = seen.cluster or allocation.cluster
        allocation.log = seen.log or allocation.log
        if before is Phase.SUBMITTING:
            self._backoffs.passed(allocation, Stage.SUBMIT)
            length = "" if allocation.time is None else f" for {allocation.time / 60:,.0f} min"
            if not allocation.host:
                self._tell("allocation_submitted", allocation, f"submitted {self._name(allocation)}{length}")
        if seen.state is Phase.ENDED:
            self._end(allocation, now)
            return
        allocation.state = seen.state
        self._unwatched.discard(allocation.launch)
        if seen.state is Phase.RUNNING and before is not Phase.RUNNING:
            self._tell("allocation_started", allocation, f"has {self._name(allocation)} running")

    def _on_missing(self, allocation: Allocation, polled_at: float, now: float) -> None:
        if allocation.state is not Phase.SUBMITTING:
            allocation.reason = f"there is no {self._name(allocation)} any more"
            self._end(allocation, now)
        elif polled_at >= self._doubt_ends.setdefault(allocation.launch, now + IN_FLIGHT):
            allocation.state = Phase.FAILED
            allocation.reason = allocation.reason or "the distributor stopped before it was submitted"

    def _end(self, allocation: Allocation, now: float) -> None:
        name, why = self._name(allocation), "; ".join(filter(None, [allocation.given_up, allocation.reason]))
        why = why and f": {why}"
        is_excused = allocation.given_up in WISHED or allocation.launch in self._unwatched
        allocation.state = Phase.ENDED if allocation.workers or is_excused else Phase.FAILED
        if allocation.state is Phase.FAILED:
            log = "" if allocation.log is None else f"; its log is {allocation.log}"
            self._failed(allocation, Stage.JOIN, f"{name} ended before a worker joined{why}{log}", now)
            return
        self._tell("allocation_ended", allocation, f"saw {name} end{why}")
        if self._is_wanted and not (allocation.has_worked or is_excused):
            self._failed(allocation, Stage.WORK, f"{name} took none of the waiting jobs{why}", now)

    def _failed(self, allocation: Allocation, stage: Stage, words: str, now: float) -> None:
        new = self._backoffs.add(allocation, stage, words, now)
        self._tell("allocator_failing", allocation, f"waits {new.wait:g} s after a failure: {words}")

    def _sum_up(self) -> None:
        progress, backoffs = self.progress, self._backoffs.by_host.values()
        latest = max(backoffs, key=lambda backoff: backoff.at, default=None)
        progress.problem = latest.words if latest else next(iter(self._unanswered.values()), None)
        progress.retry_at = min((backoff.until for backoff in backoffs), default=None)
        over = [allocation for allocation in progress.allocations if allocation.state.is_over]
        for allocation in over:
            self._timers.forget(allocation)
            self._doubt_ends.pop(allocation.launch, None)
        for allocation in over[:-KEPT]:
            progress.allocations.remove(allocation)
            self.dropped.append(allocation)

    def _name(self, allocation: Allocation) -> str:
        where = f" on {allocation.host}" if allocation.host else ""
        return f"{self._noun} {allocation.id or allocation.launch}{where}"

    def _tell(self, kind: str, allocation: Allocation | None, text: str) -> None:
        facts: Facts = {} if allocation is None else {"allocation": allocation.id, "log": allocation.log}
        facts["allocator"] = str(self.info.id)
        self.news.append(Announce(kind, f"allocator {self.info.id} {text}", facts))
