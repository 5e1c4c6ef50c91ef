"""Sends a writable `numpy.memmap`, and any view of one, as a map of the same file.

A read-only one is copied like any array, so that it needs no shared filesystem, unless it is too large.
"""

import mmap
import os
import pickle
import sys
import weakref
from typing import Any

from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.pickles.scope import loading

_READ_ONLY = "read-only"  # In what NumPy raises for a write.
_files: weakref.WeakKeyDictionary[mmap.mmap, tuple[str, int]] = weakref.WeakKeyDictionary()


def reduce(array: Any) -> tuple[Any, ...] | None:
    """None for an array that is to be copied."""
    numpy, root = sys.modules["numpy"], array
    while (base := getattr(root, "base", None)) is not None and not isinstance(base, mmap.mmap):
        root = base
    if base is None or not isinstance(root, numpy.memmap) or root.mode == "c" or not array.size:
        return None
    if type(array) not in (numpy.ndarray, numpy.memmap, numpy.recarray, numpy.matrix):
        return _of_subclass(array, numpy) if array.flags.writeable else None
    if not array.flags.writeable and array.nbytes <= calls.LARGEST_VALUE:
        return None
    if (file := _file_of(root)) is None:
        why = "it maps a file that has been deleted, so the call got a copy"
        return read_only_copy, (numpy.array(array), why)
    if array is not root:
        start = array.ctypes.data - root.ctypes.data
        return view, (
            root,
            type(array),
            array.shape,
            array.dtype,
            start,
            array.strides,
            array.flags.writeable,
        )
    path, inode = file
    if root.flags.writeable and os.major(os.stat(path).st_dev) == 0:  # It may be a network filesystem.
        root.flush()
    layout = root.dtype, root.offset, root.shape, "C" if root.flags.c_contiguous else "F"
    return reopen, (path, inode, os.uname().nodename, root.mode != "r", *layout)


def reduce_result(array: Any) -> tuple[Any, ...] | None:
    """A whole writable memmap comes with its values too, since a result must outlast the file."""
    if not (isinstance(array.base, mmap.mmap) and array.flags.writeable and (reduced := reduce(array))):
        return None
    return (reopen_or, (reduced[1], sys.modules["numpy"].asarray(array))) if reduced[0] is reopen else None


def reopen_or(file: tuple[Any, ...], values: Any) -> Any:
    path, inode, host = file[:3]
    return reopen(*file) if host == os.uname().nodename and _inode(path) == inode else values


def _of_subclass(array: Any, numpy: Any) -> tuple[Any, ...]:
    if type(array) is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None):
        return masked, (array.data, array.mask, array.fill_value)
    raise pickle.PicklingError(
        f"a {type(array).__name__} over a writable memmap would lose its writes; pass the memmap, or a copy"
    )


def _file_of(root: Any) -> tuple[str, int] | None:
    """Its `filename` may be missing, or name another file by now. The kernel knows which one is mapped."""
    if (known := _files.get(root.base)) is not None and _inode(known[0]) == known[1]:
        return known
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            fields = line.rstrip(b"\n").split(None, 5)
            start, end = (int(number, 16) for number in fields[0].split(b"-"))
            if start <= root.ctypes.data < end and (inode := _inode(path := os.fsdecode(fields[-1]))):
                _files[root.base] = path, inode
                return path, inode
    return None


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def reopen(
    path: str, inode: int, host: str, is_writable: bool, dtype: Any, offset: int, shape: Any, order: str
) -> Any:
    if _inode(path) != inode:
        raise FileNotFoundError(
            f"the memmap's file {path} is gone, was replaced, or is not shared with this machine; "
            "to send its values, pass numpy.array(memmap)"
        )
    if is_writable and host != os.uname().nodename:
        # Each machine writes back whole pages, and would undo what the others wrote to the same page.
        is_writable = False
        _explain(f"{path} is mapped on {host}, and writes from two machines would overwrite each other")
    return __import__("numpy").memmap(path, dtype, "r+" if is_writable else "r", offset, shape, order)


def view(root: Any, kind: Any, shape: Any, dtype: Any, start: int, strides: Any, is_writable: bool) -> Any:
    array = sys.modules["numpy"].ndarray.__new__(kind, shape, dtype, root, start, strides)
    array.flags.writeable = is_writable and root.flags.writeable
    if kind is type(root):
        array.__array_finalize__(root)  # It takes over the file's name, and can then be flushed.
    return array


def masked(data: Any, mask: Any, fill_value: Any) -> Any:
    return __import__("numpy.ma").ma.MaskedArray(data, mask, fill_value=fill_value)


def read_only_copy(array: Any, why: str) -> Any:
    array.flags.writeable = False
    _explain(why)
    return array


def _explain(why: str) -> None:
    if loading.scope is not None:
        loading.scope.notes[_READ_ONLY] = f"A memmap is read-only in this call: {why}."
