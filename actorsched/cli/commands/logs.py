"""`logs`."""

import codecs
import math
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

import click

from actorsched.cli.common import complain, connect, folder_option, json_option, one_submission, selects_jobs
from actorsched.cli.terminal import display
from actorsched.cli.views import job_output
from actorsched.client import output
from actorsched.client.background.lender import lending_to
from actorsched.client.explaining import describing
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Cursor, JobDetail, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT, Output


@click.command()
@selects_jobs()
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has finished.")
@click.option("--stderr", is_flag=True, help="Print its stderr instead.")
@click.option("--attempt", type=click.IntRange(1, 1 << 31), metavar="N", help="Not the latest, but this one.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines, of the last MiB.")
@click.option("--label", is_flag=True, help="Begin each line with the job's id and parameters.")
@json_option
@folder_option
def logs(
    selection: Selection,
    follow: bool,
    stderr: bool,
    attempt: int | None,
    tail: int | None,
    label: bool,
    as_json: bool,
) -> int:
    """Print a job's output, byte for byte.

    Of an array, or of several jobs, it prints one's after another.

    \b
      actorsched logs 12 -f
      actorsched logs 12.7 --stderr --tail 20
      actorsched logs 12 --tail 1 --label
      actorsched logs --state failed --stderr --label
    """
    remote, stream = connect(patience=math.inf if follow else 30.0), STDERR if stderr else STDOUT
    named = one_submission(selection)
    intervals = [named] if named else [(info.first, info.last) for info in remote.jobs(selection)]
    if not intervals:
        raise BadInput("no job matches; `actorsched jobs` lists them")
    detail = remote.show(intervals[0])
    request = ReadOutput(Cursor(detail.info.first), detail.info.first, (stream,), follow, attempt or 0)
    gaps: list[int] = []
    pieces = (piece for interval in intervals for piece in output.read_all(remote, interval, request, tail))
    chunks = output.noting_gaps(pieces, tail is None, gaps, complain)
    try:
        with lending_to(remote.locator, intervals if follow else ()):
            if as_json:
                display.as_json_list(_as_text(chunks))
            else:
                job_output.write(
                    output.labelled(remote, chunks) if label else chunks, {stream: sys.stdout.buffer}
                )
    except KeyboardInterrupt:
        complain(f"stopped reading; {f'job {ids.show_interval(named)} goes' if named else 'the jobs go'} on")
        raise
    if named and not describing.is_array(named, detail):
        _explain_silence(remote.show(named) if follow else detail, request)
    return 1 if gaps else 0


def _as_text(chunks: Iterable[Output]) -> Iterator[dict[str, object]]:
    for (job, attempt), pieces in groupby(chunks, lambda chunk: (chunk.job, chunk.attempt)):
        for text in codecs.iterdecode((piece.data for piece in pieces), "utf-8", "replace"):
            yield {"id": ids.show(job), "attempt": attempt, "text": text}


def _explain_silence(detail: JobDetail, request: ReadOutput) -> None:
    job = ids.show(detail.info.first)
    read = [attempt for attempt in detail.attempts if request.attempt in (0, attempt.attempt)]
    output.check_attempt(detail, request.attempt)
    if not sys.stdout.isatty():
        return
    if not read:
        complain(f"job {job} has not started; it is {detail.info.state}")
    elif request.streams == (STDOUT,) and read[-1].stderr_size:
        complain(f"it also wrote to stderr, which `actorsched logs {job} --stderr` prints")
