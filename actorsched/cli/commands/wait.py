"""`wait`."""

import math
import time

import click
from msgspec.structs import replace

from actorsched.cli.common import TIMED_OUT, complain, connect, folder_option, json_option, selects_jobs
from actorsched.cli.terminal import display
from actorsched.cli.views.progress import REDRAW_EVERY, ProgressLine
from actorsched.client.explaining import forgotten_failures
from actorsched.client.remote import Remote
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.messages.requests import Counts, Selection


@click.command()
@selects_jobs()
@click.option("--timeout", metavar="DURATION", help="Give up after this long, and exit 124.")
@json_option
@folder_option
def wait(selection: Selection, timeout: str | None, as_json: bool) -> int:
    """Wait for jobs to finish; exit 0 only if all succeeded.

    \b
      actorsched wait 12
      actorsched wait --all --timeout 2h
    """
    patience = math.inf if timeout is None else parsing.duration(timeout, "--timeout")
    deadline = time.monotonic() + patience
    remote = connect()
    remote.deadline = deadline
    # A distributor that has run here may be restarting just now.
    remote.patience, remote.was_there = 5.0, bool(remote.locator.read())
    try:
        remote.workers()
        remote.patience = math.inf
        selection = _pinned(remote, selection)
        with ProgressLine(remote, selection) as progress:
            found = _until_finished(remote, selection, progress, deadline)
    except KeyboardInterrupt:
        complain("stopped waiting; the jobs go on")
        raise
    except NoDistributor:
        if time.monotonic() < deadline:
            raise
        complain(f"the distributor was still away after {display.duration(patience)}; the jobs go on")
        return TIMED_OUT
    counts = forgotten_failures.included(found)
    if as_json:
        display.as_json({"jobs": counts})
    if display.unfinished(counts):
        complain(f"not finished after {display.duration(patience)}: {display.counts(counts)}")
        return TIMED_OUT
    status = progress.conclude(found.jobs)
    if gone := forgotten_failures.in_words(found):
        complain(gone)
        return 1
    return status


def _pinned(remote: Remote, selection: Selection) -> Selection:
    """A state filter means the jobs that are in those states now, whatever they become."""
    # With a mistyped name, `wait && deploy` would otherwise go ahead.
    if selection.name is not None and not any(remote.count(replace(selection, states=())).values()):
        raise BadInput(f"no job's name matches {selection.name!r}; `actorsched jobs` lists them")
    if not selection.states:
        return selection
    return Selection(tuple(ids.merge([(info.first, info.last) for info in remote.jobs(selection)])))


def _until_finished(remote: Remote, selection: Selection, progress: ProgressLine, deadline: float) -> Counts:
    pause = REDRAW_EVERY
    while True:
        is_done = remote.wait(selection, min(pause, deadline - time.monotonic()))
        if (is_late := time.monotonic() >= deadline) or is_done:
            counts = forgotten_failures.count(remote, selection)
            if is_late or not display.unfinished(counts.jobs):
                return counts
        progress.tick()
        pause = pause if progress.is_drawn else min(20.0, 2 * pause)
