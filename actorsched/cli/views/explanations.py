"""How a job stands, or why it failed, in a sentence, with the command that would help."""

import contextlib
import re
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

from actorsched.cli.terminal import display
from actorsched.cli.views import job_output
from actorsched.client.explaining import why_unfinished
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import JobDetail
from actorsched.nodes.protocol.messages.work import STDOUT
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.protocol.wording import OUT_OF_MEMORY, OUT_OF_TIME, describe_status


class Explanation(NamedTuple):
    text: str
    command: str  # These words follow "actorsched".
    stderr: Sequence[str] = ()
    stdout: Sequence[str] = ()  # It is filled only if the job wrote nothing to stderr.


def explain(remote: Remote, job: int, array: str | None = None) -> Explanation:
    """With `array`, the command is for all of that."""
    detail = remote.show((job, job))
    state, name = detail.info.state, ids.show(job)
    if state not in FINISHED:
        text, command = why_unfinished.explain(remote, job)
        if state is State.QUEUED and detail.attempts and (last := detail.attempts[-1]).reason:
            text += f" (attempt {last.attempt} on {last.worker} ended: {last.reason})"
        if state is State.RUNNING and detail.info.started:
            limit = f" of its {display.duration(detail.options.time)}" if detail.options.time else ""
            text += f" ({display.ticking(time.time() - detail.info.started)}{limit} so far)"
        return Explanation(text, command)
    if state is State.SUCCEEDED:
        return Explanation(f"job {name} succeeded{_where(detail)}", f"logs {array or name}")
    if state is State.CANCELLED:
        return Explanation(
            f"job {name} was cancelled",
            f"retry {array or name} --state cancelled" if array else f"retry {name}",
        )
    if state is State.SKIPPED:
        return _skipped(remote, detail)
    retry = f"retry {array} --state failed" if array else f"retry {name}"
    text = f"job {name} failed{_where(detail)}: {detail.info.reason}"
    if (detail.info.reason or "").partition(";")[0] == describe_status(-signal.SIGKILL):
        text += ", as the kernel does when memory runs out"
    stderr = job_output.last_words(remote, detail)
    return Explanation(
        text,
        retry + _more_room(detail),
        stderr,
        () if stderr else job_output.last_words(remote, detail, STDOUT),
    )


def _skipped(remote: Remote, detail: JobDetail) -> Explanation:
    name, reason = ids.show(detail.info.first), detail.info.reason or ""
    text = f"job {name} was skipped: {reason}"
    with contextlib.suppress(BadInput):  # That job has been forgotten.
        if named := re.search(r"job ([\d.]+),", reason):
            cause = remote.show(ids.parse(named[1]))
            if cause.info.state in (State.FAILED, State.CANCELLED):
                # Other members may have failed too, and it waits for them all.
                number = cause.info.first >> ids.BITS
                is_whole = ids.is_member(cause.info.first) and ids.whole(number) in detail.after
                answer = explain(remote, cause.info.first, str(number) if is_whole else None)
                return answer._replace(text=f"{text}; {answer.text}")
            text += f"; job {named[1]} has been retried since"
    return Explanation(text, f"retry {name}")


def _where(detail: JobDetail) -> str:
    if not detail.attempts:
        return ""
    last = detail.attempts[-1]
    after = f" after {display.seconds(last.run_time)}" if last.run_time else ""
    tries = f", in attempt {last.attempt}" if last.attempt > 1 else ""
    return f" on {last.worker}{after}{tries}"


def _more_room(detail: JobDetail) -> str:
    reason, options = detail.info.reason or "", detail.options
    if options.memory and OUT_OF_MEMORY in reason:
        return f" --memory {display.size(2 * options.memory)}"
    if options.time and OUT_OF_TIME in reason:
        return f" --time {display.duration(2 * options.time)}"
    return ""
