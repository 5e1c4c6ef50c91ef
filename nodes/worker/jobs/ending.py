"""Putting together the report of how an attempt's process ended."""

import resource
import signal

from actorsched.actors import ProgramEnded
from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.work import Attempt, Ended
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Stop
from actorsched.nodes.worker.functions.interpreter import CallEnded
from actorsched.nodes.worker.processes.process_trees import ProcessTree

_SIGKILLED = -signal.SIGKILL, 128 + signal.SIGKILL  # The second is how a shell passes it on.
_our_peak = 0


def of_process(
    attempt: Attempt,
    ended: ProgramEnded,
    stop: Stop | None,
    started: float,
    run_time: float,
    tree: ProcessTree,
) -> Ended:
    memory: tuple[int | None, int | None]
    if isinstance(ended, CallEnded):
        outcome, reason, result, cpu_seconds = ended.outcome, ended.reason, ended.result, ended.cpu_seconds
        memory = max(ended.max_rss, tree.peak_memory) or None, None
    else:
        outcome = Outcome.FAILED if ended.status else Outcome.SUCCEEDED
        reason = reasons.of_status(ended.status)
        result, cpu_seconds = b"", max(ended.cpu_seconds, tree.cpu_seconds)
        memory = _peak_memory(ended.max_rss, tree.peak_memory)
    if stop is not None:
        outcome, reason, result = stop.outcome, stop.reason, b""
    elif ended.status in _SIGKILLED and outcome is Outcome.FAILED and tree.kills.claim(run_time):
        reason = reasons.machine_out_of_memory()
    return Ended(
        *attempt, outcome, reason, ended.status, started, run_time, cpu_seconds, *memory,
        result_size=len(result), result=result,
        worker_lacks=stop is None and isinstance(ended, CallEnded) and ended.worker_lacks,
    )  # fmt: skip


def _peak_memory(reported: int, sampled: int) -> tuple[int | None, int | None]:
    """The peak, or else a bound on it. The kernel's figure says nothing until it passes the worker's own."""
    global _our_peak
    if reported > _our_peak:  # The kernel's counters are approximate, hence the margin.
        _our_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + (1 << 20)
    if reported > _our_peak:
        return max(reported, sampled), None
    return (sampled, None) if sampled else (None, reported)
