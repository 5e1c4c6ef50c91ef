"""What a pickled call refers to: the names by which it finds its inputs in the process that runs it.

Stored jobs name these functions in their pickles, so they cannot be moved or renamed.
"""

import io
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from actorsched.nodes.protocol.pickles.scope import loading, pickled_earlier

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
LARGEST_VALUE = 512 << 20  # Of a call, and of its result.

Content = bytes | str  # The bytes themselves, or the name of a file of inputs.
Link = tuple[int, int]  # An object in an earlier part of the call: that part, and its place in the memo.
FUNCTION = 0  # That part. The arguments follow it.
LINKED = b"\x80\x05N0"  # The start of arguments that have links. It pushes None and pops it.
Member = tuple[str, list[Content]]  # A job's id, and the streams that were asked for.


class Failure(NamedTuple):
    """The result of a call that raised. The text is there for when the exception cannot be rebuilt."""

    kind: str
    message: str
    traceback: str
    pickled: bytes | None


class Here:
    """Set in a process that runs calls."""

    inputs = ""  # A folder.
    dependencies: Sequence[list[Member]] = ()  # One for each Job among the arguments.
    locator: tuple[str | None, str | None] | None = None  # The worker's way to the distributor.
    after_call: list[Callable[[], None]] = []  # noqa: RUF012


def read(content: Content) -> bytes:
    if isinstance(content, bytes):
        return content
    with _open(content) as file:
        return file.read()


def load(
    content: Content, buffers: Sequence[str] = (), part: int | None = None, links: Sequence[Link] = ()
) -> Any:
    """A persistent id in the pickle is a position in `links`."""
    # A file is not read first, so that its content is in memory only once.
    with io.BytesIO(content) if isinstance(content, bytes) else _open(content) as file:
        memos = loading.scope.memos if loading.scope else None
        if part is None or memos is None:
            return pickle.load(file, buffers=map(_map, buffers))
        unpickler = _Unpickler(file, buffers=map(_map, buffers))
        unpickler.shared = [memos[earlier][place] for earlier, place in links]
        value = unpickler.load()
        # The bytes from which a tensor was built would otherwise stay in memory beside it.
        memo = unpickler.memo.copy().items()
        memos[part] = {place: made for place, made in memo if not isinstance(made, bytes | str | tuple)}
        return value


class _Unpickler(pickle.Unpickler):
    shared: list[object]

    def persistent_load(self, position: int) -> object:
        return self.shared[position]


def load_result(position: int, is_array: bool) -> Any:
    values = [load_stored(streams[0]) for _, streams in Here.dependencies[position]]
    return values if is_array else values[0]


def load_stored(content: Content, buffers: Sequence[str] = ()) -> Any:
    """For a value that was pickled before the call was."""
    with pickled_earlier():
        return load(content, buffers)


def with_setup(data: bytes, setup: bytes) -> bytes:
    """Appends a pickle that prepares the call's process. An unpickler stops before it."""
    return data + setup + len(setup).to_bytes(4) + b"+" if setup else data


def split_setup(data: bytes) -> tuple[bytes, bytes]:
    if not data.endswith(b"+"):  # A pickle ends with a full stop.
        return data, b""
    start = -5 - int.from_bytes(data[-5:-1])
    return data[:start], data[start:-5]


def _map(name: str) -> mmap.mmap:
    """Copy on write: calls share the pages of an array until one of them changes it."""
    with _open(name) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _open(name: str) -> io.BufferedReader:
    return open(os.path.join(Here.inputs, name), "rb")
