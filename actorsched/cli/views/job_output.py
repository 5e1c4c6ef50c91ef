"""Copies a job's output to ours."""

from collections.abc import Iterable, Mapping
from typing import BinaryIO

from actorsched.cli.common import complain
from actorsched.cli.terminal.last_line import last_line
from actorsched.client import output
from actorsched.client.remote import Remote
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Cursor, JobDetail, ReadOutput
from actorsched.nodes.protocol.messages.work import STDERR, Output

LAST_LINES, LONGEST_LINE = 10, 500


def copy(chunks: Iterable[Output], targets: Mapping[int, BinaryIO]) -> bool:
    """It returns whether it was all there."""
    gaps: list[int] = []
    write(output.noting_gaps(chunks, True, gaps, complain), targets)
    return not gaps


def last_words(remote: Remote, detail: JobDetail, stream: int = STDERR) -> list[str]:
    """It gives the last lines of one job's stream, as far as they can be read here."""
    job = detail.info.first
    try:
        chunks = output.read(remote, detail, ReadOutput(Cursor(job), job, (stream,)), LAST_LINES)
        text = b"".join(chunk.data for chunk in chunks).decode(errors="replace")
    except BadInput:
        return []
    # A progress bar rewrites its line, and only the last version counts.
    return [
        line.rstrip("\r").rpartition("\r")[2][:LONGEST_LINE] for line in text.rstrip().split("\n") if text
    ]


def write(chunks: Iterable[Output], targets: Mapping[int, BinaryIO]) -> None:
    on_terminal = {stream for stream, target in targets.items() if target.isatty()}
    for chunk in chunks:
        if chunk.stream in on_terminal:
            last_line.give_way_to(chunk.data)
        targets[chunk.stream].write(chunk.data)
        targets[chunk.stream].flush()
