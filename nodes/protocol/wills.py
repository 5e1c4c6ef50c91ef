"""A will: a file with what a worker had yet to report when it ended and no distributor answered.

Whoever finds one sends its messages to the distributor, and then deletes it. That may happen twice.
"""

import contextlib
import logging
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from actorsched.actors import codec
from actorsched.nodes.protocol import will_formats
from actorsched.nodes.protocol.will_formats import Message

log = logging.getLogger("actorsched")

VERSION = 2
# Every version keeps this framing, and from version 2 on its first record is a title.
_HEAD = struct.Struct(">II")  # It holds a record's length, and the checksum of all records up to its end.
_TITLE = re.compile(rb"actorsched will, version (\d{1,9})")
# The pattern is strict, since the folder may hold a user's files too.
_NAME = re.compile(r"will\.(?P<worker>[0-9a-f]{16})(?P<draft>(?:\.\d+)?\.draft)?")


class Unreadable(Exception):
    """It may yet be read at another time, or by another release, so it is to be left alone."""


class Draft:
    """Each method raises OSError. A draft that is never finished counts as far as it is whole."""

    def __init__(self, folder: str, worker: str) -> None:
        """It fails here if the folder takes nothing, when no message has been used up yet."""
        self._will = os.path.join(folder, f"will.{worker}")
        self._path, self._checksum = f"{self._will}.{os.getpid()}.draft", 0
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as file:
                self._append(file, [b"actorsched will, version %d" % VERSION])
        except OSError:
            delete(self._path)
            raise

    def finish(self, messages: Iterable[Message]) -> None:
        with open(self._path, "ab") as file:
            self._append(file, map(will_formats.encode, messages))
        os.rename(self._path, self._will)
        folder = os.open(os.path.dirname(self._will), os.O_RDONLY)
        with contextlib.suppress(OSError):  # Not every filesystem can sync a folder.
            os.fsync(folder)
        os.close(folder)

    def _append(self, file: BinaryIO, records: Iterable[bytes]) -> None:
        for data in records:
            self._checksum = zlib.crc32(data, self._checksum)
            file.write(_HEAD.pack(len(data), self._checksum) + data)
        file.flush()
        os.fsync(file.fileno())


def find(folder: str, with_drafts: bool, worker: str | None = None) -> set[str]:
    try:
        found = filter(None, map(_NAME.fullmatch, os.listdir(folder)))
    except OSError:
        return set()
    wanted = (name for name in found if worker in (None, name["worker"]))
    return {os.path.join(folder, name[0]) for name in wanted if with_drafts or not name["draft"]}


def is_draft(path: str) -> bool:
    return path.endswith(".draft")


def read(path: str, oldest: int = 1) -> Iterator[Message]:
    """Reads it as far as it is whole. Raises Unreadable, also for a version before `oldest`."""
    try:
        with open(path, "rb") as file:
            records = _records(file)
            first = next(records, b"")
            version = int(title[1]) if (title := _TITLE.fullmatch(first)) else 1
            if not first:
                raise codec.Malformed("it is empty")
            if version > VERSION:
                raise Unreadable(
                    f"{path} is left alone: a newer release of actorsched wrote it, in format {version}, "
                    f"and this one reads up to format {VERSION}; run the newer one to take it in"
                )
            if version < oldest:
                raise Unreadable(f"{path} is left for the distributor, as an older release wrote it")
            if version == 1:
                yield from will_formats.read_version_1(chain([first], records))
            else:
                yield from will_formats.read_version_2(records)
    except FileNotFoundError:  # Somebody else has handed it in.
        pass
    except OSError as error:
        raise Unreadable(f"cannot read {path}: {error.strerror}") from None
    except codec.Malformed as error:
        log.warning("cannot read all of %s, so some of its jobs may run again: %s", path, error)


def delete(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _records(file: BinaryIO) -> Iterator[bytes]:
    size, checksum = os.fstat(file.fileno()).st_size, 0
    while head := file.read(_HEAD.size):
        length, expected = _HEAD.unpack(head.ljust(_HEAD.size))
        data = file.read(min(length, size))
        if len(data) != length or (checksum := zlib.crc32(data, checksum)) != expected:
            raise codec.Malformed("it is damaged or cut short")
        yield data
