"""Reads a job's output, from the distributor or from the user's own files."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from actorsched.client.explaining import describing
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import earlier_output, ids, placeholders
from actorsched.nodes.protocol.earlier_output import Part
from actorsched.nodes.protocol.errors import BadInput, lost_parameters
from actorsched.nodes.protocol.messages.requests import AttemptInfo, Cursor, JobDetail, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import STDOUT, Output
from actorsched.nodes.protocol.os_text import from_os, printable, to_os
from actorsched.nodes.protocol.specs import Outcome

LONGEST_TAIL = PIECE = 1 << 20
FILE_POLL = 0.2  # No change notice works on every shared filesystem.


def read(remote: Remote, detail: JobDetail, request: ReadOutput, tail: int | None) -> Iterator[Output]:
    in_files = (detail.spec.output, detail.spec.error)[request.streams[0] - STDOUT] is not None
    if not in_files and tail is None:
        yield from remote.output(request)
        return
    for info in remote.jobs(Selection(((request.cursor.job, request.last),))):
        # A stretch of members has never started.
        for job in info.jobs if request.follow or info.first == info.last else ():
            of_one = replace(request, cursor=Cursor(job), last=job)
            yield from _from_files(remote, of_one, tail) if in_files else _tail(remote, of_one, tail or 0)


def read_all(remote: Remote, interval: ids.Interval, how: ReadOutput, tail: int | None) -> Iterator[Output]:
    """It reads a job's output, or that of each member of an array in turn."""
    detail = remote.show(interval)
    last = interval[1] if describing.is_array(interval, detail) else detail.info.first
    return read(remote, detail, replace(how, cursor=Cursor(detail.info.first), last=last), tail)


def check_attempt(detail: JobDetail, attempt: int) -> None:
    if attempt and all(known.attempt != attempt for known in detail.attempts):
        job = ids.show(detail.info.first)
        raise BadInput(f"job {job} has had no attempt {attempt}; `actorsched show {job}` lists them")


def labelled(remote: Remote, chunks: Iterable[Output]) -> Iterator[Output]:
    for (job, _), pieces in groupby(chunks, lambda chunk: (chunk.job, chunk.attempt)):
        [info] = remote.jobs(Selection(((job, job),)), with_parameters=True)
        values = zip(info.parameters, info.values[0] if info.values else (), strict=False)
        words = f"{ids.show(job)} {describing.parameters(values)}".rstrip()
        label, is_mid_line = f"{printable(words)}: ".encode(), False
        for piece in pieces:
            for line in io.BytesIO(piece.data):  # Unlike `splitlines`, it leaves a carriage return alone.
                yield replace(piece, data=line if is_mid_line else label + line)
                is_mid_line = not line.endswith(b"\n")
        if is_mid_line:
            yield replace(piece, data=b"\n")


def noting_gaps(
    chunks: Iterable[Output], from_start: bool, gaps: list[int], complain: Callable[[str], None]
) -> Iterator[Output]:
    job, attempt = -1, 0
    offsets: dict[int, int] = {}
    for chunk in chunks:
        if (chunk.job, chunk.attempt) != (job, attempt):
            if chunk.job == job:
                complain(f"job {ids.show(job)} started again; the output of attempt {chunk.attempt} follows")
            job, attempt, offsets = chunk.job, chunk.attempt, {}
        if missing := chunk.offset - offsets.get(chunk.stream, 0 if from_start else chunk.offset):
            gaps.append(missing)
            complain(
                f"{missing:,} bytes of job {ids.show(job)} are left out here, as they were past what the "
                "distributor's disk had room for, or past 1 GiB; --output FILE has no limit"
            )
        offsets[chunk.stream] = chunk.offset + len(chunk.data)
        yield chunk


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


def _from_files(remote: Remote, request: ReadOutput, tail: int | None) -> Iterator[Output]:
    """The job writes to a file of the user's, which can be read here if the filesystem is shared."""
    job, stream, finished = request.last, request.streams[0], not request.follow
    first = attempt = offset = 0
    while True:
        detail = remote.show((job, job))
        known = [info.attempt for info in detail.attempts]
        latest = max(known, default=0)
        if request.attempt:
            numbers = [request.attempt] if request.attempt in known else []
        else:
            numbers = [number for number in known if number >= (attempt or latest)]
        for number in numbers:
            is_first, first = not attempt, first or number
            if number != attempt:
                attempt, offset = number, 0
            try:
                part = _part(detail, stream, number)
            except BadInput:
                if is_first:
                    raise
                continue
            if part and number == first and not request.attempt:
                part = part._replace(start=0)  # This takes in what came before a checkpoint.
            # While it runs, a network filesystem may not show the file yet.
            for at, data in _read_file(part, offset, tail if is_first else None, finished) if part else ():
                offset = at + len(data)
                yield Output(job, number, stream, at, data)
        if finished or 0 < request.attempt < latest:
            return
        finished = remote.wait(Selection(((job, job),)), FILE_POLL)


def _part(detail: JobDetail, stream: int, attempt: int) -> Part | None:
    """It gives none if the attempt never opened its file. It raises BadInput if what it wrote is gone."""
    job = detail.info.first
    template = placeholders.template(detail.spec, ids.is_member(job))
    if detail.spec.columns and not detail.values:
        raise lost_parameters(ids.show(job))
    fields = template.fields(job, attempt, detail.values)
    path = os.path.join(template.folder(fields), template.fill_paths(fields)[stream])
    if "\0" in path or (os.path.exists(to_os(path)) and not os.path.isfile(to_os(path))):
        raise BadInput(f"the output goes to {path}, which is no file that keeps it")
    if not template.is_reused(stream):
        return Part(to_os(path))
    parts = earlier_output.parts(to_os(path), job)
    # These have written to the file, but could leave no record.
    unrecorded = [info.attempt for info in detail.attempts if _has_run(info) and info.attempt not in parts]
    if attempt not in parts and attempt not in unrecorded:
        return None
    following = min((number for number in (*parts, *unrecorded) if number > attempt), default=None)
    if following in unrecorded or (following and attempt in unrecorded):
        raise BadInput(f"attempt {following} has written over {path}, and this one's output was not kept")
    return parts.get(attempt, Part(to_os(path)))


def _has_run(attempt: AttemptInfo) -> bool:
    return attempt.started is not None and (
        attempt.outcome is not Outcome.FAILED or attempt.run_time is not None
    )


def _read_file(part: Part, offset: int, tail: int | None, must_exist: bool) -> Iterator[tuple[int, bytes]]:
    """It gives each piece with its offset in the part."""
    try:
        with open(part.path, "rb") as file:
            end = os.fstat(file.fileno()).st_size if part.end is None else part.end
            file.seek(part.start + offset if tail is None else max(part.start, end - LONGEST_TAIL))
            if tail is not None:
                data = _last_lines(file.read(max(0, end - file.tell())), tail)
                yield file.tell() - len(data) - part.start, data
            while file.tell() < end and (data := file.read(min(PIECE, end - file.tell()))):
                yield file.tell() - len(data) - part.start, data
    except OSError as error:
        if must_exist or not isinstance(error, FileNotFoundError):
            problem = f"the output goes to {from_os(part.path)}, which cannot be read here: {error.strerror}"
            raise BadInput(problem) from None
