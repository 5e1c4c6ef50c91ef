"""`why`."""

import sys
from collections.abc import Iterator

import click
from msgspec.structs import replace

from actorsched.cli.common import connect, folder_option, json_option, one_submission, selects_jobs
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined, safe
from actorsched.cli.views import failure_causes, forecast
from actorsched.cli.views.explanations import Explanation, explain
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import State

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
