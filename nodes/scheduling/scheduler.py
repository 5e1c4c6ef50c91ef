"""The scheduler: `handle(event, now)` returns instructions. `now` is in seconds, on a steady clock."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import islice

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.cluster import Announce, ListWorkers, WorkerRequest, Workers
from actorsched.nodes.protocol.messages.requests import Change, Done, Follow, Submit, Wait
from actorsched.nodes.protocol.messages.work import (
    Condition,
    Gone,
    Handover,
    Heartbeat,
    Hello,
    Leaving,
    Report,
    Returned,
)
from actorsched.nodes.scheduling import invariants
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.events import (
    AwaitChange,
    AwaitEvent,
    Closed,
    Committed,
    Continue,
    DiskFreed,
    Flush,
    Heard,
    Pulsed,
    PulseNow,
    RetryPage,
    SchedulerEvent,
    SchedulerInstruction,
    Trickling,
)
from actorsched.nodes.scheduling.explaining import inquiries
from actorsched.nodes.scheduling.health.health import Health
from actorsched.nodes.scheduling.jobs.commands import Commands
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.order import QueueOrder
from actorsched.nodes.scheduling.jobs.requests import Requests
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.jobs.watches import Watches
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.long_events import PIECE, EventQueue, Steps
from actorsched.nodes.scheduling.placement.lending import Lending
from actorsched.nodes.scheduling.placement.placement import Round
from actorsched.nodes.scheduling.records import Saved
from actorsched.nodes.scheduling.reports import Reports
from actorsched.nodes.scheduling.scaling.messages import ScalingRequest
from actorsched.nodes.scheduling.scaling.scaling import Scaling
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.membership import Membership
from actorsched.nodes.scheduling.workers.worker_commands import WorkerCommands
from actorsched.nodes.scheduling.workers.worker_state import WorkerState


class Scheduler:
    def __init__(self, saved: Saved, epoch: int, lease: float, order: QueueOrder | None = None) -> None:
        self.journal = journal = Journal(saved.commit, saved.last_event)
        self.table = table = JobTable(saved, journal, order)
        self.fleet = fleet = Fleet(saved.nodes)
        self._attempts = attempts = Attempts(table, fleet, journal)
        self._dependencies = dependencies = Dependencies(table)
        self._watches = Watches(table, journal)
        commands = Commands(table, fleet, attempts, dependencies, journal)
        self._requests = Requests(table, commands, dependencies, self._watches, journal)
        self._health = health = Health(table, fleet, attempts, journal)
        self._worker_commands = WorkerCommands(table, fleet, attempts, health, journal)
        self._membership = Membership(table, fleet, attempts, health, journal, epoch, lease)
        self._membership.restore(saved)
        self._scaling = Scaling(table, fleet, journal, self._membership.on_gone)
        self._reports = Reports(fleet, attempts, health, journal, saved.disk_full)
        self._lending = Lending(table, fleet, attempts)
        self._unrestored: Saved | None = Saved(jobs=[row for row in saved.jobs if row.intent])
        self.events = EventQueue(self._begin, journal)
        self._owner_until, self._unbroken_since = -math.inf, math.inf
        self._wants_pulse = self._has_news = False
        self._retries: list[tuple[object, RetryPage]] = []

    def handle(self, event: SchedulerEvent, now: float) -> list[SchedulerInstruction]:
        """Returns nothing while it cannot be sure that no successor has taken over; it is kept for later."""
        journal = self.journal
        journal.latest = now
        match event:
            case Heard(connection, Heartbeat() as beat) if worker := self.fleet.by_connection.get(connection):
                self._membership.on_heartbeat(worker, beat)
                if worker.leaving:
                    self._add(event)
            case Trickling(connection):
                if worker := self.fleet.by_connection.get(connection):
                    self._membership.on_trickle(worker)
            case Flush():
                if self._has_news:
                    self._has_news = False
                    self.events.add(event)
            case Committed():  # It calls for no decision, and what it releases should go out at once.
                self.events.add(event)
            case Continue(answer):
                self.events.go_on(answer)
            case Pulsed():
                self._owner_until, self._unbroken_since = event.owner_until, event.unbroken_since
                journal.wall_offset = event.wall_offset
                self._add(event)
            case _:
                self._add(event)
        if now >= self._owner_until:
            return []
        ready, journal.ready = journal.ready, []
        return ready

    def check(self) -> None:
        """Raises AssertionError if its parts disagree. It looks at everything, and changes nothing."""
        invariants.check_always(self.table, self.fleet)
        if self.events.is_idle and self._unrestored is None:
            invariants.check_nothing_is_forgotten(self.table, self.fleet, self._health, self.journal.now)

    @property
    def _disk_full(self) -> bool:
        return self._reports.disk_full

    def _add(self, event: SchedulerEvent) -> None:
        self._has_news = True
        self.events.add(event)

    def _begin(self, event: SchedulerEvent) -> Steps | None:
        if self._unrestored is not None:
            saved, self._unrestored = self._unrestored, None
            self._health.restore(saved)
        match event:
            case Heard(connection, message, reply):
                if (worker := self.fleet.by_connection.get(connection)) is None:
                    return self._from_client(connection, message, reply)
                self._from_worker(worker, message)
            case Flush():
                return self._flush()
            case Committed(free):
                if free is not None:
                    self._reports.see_disk(free)
                self.journal.on_committed()
                self._dependencies.on_committed()
            case Closed(connection):
                self._watches.on_closed(connection)
                if (worker := self.fleet.by_connection.get(connection)) is not None:
                    self._membership.on_closed(worker)
                    self._scaling.on_connection(worker)
            case Pulsed() if self.journal.latest < self._owner_until:
                self._on_pulse(event)
            case DiskFreed():
                self._reports.on_room()
                self._save_waiting_reports()
        return None

    def _on_pulse(self, pulsed: Pulsed) -> None:
        now = self.journal.now
        if pulsed.disk is not None:
            self._reports.see_disk(*pulsed.disk)
        if self._disk_full:
            self._save_waiting_reports()
        self._membership.expire_leases(self._unbroken_since)
        self._membership.ask_neighbours()
        self._reports.forget_what_is_over()
        self._health.missing_paths.review(now)
        if not self._scaling.may_add_workers:
            self._lending.break_deadlock(now)

    def _save_waiting_reports(self) -> None:
        for worker in list(self.fleet.by_connection.values()):
            self._reports.save_waiting(worker)
            self._let_go_if_done(worker)

    def _from_worker(self, worker: WorkerState, message: object) -> None:
        match message:
            case Report():
                self._reports.on_report(worker, message)
            case Returned(attempts):
                for attempt in attempts:
                    if booking := self._attempts.booking(worker, *attempt):
                        self._attempts.on_returned(worker, booking)
            case Condition():
                self._health.drains.on_condition(worker, message)
            case Leaving(reason):
                self.fleet.set_leaving(worker, reason)
            case Gone(other) if other != worker.identity.id:
                self._membership.on_gone(message)
        self._let_go_if_done(worker)

    def _let_go_if_done(self, worker: WorkerState) -> None:
        if worker.leaving and not self._reports.has_unsaved(worker):
            self._membership.let_go_if_done(worker)

    def _from_client(self, connection: Hashable, message: object, reply: object) -> Steps | None:
        send = self.journal.send
        send_promptly = self.journal.send_now if self._disk_full else send  # A commit may then wait for long.
        match message:
            case Submit():
                return self._requests.submit(connection, reply, message, self._disk_full)
            case Follow():
                return self._watches.follow(connection, message)
            case Change():
                return self._requests.change(reply, message)
            case Wait(selection):
                return self._watches.until_finished(connection, reply, selection)
            case AwaitChange(number, commit):
                self._watches.until_changed(connection, reply, number, commit)
            case AwaitEvent(after):
                self._watches.until_event(connection, reply, after)
            case RetryPage():
                self._retries.append((reply, message))
            case _ if isinstance(message, inquiries.Inquiry):
                now = self.journal.now
                found = inquiries.answer(
                    message, self.table, self.fleet, self._dependencies, now, self._disk_full
                )
                self.journal.send_now(reply, found)
            case _ if isinstance(message, WorkerRequest):
                answer = self._worker_commands.answer(message)
                if isinstance(answer, Workers):
                    answer = replace(answer, disk=self._reports.disk)
                (send_promptly if isinstance(message, ListWorkers) else send)(reply, answer)
            case Announce(kind, text, facts):
                self.journal.note(kind, text, **facts)
                send(reply, Done())
            case Handover(worker_id, items):
                if worker := self._membership.on_handover(worker_id, items):
                    self._reports.take(worker, items)
                send(reply, Done())
            case Gone():
                self._membership.on_gone(message)
                send(reply, Done())
            case Hello():
                self._membership.on_hello(connection, message)
                self._scaling.on_connection(self.fleet.by_connection.get(connection))
                self._wants_pulse = True
            case _ if isinstance(message, ScalingRequest):
                self._scaling.on_request(message, reply)
        return None

    def _flush(self) -> Steps:
        journal, table = self.journal, self.table
        if self._wants_pulse:
            self._wants_pulse = False
            journal.ready.append(PulseNow())
        if journal.committing or journal.latest >= self._owner_until:
            self._has_news = True
            return
        self._requests.answer_those_that_waited()
        if not self._disk_full:
            self._health.examine()
        yield from self._place()
        if self._health.suspects.report_what_is_settled(self._watches.is_watched):
            yield from self._place()
        self._dependencies.on_commit()
        changed = iter(table.changed)
        while jobs := list(islice(changed, PIECE)):
            yield from self._watches.notify(jobs, self._attempts.just_ended)
            journal.changes.jobs += [job.row() for job in jobs]
            yield len(jobs)
        self._watches.notify_of_events()
        table.changed.clear()
        self._attempts.just_ended.clear()
        journal.commit()
        if self._scaling.is_awaited:
            self._scaling.answer(can_place=not self._disk_full)
        if self._retries:
            yield from self._requests.retry_page(*self._retries.pop(0))
            self._has_news = True

    def _place(self) -> Steps:
        yield from self._dependencies.settle()
        if not self._disk_full:
            if self.fleet.loans:
                self._lending.place(self.journal.now)
            yield from Round(
                self.table, self.fleet, self._attempts, self._health.missing_paths, self.journal.now
            ).run()
