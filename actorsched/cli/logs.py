"""`logs`, and the copying of kept output that `run` shares."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import BinaryIO

import click
from msgspec.structs import replace

from actorsched.cli.common import complain, connect, folder_option
from actorsched.cli.inspecting import one_submission
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.protocol.requests import Cursor, JobDetail, ReadOutput, Selection
from actorsched.nodes.protocol.work import STDERR, STDOUT, Output

LONGEST_TAIL = 1 << 20


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has finished.")
@click.option("--stderr", is_flag=True, help="Print its stderr instead.")
@click.option("--attempt", type=click.IntRange(1, 1 << 31), metavar="N", help="Not the latest, but this one.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines, of the last MiB.")
@folder_option
def logs(job: str, follow: bool, stderr: bool, attempt: int | None, tail: int | None) -> int:
    """Print a job's output, byte for byte.

    For an array, it prints one member's after another.

    \b
      actorsched logs 12 -f
      actorsched logs 12.7 --stderr --tail 20
    """
    remote, interval = connect(patience=math.inf if follow else 30.0), one_submission(job)
    detail, stream = remote.show(interval), STDERR if stderr else STDOUT
    is_one = interval[0] == interval[1] or not ids.is_member(detail.info.first)
    path = detail.spec.error if stderr else detail.spec.output
    if not is_one and (tail is not None or path):
        why = f"the output of job {job} goes to {path}" if path else f"job {job} is an array"
        raise BadInput(f"{why}; name one member, such as {ids.show(detail.info.first)}")
    if is_one and attempt and not follow and attempt not in (it.attempt for it in detail.attempts):
        raise BadInput(f"job {job} has had no attempt {attempt}; `actorsched show {job}` lists them")
    first = detail.info.first
    request = ReadOutput(Cursor(first), first if is_one else interval[1], (stream,), follow, attempt or 0)
    try:
        if path:
            _copy_file(remote, detail, request, tail)
            return 0
        chunks = remote.output(request) if tail is None else _tail(remote, request, tail)
        return 0 if copy(chunks, {stream: sys.stdout.buffer}, from_start=tail is None) else 1
    except KeyboardInterrupt:
        complain(f"stopped reading; job {job} goes on")
        raise


def copy(chunks: Iterable[Output], targets: Mapping[int, BinaryIO], from_start: bool = True) -> bool:
    """Returns whether it was all there."""
    whole, job, attempt = True, -1, 0
    offsets: dict[int, int] = {}
    for chunk in chunks:
        if (chunk.job, chunk.attempt) != (job, attempt):
            if chunk.job == job:
                complain(f"job {ids.show(job)} started again; the output of attempt {chunk.attempt} follows")
            job, attempt, offsets = chunk.job, chunk.attempt, {}
        if missing := chunk.offset - offsets.get(chunk.stream, 0 if from_start else chunk.offset):
            whole = False
            complain(
                f"{missing:,} bytes of job {ids.show(job)} are left out here, as only 1 GiB and the tail are "
                "kept; --output FILE has no limit"
            )
        offsets[chunk.stream] = chunk.offset + len(chunk.data)
        targets[chunk.stream].write(chunk.data)
        targets[chunk.stream].flush()
    return whole


def _tail(remote: Remote, request: ReadOutput, lines: int) -> Iterator[Output]:
    if chunks := list(remote.output(replace(request, follow=False, tail=LONGEST_TAIL))):
        last, data = chunks[-1], _last_lines(b"".join(chunk.data for chunk in chunks), lines)
        end = last.offset + len(last.data)
        yield replace(last, offset=end - len(data), data=data)
        request = replace(request, cursor=Cursor(last.job, last.attempt, (end, end)))
    if request.follow:
        yield from remote.output(request)


def _last_lines(data: bytes, count: int) -> bytes:
    start = len(data) - data.endswith(b"\n")
    for _ in range(count):
        if (start := data.rfind(b"\n", 0, start)) < 0:
            return data
    return data[start + 1 :]


def _copy_file(remote: Remote, detail: JobDetail, request: ReadOutput, tail: int | None) -> None:
    """The job writes to a file of the user's, which can be read here if the filesystem is shared."""
    job, out = detail.info.first, sys.stdout.buffer
    selection, finished = Selection(((job, job),)), not request.follow
    while not detail.attempts:
        if finished:
            return
        finished, detail = remote.wait(selection, 0.2), remote.show((job, job))
    template = placeholders.template(detail.spec, ids.is_member(job))
    fields = template.fields(job, request.attempt or detail.attempts[-1].attempt, detail.values)
    path = os.path.join(
        detail.spec.cwd, placeholders.fill(template.paths[request.streams[0] - 1] or [], fields)
    )
    try:
        file = open(to_os(path), "rb")  # noqa: SIM115
    except OSError as error:
        raise BadInput(f"the output goes to {path}, which cannot be read here: {error.strerror}") from None
    with file:
        if tail is not None:
            file.seek(max(0, os.fstat(file.fileno()).st_size - LONGEST_TAIL))
            out.write(_last_lines(file.read(), tail))
        while True:
            out.writelines(iter(partial(file.read, 1 << 20), b""))
            out.flush()
            if finished:
                return
            finished = remote.wait(selection, 0.2)
