"""Where the output of earlier attempts stays, when all of a job's attempts write to one file.

Each attempt after the first leaves a record in a hidden folder beside the file. If it replaces the file, the
record is what the file held. If it adds to the file, the record is the offset at which it began.
"""

import contextlib
import os
import re
from typing import NamedTuple

from actorsched.nodes.protocol import ids

FOLDER = b".actorsched-attempts"
CONTENT, OFFSET = b"before", b"offset"


class Part(NamedTuple):
    """Of a file."""

    path: bytes
    start: int = 0
    end: int | None = None


def folder_of(real_path: bytes) -> bytes:
    parent, name = os.path.split(real_path)
    return os.path.join(parent, FOLDER, name)


def record_name(job: int, kind: bytes, attempt: int) -> bytes:
    return b"%b.%b-%d" % (ids.show(job).encode(), kind, attempt)


def records(folder: bytes, job: int) -> list[tuple[int, bytes, bytes]]:
    """The attempt, kind and name of each."""
    pattern = re.compile(rb"%b\.(%b|%b)-([0-9]+)" % (re.escape(ids.show(job).encode()), CONTENT, OFFSET))
    with contextlib.suppress(OSError):
        return [
            (int(match[2]), match[1], match[0])
            for match in map(pattern.fullmatch, os.listdir(folder))
            if match
        ]
    return []


def parts(path: bytes, job: int) -> dict[int, Part]:
    """By attempt, for the first and for each that has left a record."""
    folder = folder_of(os.path.realpath(path))
    found, latest = {}, Part(path)
    for attempt, kind, name in sorted(records(folder, job), reverse=True):
        if kind == CONTENT:
            found[attempt], latest = latest, Part(os.path.join(folder, name))
            continue
        with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, name), "rb") as file:
            offset = int(file.read())
            found[attempt], latest = latest._replace(start=offset), Part(latest.path, 0, offset)
    return found | {1: latest}
