"""What people ask of workers: list, drain, resume, retire, and move a job."""

from __future__ import annotations

from typing import assert_never

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.cluster import (
    Affected,
    Drain,
    ListWorkers,
    Move,
    Resume,
    RetireWorker,
    WorkerRequest,
    Workers,
)
from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import Retire
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health.drains import using
from actorsched.nodes.scheduling.health.health import Health
from actorsched.nodes.scheduling.jobs.jobs import Route
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.workers import worker_info
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import NodeEntry


class WorkerCommands:
    def __init__(
        self, table: JobTable, fleet: Fleet, attempts: Attempts, health: Health, journal: Journal
    ) -> None:
        self._table, self._fleet, self._attempts = table, fleet, attempts
        self._health, self._drains, self._journal = health, health.drains, journal

    def answer(self, request: WorkerRequest) -> Workers | Affected | Refused:
        try:
            match request:
                case ListWorkers():
                    return worker_info.describe_all(self._fleet, self._journal.now)
                case Drain():
                    return self._drain(request)
                case Resume(name, gpu):
                    places = self._places(name, gpu)
                    places += _drained_elsewhere(places)
                    changed = [self._health.resume(node, device) for node, device in places]
                    return Affected(sum(_running(*place) for place in places), any(changed))
                case RetireWorker(name):
                    return self._retire(name)
                case Move():
                    return self._move(request)
                case _:
                    assert_never(request)
        except BadInput as error:
            return Refused(str(error))

    def _drain(self, request: Drain) -> Affected:
        places, reason = self._places(request.worker, request.gpu), request.reason or "drained by hand"
        for node, gpu in places:
            # An earlier drain by hand makes way for the new reason.
            self._fleet.set_drains(
                node, (drain for drain in node.drains if drain.is_fault or drain.gpu != gpu)
            )
            self._drains.add(node, fault := Fault(Cause.PERSON, reason, () if gpu is None else (gpu,)))
            for worker in node.workers if request.now else ():
                for booking in using(worker, fault.gpus):
                    self._attempts.evict(
                        worker, booking, reasons.drained_now(node.describe(fault.gpus), reason)
                    )
        return Affected(sum(_running(*place) for place in places))

    def _retire(self, name: str) -> Affected:
        nodes = self._nodes(name)
        if not (
            workers := [worker for node in nodes for worker in node.workers if worker.connection is not None]
        ):
            raise BadInput(f"worker {name} is not connected, so it cannot be told to retire")
        for worker in workers:
            self._fleet.set_retiring(worker)
            self._journal.send(worker.connection, Retire())
        return Affected(sum(_running(node, None) for node in nodes))

    def _move(self, request: Move) -> Affected:
        job, name = self._table.find(request.job), ids.show(request.job)
        if job is None and request.job >> ids.BITS in self._table.submissions and "." not in name:
            raise BadInput(f"job {name} is an array; move one of its running members, as in {name}.7")
        if job is None or job.state is not State.RUNNING or job.intent is not None:
            raise BadInput(f"job {name} is not running, so there is nothing to move")
        if job.options.once:
            raise BadInput(f"job {name} is a --once job: it could be stopped, but not started again")
        worker = self._fleet.holder(job)
        here, others = worker.node.name, {node.name for node in self._fleet.nodes.values()}
        if request.to is not None:
            others -= {node.name for node in self._nodes(request.to)}
            if here not in others:
                raise BadInput(f"job {name} runs on {here} already")
        avoid = frozenset({here} if request.to is None else others)
        if not self._fleet.could_place(job, avoid, self._journal.now):
            where = "no other worker can" if request.to is None else f"worker {request.to} cannot"
            raise BadInput(f"{where} take job {name}, so it was left running; see `actorsched workers`")
        self._table.route(
            job, Route(avoid) if request.to is None else Route(only=self._nodes(request.to)[0].name)
        )
        self._attempts.evict(worker, worker.bookings[job.first], reasons.moved(here))
        return Affected(1)

    def _nodes(self, name: str) -> list[NodeEntry]:
        """The nodes of that name, or else those of that host."""
        nodes = [node for node in self._fleet.nodes.values() if node.workers or node.drains]
        found = [node for node in nodes if node.name == name] or [node for node in nodes if node.host == name]
        if not found:
            raise BadInput(f"there is no worker {name}; `actorsched workers` lists them")
        return found

    def _places(self, name: str, gpu: str | None) -> list[tuple[NodeEntry, str | None]]:
        if gpu is None:
            return [(node, None) for node in self._nodes(name)]
        places: dict[tuple[NodeEntry, str | None], None] = {}
        known: dict[str, None] = {}
        for node in self._nodes(name):
            devices = {drain.gpu: drain.gpu for drain in node.drains if drain.gpu is not None}
            devices |= {
                device.id: device.index for worker in node.workers for device in worker.condition.gpus
            }
            known |= dict.fromkeys(devices.values())
            for device, index in devices.items():
                if gpu in (device, index, index.partition(":")[0]):  # A GPU takes in its MIG instances.
                    places[node, device] = None
        if not places:
            raise BadInput(f"worker {name} has no GPU {gpu}; it has {', '.join(known) or 'none'}")
        return list(places)


def _drained_elsewhere(places: list[tuple[NodeEntry, str | None]]) -> list[tuple[NodeEntry, str | None]]:
    """Their GPUs that are drained under the name of another worker that offers them too."""
    return [
        (other, device.id)
        for node, gpu in places
        for worker in node.workers
        for device in worker.condition.gpus
        for other, _ in worker.gpu_drains(device.id)
        if other is not node and gpu in (None, device.id)
    ]


def _running(node: NodeEntry, gpu: str | None) -> int:
    bookings = [
        booking for worker in node.workers for booking in using(worker, () if gpu is None else (gpu,))
    ]
    return sum(booking.job.state is State.RUNNING for booking in bookings)
