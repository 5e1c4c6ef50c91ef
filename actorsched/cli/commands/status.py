"""`status`."""

import sys
from collections.abc import Iterator

import click

from actorsched.cli.common import connect, folder_option, json_option
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen
from actorsched.cli.terminal.tables import labelled, lay_out
from actorsched.cli.views import failure_causes, forecast, job_rows, worker_rows
from actorsched.cli.views.summary import INDENT, Summary
from actorsched.nodes.protocol.messages.cluster import ListWorkers, Workers
from actorsched.nodes.protocol.messages.requests import Selection

SUBMISSIONS_SHOWN, WORKERS_SHOWN = 10, 5


@click.command()
@json_option
@folder_option
def status(as_json: bool) -> None:
    """Sum up the jobs, the workers, and what failed.

    \b
      actorsched status
      actorsched status --json | jq .jobs.failed
    """
    remote = connect()
    if as_json:
        fleet = remote.ask(ListWorkers(), Workers)
        workers = sum(worker.state != "lost" for worker in fleet.workers)
        display.as_json({"jobs": remote.count(Selection()), "workers": workers, "disk": fleet.disk})
    else:
        display.write(
            _lines(Screen.of(sys.stdout), Summary.take(remote, SUBMISSIONS_SHOWN, failure_causes.SHOWN))
        )


def _lines(screen: Screen, summary: Summary) -> Iterator[str]:
    yield from labelled(screen, summary.headlines(screen), INDENT)
    if troubled := [worker for worker in summary.workers if worker_rows.needs_a_look(worker)]:
        yield ""
        rows = [
            (worker.name, screen.state(worker.state), worker.reason) for worker in troubled[:WORKERS_SHOWN]
        ]
        yield from lay_out(screen, ("WORKER", "STATE", "REASON"), rows)
        if more := troubled[WORKERS_SHOWN:]:
            yield from _note(screen, f"and {len(more):,} more; `actorsched workers` lists them")
    if summary.unfinished:
        yield ""
        left = {number: forecast.in_words(seconds) for number, seconds in summary.time_left.items()}
        jobs = [
            job_rows.submission_row(screen, submission, summary.at, left.get(submission.number))
            for submission in summary.unfinished
        ]
        yield from lay_out(screen, job_rows.HEADER, jobs, prose=2)
        if rest := summary.left_out():
            yield from _note(screen, f"{rest}; `actorsched jobs` lists them")
    yield from failure_causes.section(screen, summary.failures, summary.counts)


def _note(screen: Screen, text: str) -> Iterator[str]:
    return screen.wrap(screen.paint(text, "dim"), screen.width)
