"""Putting together the report of how an attempt's process ended."""

import resource
import signal

from msgspec.structs import replace

from actorsched.actors import ProgramEnded
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT, Attempt, Ended, Output
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.wording import KILLED_BY_KERNEL, describe_status
from actorsched.nodes.worker.core.events import Stop
from actorsched.nodes.worker.functions.interpreter import CallEnded
from actorsched.nodes.worker.jobs.capture import Capture
from actorsched.nodes.worker.processes.process_trees import Tree

_SIGKILLED = -signal.SIGKILL, 128 + signal.SIGKILL  # The second is how a shell passes it on.
_our_peak = 0


def of_process(
    attempt: Attempt, ended: ProgramEnded, stop: Stop | None, started: float, run_time: float, tree: Tree
) -> Ended:
    memory: tuple[int | None, int | None]
    if isinstance(ended, CallEnded):
        outcome, reason, result, cpu_seconds = ended.outcome, ended.reason, ended.result, ended.cpu_seconds
        memory = max(ended.max_rss, tree.peak_memory) or None, None
    else:
        outcome, reason = Outcome.FAILED if ended.status else Outcome.SUCCEEDED, describe_status(ended.status)
        result, cpu_seconds = b"", max(ended.cpu_seconds, tree.cpu_seconds)
        memory = _peak_memory(ended.max_rss, tree.peak_memory)
    if stop is not None:
        outcome, reason, result = stop.outcome, stop.reason, b""
    elif ended.status in _SIGKILLED and outcome is Outcome.FAILED and tree.kills.claim(run_time):
        reason = KILLED_BY_KERNEL
    return Ended(
        *attempt, outcome, reason, ended.status, started, run_time, cpu_seconds, *memory,
        result_size=len(result), result=result,
        worker_lacks=stop is None and isinstance(ended, CallEnded) and ended.worker_lacks,
    )  # fmt: skip


def with_output(ended: Ended, capture: Capture, keep_result: bool) -> tuple[Ended, list[Output]]:
    """As a rule the last of the output rides along. Otherwise it is returned, to be sent first."""
    (stdout_size, stderr_size), chunks = capture.sizes, capture.take()
    last = {chunk.stream: chunk.data for chunk in chunks} if capture.room else {}
    ended = replace(ended, stdout_size=stdout_size, stderr_size=stderr_size, dropped=capture.dropped)
    ended = replace(ended, stdout=last.get(STDOUT, b""), stderr=last.get(STDERR, b""))
    if capture.result_size and keep_result:
        ended = replace(ended, result_size=capture.result_size, result=last.get(RESULT, b""))
    return ended, [] if capture.room else chunks


def _peak_memory(reported: int, sampled: int) -> tuple[int | None, int | None]:
    """The peak, or else a bound on it. The kernel's figure says nothing until it passes the worker's own."""
    global _our_peak
    if reported > _our_peak:  # The kernel's counters are approximate, hence the margin.
        _our_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + (1 << 20)
    if reported > _our_peak:
        return max(reported, sampled), None
    return (sampled, None) if sampled else (None, reported)
