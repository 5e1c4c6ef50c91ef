"""Finds the objects that several parts of a call share, such as the weights of a model and of its optimizer.

The function and each argument are pickled apart, so that each is stored once however many calls use it. A
part that holds an object of an earlier one is pickled again, with a link in the object's place.
"""

import datetime
import enum
import logging
import pathlib
import pickle
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

from actorsched.nodes.protocol.calls import Link

Memo = dict[int, tuple[int, object]]  # Each object that a pickler has met, by its id, with its place.

# A copy of one of these does as well, or it is found by its name. What a tuple holds is looked at by itself.
_COPIED = (
    str, bytes, tuple, frozenset, range, slice, complex, type, enum.Enum, pathlib.PurePath, datetime.date,
    FunctionType, BuiltinFunctionType, CodeType, ModuleType, logging.Logger, pickle.PickleBuffer,
)  # fmt: skip


class PickledParts:
    """Those of one call that have been pickled so far. With only one, no memo is ever read."""

    __slots__ = ("_memos", "_picklers")

    def __init__(self, earlier: "PickledParts | None" = None) -> None:
        self._picklers: dict[int, pickle.Pickler] = dict(earlier._picklers) if earlier else {}
        self._memos: dict[pickle.Pickler, Memo] = {}
        if earlier is not None:  # The function's is read once for all the items of a map.
            self._memos = {writer: earlier._memo(writer) for writer in self._picklers.values()}

    def add(self, part: int, writer: pickle.Pickler) -> None:
        self._picklers[part] = writer

    def links_for(self, writer: pickle.Pickler) -> dict[int, Link]:
        """By the id of each object that this pickler has copied from an earlier part, in the order met."""
        found = []
        for part, earlier in self._picklers.items():
            theirs, ours = self._memo(earlier), self._memo(writer)
            for key in theirs.keys() & ours.keys():
                place, value = theirs[key]
                if _can_change(value) and not _is_pandas_own(value):
                    found.append((ours[key][0], key, (part, place)))
        return {key: link for _, key, link in sorted(found)}

    def _memo(self, writer: pickle.Pickler) -> Memo:
        if writer not in self._memos:
            self._memos[writer] = writer.memo.copy()
        return self._memos[writer]


def _can_change(value: object) -> bool:
    if issubclass(kind := type(value), _COPIED):
        return False
    numpy = sys.modules.get("numpy")
    return numpy is None or not issubclass(kind, (numpy.dtype, numpy.generic, numpy.ufunc))


def _is_pandas_own(value: object) -> bool:
    """Every table pickles this list of its class. A link to it would have each table hashed twice."""
    pandas = sys.modules.get("pandas")
    return type(value) is list and any(
        value is getattr(getattr(pandas, name, None), "_metadata", None) for name in ("DataFrame", "Series")
    )
