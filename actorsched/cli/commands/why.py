"""`why` says how a job stands, or why it failed, and gives the command that would help."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click
from msgspec.structs import replace

from actorsched.cli.common import connect, folder_option, json_option, one_submission, selects_jobs
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined, safe
from actorsched.cli.views import failure_causes, forecast, job_output
from actorsched.client.explaining import why_unfinished
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import JobDetail, JobInfo, Selection
from actorsched.nodes.protocol.messages.work import STDOUT
from actorsched.nodes.protocol.specs import FINISHED, State

# These states of an array are explained. What needs the user comes last, next to the command.
_TELLING = (
    State.RUNNING,
    State.WAITING,
    State.QUEUED,
    State.HELD,
    State.CANCELLED,
    State.SKIPPED,
    State.FAILED,
)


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
        return _cancelled(remote, detail, array)
    if state is State.SKIPPED:
        return _skipped(remote, detail)
    retry = f"retry {array} --state failed" if array else f"retry {name}"
    text = f"job {name} failed{_where(detail)}: {detail.info.reason}"
    parts = detail.info.reason.parts() if detail.info.reason else ()
    if any(part.is_a(reasons.killed) and part.facts["status"] == -signal.SIGKILL for part in parts):
        text += ", as the kernel does when memory runs out"
    stderr = job_output.last_words(remote, detail)
    return Explanation(
        text,
        retry + _more_room(detail),
        stderr,
        () if stderr else job_output.last_words(remote, detail, STDOUT),
    )


def _cancelled(remote: Remote, detail: JobDetail, array: str | None) -> Explanation:
    name = ids.show(detail.info.first)
    text = f"job {name} was cancelled"
    if blocker := _blocker(remote, detail):
        return _blocked_by(remote, detail, blocker, text)
    return Explanation(text, f"retry {array} --state cancelled" if array else f"retry {name}")


def _skipped(remote: Remote, detail: JobDetail) -> Explanation:
    name, reason = ids.show(detail.info.first), detail.info.reason
    text, command = f"job {name} was skipped: {reason}", f"retry {name}"
    if reason and reason.is_a(reasons.dependency_failed) and isinstance(job := reason.facts["job"], int):
        try:
            root = remote.show((job, job)).info
        except BadInput:
            text += f"; job {ids.show(job)} has been forgotten"
            command = f"clone {name} --after ''"
        else:
            if root.state in (State.FAILED, State.CANCELLED):
                return _with_cause(remote, detail, job, text)
            text += f"; job {ids.show(job)} has been retried since"
    blocker = _blocker(remote, detail)
    return _blocked_by(remote, detail, blocker, text) if blocker else Explanation(text, command)


def _blocker(remote: Remote, detail: JobDetail) -> JobInfo | None:
    """A job of its `--after` that did not succeed, and so keeps it from being retried."""
    for interval in detail.after:
        selection = Selection((interval,), (State.FAILED, State.CANCELLED, State.SKIPPED))
        with contextlib.suppress(BadInput):  # Those jobs have been forgotten.
            if found := remote.first_jobs(selection, 1):
                return found[0]
    return None


def _blocked_by(remote: Remote, detail: JobDetail, blocker: JobInfo, text: str) -> Explanation:
    name = ids.show(blocker.first)
    text += f", and it cannot be retried without job {name}"
    if blocker.state is State.FAILED:
        return _with_cause(remote, detail, blocker.first, text)
    # That job may have a blocker too, and such a chain can be too long to follow.
    return Explanation(f"{text}, which was {blocker.state}", f"why {name}")


def _with_cause(remote: Remote, detail: JobDetail, cause: int, text: str) -> Explanation:
    # Other members may have failed too, and it waits for them all.
    number = cause >> ids.BITS
    is_whole = ids.is_member(cause) and ids.whole(number) in detail.after
    answer = explain(remote, cause, str(number) if is_whole else None)
    return answer._replace(text=f"{text}; {answer.text}")


def _where(detail: JobDetail) -> str:
    if not detail.attempts:
        return ""
    last = detail.attempts[-1]
    after = f" after {display.seconds(last.run_time)}" if last.run_time else ""
    tries = f", in attempt {last.attempt}" if last.attempt > 1 else ""
    return f" on {last.worker}{after}{tries}"


def _more_room(detail: JobDetail) -> str:
    reason, options = detail.info.reason or reasons.failed(), detail.options
    if options.memory and reason.includes(reasons.memory_limit):
        return f" --memory {display.size(2 * options.memory)}"
    if options.time and reason.includes(reasons.time_limit):
        return f" --time {display.duration(2 * options.time)}"
    return ""


@click.command()
@selects_jobs()
@json_option
@folder_option
def why(selection: Selection, as_json: bool) -> None:
    """Say why a job is not running, or why it failed, and what to do.

    Of an array, or of several jobs, it explains the first in each state.

    \b
      actorsched why 12
      actorsched why 12.7
      actorsched why --state failed
    """
    remote = connect()
    counts, named = remote.count(selection), one_submission(selection)
    is_many = sum(counts.values()) > 1
    states = [state for state in _TELLING if counts[state]] or [State.SUCCEEDED]
    found = [
        info
        for state in states
        for info in remote.first_jobs(replace(selection, states=(state,)), 1)
        if counts[state]
    ]
    if not (found := found or remote.first_jobs(selection, 1)):  # It may just have changed.
        raise BadInput("no job matches; `actorsched jobs` lists them")
    job = ids.show_interval(named) if named else ids.show(found[-1].first)
    answers = [
        explain(remote, info.first, (job if named else _array_of(info.first)) if is_many else None)
        for info in found
    ]
    if is_many:
        left = forecast.in_words(forecast.time_left(remote, selection, counts))
        lead = f"job {job} has" if named else f"{sum(counts.values()):,} jobs match:"
        answers.insert(0, Explanation(joined("; ", [f"{lead} {display.counts(counts)}", left]), ""))
    last, screen = answers[-1], Screen.of(sys.stdout)
    if as_json:
        words: dict[str, object] = {"id": job, "why": "\n".join(answer.text for answer in answers)}
        display.as_json(words | {"stderr": last.stderr, "command": f"actorsched {last.command}"})
        return
    display.write(line for answer in answers for line in _lines(screen, answer))
    if counts[State.FAILED] > 1:
        display.write(failure_causes.section(screen, failure_causes.of(remote, selection, counts), counts))
    display.write(["", "  " + screen.paint(safe(f"actorsched {last.command}"), "bold")])


def _array_of(job: int) -> str | None:
    return str(job >> ids.BITS) if ids.is_member(job) else None


def _lines(screen: Screen, answer: Explanation) -> Iterator[str]:
    first, *rest = screen.wrap(answer.text, screen.width - 2)
    yield from [first, *(f"  {line}" for line in rest)]
    for stream, lines in ("stderr", answer.stderr), ("stdout", answer.stdout):
        if lines:
            yield f"its {stream} ends:"
            yield from (f"  {screen.paint('|', 'dim')} {safe(line.expandtabs())}" for line in lines)
