"""Taking nodes and GPUs out of service, repairing them, and putting them back."""

from __future__ import annotations

from collections.abc import Callable, Collection

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.work import Condition, Repair, Resumed
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import CONFIRMED, Drained
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, NodeEntry, WorkerState

MOST_REPAIRS = 3  # After so many, the node waits for a person.
REPAIRS_FORGOTTEN_AFTER = 86400.0


class Drains:
    def __init__(self, fleet: Fleet, attempts: Attempts, journal: Journal) -> None:
        self._fleet, self._attempts, self._journal = fleet, attempts, journal
        self._unrepaired = dict.fromkeys(node for node in fleet.nodes.values() if node.drains)

    def add(
        self, node: NodeEntry, fault: Fault, job: int | None = None, doubtful: bool = False
    ) -> list[Drained]:
        """Returns those that are new."""
        standing = {(drain.cause, drain.gpu) for drain in node.drains}
        new = [
            Drained(fault.cause, gpu, fault.reason, node.boot, job, doubtful)
            for gpu in fault.gpus or (None,)
            if (fault.cause, gpu) not in standing
        ]
        if new:
            self._fleet.set_drains(node, (*node.drains, *new))
            self._note("drained", node, new, "is drained", fault.reason)
            self._save(node)
            for worker in node.workers:
                self._attempts.recall(worker, using(worker, fault.gpus))
        return new

    def lift(
        self, node: NodeEntry, which: Callable[[Drained], bool], why: str, kind: str = "returned"
    ) -> bool:
        """Returns whether it lifted any. A drain stays while one of the node's workers finds its fault."""
        faults = [
            fault
            for other in node.workers
            if other.connection is not None
            for fault in other.condition.faults
        ]
        standing = {(fault.cause, gpu) for fault in faults for gpu in fault.gpus or (None,)}
        if lifted := [
            drain for drain in node.drains if which(drain) and (drain.cause, drain.gpu) not in standing
        ]:
            self._fleet.set_drains(node, (drain for drain in node.drains if drain not in lifted))
            self._save(node)
            still = "" if not node.is_drained else ", but is still drained for another reason"
            self._note(kind, node, lifted, "has a drain lifted" if still else "is back in use", why + still)
        return bool(lifted)

    def resume(self, node: NodeEntry, gpu: str | None) -> bool:
        node.repairs = 0
        self._save(node)
        for worker in node.workers:
            kept = tuple(
                fault for fault in worker.condition.faults if gpu is not None and gpu not in fault.gpus
            )
            self._fleet.set_condition(worker, replace(worker.condition, faults=kept))
            if worker.connection is not None:
                self._journal.send(worker.connection, Resumed(() if gpu is None else (gpu,)))
        return self.lift(node, lambda drain: gpu in (None, drain.gpu), "it was resumed", "resumed")

    def confirm(self, node: NodeEntry, drains: list[Drained]) -> None:
        """The jobs whose checks found these faults are not their cause."""
        for drain in drains:
            drain.doubtful, drain.job = False, None if drain.job is None else CONFIRMED
        if drains:
            self._save(node)

    def on_hello(self, worker: WorkerState, condition: Condition) -> None:
        self.on_condition(worker, condition)
        if worker.node.drains:
            self._unrepaired[worker.node] = None
        if ordered := [drain for drain in worker.node.drains if drain.repairer == worker.identity.id]:
            self._send_repair(worker, ordered)  # The first order may have been lost with the connection.

    def on_condition(self, worker: WorkerState, condition: Condition) -> None:
        node = worker.node
        self._fleet.set_condition(worker, condition)
        for fault in condition.faults:
            self.add(node, fault)
            for drain in node.drains:  # It is no job's doing then, and the worker will see when it is over.
                if drain.job is not None and drain.cause is fault.cause and drain.gpu in fault.gpus:
                    drain.job, drain.doubtful = None, False
                    self._save(node)
        if condition.unready is not None or not node.drains:
            return
        checked = {None, *(gpu.id for gpu in condition.gpus)} - {gpu for gpu, _ in condition.busy}
        if restarted := [
            drain for drain in node.drains if drain.gpu in checked and _has_restarted_since(drain, worker)
        ]:
            for drain in restarted:  # If it is still sick, the next repair is due.
                drain.boot, drain.repairer = node.boot, None
            self._save(node)
            self.lift(node, lambda drain: drain in restarted, "it has restarted, and its checks pass")
        probed = [drain for drain in node.drains if drain.cause is Cause.PROBE and drain.job is None]
        self.lift(node, lambda drain: drain in probed and drain.gpu in checked, "its probe passes again")
        self.lift(node, lambda drain: drain.cause is Cause.CHECK, "its health check passes again")

    def order_repairs(self, but: Collection[NodeEntry]) -> None:
        for node in list(self._unrepaired):
            due = [drain for drain in node.drains if drain.is_fault and drain.repairer is None]
            able = [other for other in node.workers if other.identity.repairs and other.is_present]
            if not able or all(drain.doubtful for drain in due):  # Otherwise one repair serves those too.
                del self._unrepaired[node]
            elif node not in but and not any(
                other.bookings or other.condition.unready for other in node.workers
            ):
                self._repair(able[0], due)

    def _save(self, node: NodeEntry) -> None:
        self._journal.changes.nodes[node.name, node.host] = node.row()
        self._unrepaired[node] = None

    def _repair(self, worker: WorkerState, due: list[Drained]) -> None:
        node, now = worker.node, self._journal.wall_time
        if now - node.repaired_at > REPAIRS_FORGOTTEN_AFTER:
            node.repairs = 0
        if gives_up := node.repairs >= MOST_REPAIRS:
            why = f"--on-fault has run {node.repairs} times and the fault is back; it waits for `resume`"
            self._note("repair_abandoned", node, due, "stays drained", why)
        else:
            node.repairs, node.repaired_at = node.repairs + 1, now
            self._note("repair", node, due, "runs its --on-fault command", due[0].reason)
            self._fleet.set_condition(
                worker, replace(worker.condition, unready="its --on-fault command is running")
            )
            self._send_repair(worker, due)
        for drain in due:
            drain.repairer = "" if gives_up else worker.identity.id
        self._save(node)

    def _send_repair(self, worker: WorkerState, drains: list[Drained]) -> None:
        gpus = tuple(drain.gpu for drain in drains if drain.gpu is not None)
        fault = Fault(drains[0].cause, drains[0].reason, gpus if len(gpus) == len(drains) else ())
        # The time tells one repair from the next, even after `resume` has reset their count.
        self._journal.send(worker.connection, Repair(int(worker.node.repaired_at * 1000), fault))

    def _note(self, kind: str, node: NodeEntry, drains: list[Drained], what: str, reason: str) -> None:
        gpus = [node.gpu_index(drain.gpu) for drain in drains if drain.gpu is not None]
        gpus = list(dict.fromkeys(gpus)) if len(gpus) == len(drains) else []
        who = f"GPU {','.join(gpus)} of worker {node.name}" if gpus else f"worker {node.name}"
        self._journal.note(
            kind, f"{who} {what}: {reason}",
            worker=node.name, host=node.host, gpus=gpus, cause=str(drains[0].cause), reason=reason,
        )  # fmt: skip


def using(worker: WorkerState, gpus: Collection[str]) -> list[Booking]:
    """The bookings that use any of these GPUs, or all bookings if none is named."""
    return [
        booking
        for booking in worker.bookings.values()
        if not gpus or any(gpu in gpus for gpu in booking.gpus)
    ]


def _has_restarted_since(drain: Drained, worker: WorkerState) -> bool:
    """Whether the machine has rebooted since the drain, or the worker has restarted since --on-fault ran."""
    repaired = bool(drain.repairer) and drain.repairer != worker.identity.id
    repaired = repaired and not any(
        other.identity.id == drain.repairer and other.connection is not None for other in worker.node.workers
    )
    return drain.is_fault and (repaired or drain.boot != worker.identity.process.boot)
