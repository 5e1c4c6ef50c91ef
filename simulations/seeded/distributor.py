"""A distributor process around the production `Scheduler` and `PulseHistory`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from actorsched.nodes.distributor.ownership import TAKE_OVER_AFTER
from actorsched.nodes.distributor.pulser import PulseHistory
from actorsched.nodes.protocol.messages.requests import Refused, Submit
from actorsched.nodes.protocol.messages.work import BROKEN_AFTER, STILL_AFTER, Pulse
from actorsched.nodes.protocol.will_formats import Message
from actorsched.nodes.scheduling import events
from actorsched.nodes.scheduling.jobs.order import shortest
from actorsched.nodes.scheduling.long_events import SLICE
from actorsched.nodes.scheduling.records import Changes
from actorsched.nodes.scheduling.scheduler import Scheduler
from simulations.seeded.loop import Broken, Host, Process
from simulations.seeded.network import CLOSED, TRICKLE, End, Receiver, connect

if TYPE_CHECKING:
    from simulations.seeded.world import World

_FLUSH = events.Flush()


class Distributor(Process):
    def __init__(self, world: World, host: Host) -> None:
        super().__init__(host, host.name)
        self._world, self._folder, self._period = world, world.folder, world.period
        self.epoch = 0
        self._pulses = PulseHistory(BROKEN_AFTER * self._period)
        self._scheduler: Scheduler | None = None
        self._ends: dict[End, None] = {}
        self._saving: Changes | None = None
        self._pulsing = False
        self._known_wills: set[str] = set()
        world.distributors[host] = self

    def accept(self, caller: Process, receive: Receiver) -> End | None:
        near, far = (End(*it, 6 * self._period) for it in ((caller, receive), (self, self._receive)))
        if not self.alive or self.stalled or self._scheduler is None or not connect(near, far):
            return None
        self._ends[far] = None
        return near

    def connections(self) -> list[End]:
        return list(self._ends)

    # Starting and ending

    def stand_by(self, seen: object = None, since: float = 0.0) -> None:
        folder, now = self._folder, self.host.clock()
        owner, latest = folder.owner, (folder.epoch, folder.pulse)
        if latest != seen:
            since = now
        surely_gone = owner is None or (owner.host is self.host and not owner.alive)
        if surely_gone or now - since >= TAKE_OVER_AFTER * self._period:
            self.later(self._disk_delay(), self._claim, folder.epoch + 1, folder.pulse, surely_gone)
        else:
            self.later(self._period, self.stand_by, latest, since)

    def kill(self, back_after: float, noticed_after: float = 0.0) -> None:
        if self.alive:
            self._end(noticed_after)
            self.loop.after(back_after, Distributor(self._world, self.host).stand_by)

    def rebuild(self, keep_pulse: bool) -> None:
        """An actor has crashed, and the supervisor starts it and those after it again."""
        if self.alive and not self.stalled and self._scheduler is not None:
            self.note("rebuilds its scheduler")
            self._end(0.0)
            successor = Distributor(self._world, self.host)
            successor.epoch = self.epoch
            if keep_pulse:
                successor._pulses = self._pulses
            if self._folder.owner is self:
                self._folder.owner = successor
            successor.later(self._disk_delay(), successor._serve)

    def _claim(self, epoch: int, pulse: Pulse | None, surely_gone: bool) -> None:
        folder = self._folder
        if folder.epoch >= epoch:
            self.stand_by()
            return
        self.note(f"owns the folder, with epoch {epoch}")
        self.epoch = folder.epoch = epoch
        folder.owner = self
        wait = 0.0 if surely_gone or folder.pulse == pulse else STILL_AFTER * self._period
        self.later(wait + self._disk_delay(), self._serve)

    def _serve(self) -> None:
        folder, scenario = self._folder, self._world.scenario
        if folder.epoch != self.epoch:  # The store finds that out before it opens the file.
            self._abandon()
            return
        folder.address = self
        self._world.durability.on_load(saved := folder.state_file.load())
        saved.disk_full = folder.reserve_spent
        self._scheduler = Scheduler(
            saved, self.epoch, scenario.lease, shortest if scenario.shortest else None
        )
        self._scheduler.events.slice = self.loop.random.choice([3, 60, SLICE, SLICE])  # Its runs are small.
        if saved.disk_full:
            self.later(5.0, self._try_reserve)
        self._tick()

    def _end(self, noticed_after: float) -> None:
        self.alive = False
        if self._saving is not None:
            lands = self._folder.address is self and self.loop.chance(0.5)
            self.note(f"its last commit {'lands unacknowledged' if lands else 'is lost'}")
            if lands:
                self._world.commit(self._saving)
        for end in self._ends:
            end.close(noticed_after)

    # The pulse

    def _tick(self) -> None:
        self.later(self._period, self._tick)
        self._pulse()
        for worker, will in self._folder.wills.items():
            if worker not in self._known_wills:
                self._known_wills.add(worker)
                self.later(1e-3, self._take_in, worker, will)

    def _take_in(self, worker: str, will: list[Message]) -> None:
        if will:
            self._feed(events.Heard(worker, will[0], partial(self._take_in, worker, will[1:])))
        else:
            self._folder.wills.pop(worker, None)

    def _pulse(self) -> None:
        if not self._pulsing:
            self._pulsing = True
            self.later(self._disk_delay(), self._write_pulse, self.host.clock())

    def _write_pulse(self, began: float) -> None:
        self._folder.pulse = Pulse(self.epoch, self.loop.steps, self._period)
        self._folder.pulsed_at = self.loop.now
        self.later(self._disk_delay(), self._check_ownership, began, self.host.clock())

    def _check_ownership(self, began: float, written: float) -> None:
        self._pulsing = False
        if self._folder.epoch == self.epoch:
            self._feed(self._pulses.pulsed(began, written, self.host.wall_clock() - self.host.clock()))
        else:
            self._abandon()

    def _abandon(self) -> None:
        self.note("finds that it has been replaced")
        self.kill(back_after=self._period)

    # The store

    def _save(self, changes: Changes) -> None:
        folder = self._folder
        if folder.address is not self:  # The successor holds the lock on the state file.
            return
        if self.loop.now < folder.full_until and not folder.reserve_spent:
            folder.reserve_spent, self._saving = True, None
            self.rebuild(keep_pulse=False)
        elif self.loop.now < folder.full_until and self.loop.chance(0.5):
            self.later(1.0, self._save, changes)
        else:
            self._saving = None
            self._world.commit(changes)
            self.later(1e-4, self._feed, events.Committed())

    def _vet(self, submit: Submit) -> None:
        if (folder := self._folder).address is self:
            self._feed(events.Continue(folder.state_file.ask(submit)))

    def _retry(self, request: events.RetryPage | events.SaveRetry) -> None:
        folder = self._folder
        if self._saving is not None:  # The store takes its requests in order.
            self.later(max(1e-3, self._disk_delay()), self._retry, request)
        elif folder.address is self:
            answer = (
                Refused("full", disk_full=True) if folder.reserve_spent else self._world.ask_of_retry(request)
            )
            self.later(2e-4, self._feed, events.Continue(answer))

    def _try_reserve(self) -> None:
        if self.loop.now < self._folder.full_until:
            self.later(1.0, self._try_reserve)
        else:
            self._folder.reserve_spent = False
            self._feed(events.DiskFreed())

    def _disk_delay(self) -> float:
        slow = self.loop.now < self._folder.slow_until
        return self.loop.between(1e-2, 4 * self._period) if slow else 3e-4 + 3e-3 * self.loop.random.random()

    # The scheduler

    def _receive(self, end: End, message: object) -> None:
        assert self._scheduler is not None
        if message is CLOSED:
            del self._ends[end]
            self._feed(events.Closed(end))
            return
        if message is TRICKLE:
            self._feed(events.Trickling(end))
            return
        self._feed(events.Heard(end, message, end))

    def _feed(self, event: events.SchedulerEvent) -> None:
        self._step(event)
        self.flush_soon()

    def flush(self) -> None:
        self._step(_FLUSH)

    def _step(self, event: events.SchedulerEvent) -> None:
        assert self._scheduler is not None
        instructions = self._scheduler.handle(event, self.host.clock())
        if self.loop.steps % self._world.check_every == 0:
            try:
                self._scheduler.check()
            except AssertionError as error:
                raise Broken("the scheduler agrees with itself", str(error)) from error
        self.carry_out(instructions)

    def obey(self, instruction: events.SchedulerInstruction) -> None:
        match instruction:
            case events.Send(End() as end, message):
                end.send(message)
            case events.Send(partial() as go_on):
                self.later(1e-4, go_on)
            case events.AskStore(events.RetryPage() | events.SaveRetry() as request):
                self.later(self._disk_delay(), self._retry, request)
            case events.Commit(changes):
                self._saving = changes
                self.later(self._disk_delay(), self._save, changes)
            case events.AskStore(Submit() as submit):
                self.later(self.loop.between(1e-4, 1e-2), self._vet, submit)
            case events.Continue():
                self.later(self.loop.between(1e-5, 1e-3), self._feed, instruction)
            case events.Disconnect(End() as end):
                end.close()
                self._ends.pop(end, None)
                self.later(1e-4, self._feed, events.Closed(end))
            case events.PulseNow():
                self._pulse()
            case events.Log(text):
                self.note(text)
