"""Several items that run in one call, each with a checkpoint of its own.

An item's path is the job's with the item's number after it. The job's one stored checkpoint is the file of
the latest item that has saved, after a header with that number. The pickles of stored jobs name this module.
"""

import contextlib
import ctypes
import os
import posix
import time
from collections.abc import Callable, Iterable, Iterator
from types import CoroutineType
from typing import Any

VARIABLE = b"ACTORSCHED_CHECKPOINT"
ITEM = b"-item-"
# glibc keeps every value that `setenv` was ever given, so this one is rewritten in place.
_setting, _putenv = ctypes.create_string_buffer(4300), ctypes.CDLL(None).putenv


def header(item: int) -> bytes:
    return b"item %d\n" % item


def header_for(path: bytes) -> bytes:
    """It is empty for the checkpoint of a whole job."""
    _, joint, item = os.path.basename(path).rpartition(ITEM)
    return header(int(item)) if joint and item.isdigit() else b""


def each(items: Iterable[Any]) -> Iterator[Any]:
    """Points $ACTORSCHED_CHECKPOINT at each item's own file before it yields the item."""
    stored = posix.environ[VARIABLE]
    prefix, owner = stored + ITEM, b""
    with contextlib.suppress(FileNotFoundError), open(stored, "rb") as file:
        owner = file.readline(64)
    for number, item in enumerate(items):
        posix.environ[VARIABLE] = path = b"%b%d" % (prefix, number)
        _setting.value = VARIABLE + b"=" + path
        _putenv(_setting)
        if owner and owner == header(number):
            _restore(stored, path)
        yield item


def awaited(value: object) -> Any:
    """An `async def` function runs on a loop of its own, as it would at the top of a program."""
    if type(value) is not CoroutineType:
        return value
    import asyncio

    return asyncio.run(value)


def run_chunk(function: Callable[..., Any], items: Iterable[tuple[Any, ...]]) -> list[Any]:
    return [awaited(function(*args)) for args in each(items)]


def run_joblib(batch: Any) -> Any:
    batch.items = each(batch.items)
    return batch()


def _restore(stored: bytes, path: bytes) -> None:
    """It is backdated, or a write in the same tick of the clock would not show."""
    with open(stored, "rb") as source, open(draft := path + b".restored", "wb") as target:
        source.readline()
        target.write(source.read())
    os.utime(draft, (earlier := time.time() - 2, earlier))
    os.rename(draft, path)
