"""`logs`."""

import codecs
import io
import math
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby

import click
from msgspec.structs import replace

from actorsched.cli.common import complain, connect, folder_option, json_option, one_submission, selects_jobs
from actorsched.cli.terminal import display
from actorsched.cli.views import job_output
from actorsched.client.background.lender import lending_to
from actorsched.client.explaining import describing
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Cursor, JobDetail, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT, Output
from actorsched.nodes.protocol.os_text import printable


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
    intervals = [named] if named else [(it.first, it.last) for it in remote.jobs(selection)]
    if not intervals:
        raise BadInput("no job matches; `actorsched jobs` lists them")
    detail = remote.show(intervals[0])
    request = ReadOutput(Cursor(detail.info.first), detail.info.first, (stream,), follow, attempt or 0)
    gaps: list[int] = []
    pieces = (piece for interval in intervals for piece in _read(remote, interval, request, tail))
    chunks = job_output.noting_gaps(pieces, tail is None, gaps)
    try:
        with lending_to(remote.locator, intervals if follow else ()):
            if as_json:
                display.as_json_list(_as_text(chunks))
            else:
                job_output.write(_labelled(remote, chunks) if label else chunks, {stream: sys.stdout.buffer})
    except KeyboardInterrupt:
        complain(f"stopped reading; {f'job {ids.show_interval(named)} goes' if named else 'the jobs go'} on")
        raise
    if named and not describing.is_array(named, detail):
        _explain_silence(remote.show(named) if follow else detail, request)
    return 1 if gaps else 0


def _read(remote: Remote, interval: ids.Interval, how: ReadOutput, tail: int | None) -> Iterator[Output]:
    detail = remote.show(interval)
    last = interval[1] if describing.is_array(interval, detail) else detail.info.first
    return job_output.read(remote, detail, replace(how, cursor=Cursor(detail.info.first), last=last), tail)


def _labelled(remote: Remote, chunks: Iterable[Output]) -> Iterator[Output]:
    for (job, _), pieces in groupby(chunks, lambda chunk: (chunk.job, chunk.attempt)):
        [info] = remote.jobs(Selection(((job, job),)), with_parameters=True)
        [(_, values)] = display.members(info)
        words = f"{ids.show(job)} {describing.parameters(values.items())}".rstrip()
        label, is_mid_line = f"{printable(words)}: ".encode(), False
        for piece in pieces:
            for line in io.BytesIO(piece.data):  # Unlike `splitlines`, it leaves a carriage return alone.
                yield replace(piece, data=line if is_mid_line else label + line)
                is_mid_line = not line.endswith(b"\n")
        if is_mid_line:
            yield replace(piece, data=b"\n")


def _as_text(chunks: Iterable[Output]) -> Iterator[dict[str, object]]:
    for (job, attempt), pieces in groupby(chunks, lambda chunk: (chunk.job, chunk.attempt)):
        for text in codecs.iterdecode((piece.data for piece in pieces), "utf-8", "replace"):
            yield {"id": ids.show(job), "attempt": attempt, "text": text}


def _explain_silence(detail: JobDetail, request: ReadOutput) -> None:
    job = ids.show(detail.info.first)
    read = [it for it in detail.attempts if request.attempt in (0, it.attempt)]
    if not read and request.attempt:
        raise BadInput(f"job {job} has had no attempt {request.attempt}; `actorsched show {job}` lists them")
    if not sys.stdout.isatty():
        return
    if not read:
        complain(f"job {job} has not started; it is {detail.info.state}")
    elif request.streams == (STDOUT,) and read[-1].stderr_size:
        complain(f"it also wrote to stderr, which `actorsched logs {job} --stderr` prints")
