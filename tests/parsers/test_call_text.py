"""The text of a stored call comes from its pickles, which are never loaded."""

import argparse
import collections
import dataclasses
import datetime
import enum
import functools
import os
import pathlib
import pickle
import sys

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.client.explaining import call_text
from actorsched.client.functions.pickling import Parcel
from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.specs import Function, Spec

LONGEST = call_text.LONGEST_CALL + call_text.LONGEST_NAME + 20


def of_pickles(code, arguments, blobs=()):
    def ends(name):
        data = blobs[name].data if name in blobs else b""
        return data[: call_text.HEAD], data[-16:]

    function = Function(calls.PYTHON, 1, code, values=(arguments.decode("latin-1"),))
    return call_text.text_of(Spec("job", (), "/", function=function), ends)


def text(function, /, *args, **kwargs):
    parcel = Parcel()
    return of_pickles(parcel.function(function), parcel.arguments(args, kwargs), parcel.blobs)


def is_fit_to_show(found):
    return found is None or (found.isprintable() and len(found) <= LONGEST)


scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=5)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(scalars, inner),
    max_leaves=8,
)


@given(st.lists(values, max_size=3), st.dictionaries(st.sampled_from("abc"), values))
def test_small_plain_arguments_read_as_python_shows_them(args, kwargs):
    words = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
    found = text(max, *args, **kwargs)
    assert is_fit_to_show(found)
    if all(len(word) < 80 and sum(map(word.count, "[({")) <= call_text.DEEPEST for word in words):
        assert found == f"max({', '.join(words)})"


@given(st.binary(max_size=200), st.binary(max_size=200))
def test_any_bytes_give_a_short_printable_text_or_none(code, arguments):
    assert is_fit_to_show(of_pickles(b"\x80\x05" + code, b"\x80\x05" + arguments))


@given(
    st.lists(st.tuples(st.integers(0, 10_000), st.binary(max_size=2)), min_size=1, max_size=4), st.booleans()
)
def test_a_damaged_call_does_too(changes, in_code):
    parcel = Parcel()
    arguments = numpy.float64(1), argparse.Namespace(a=[{1}, {2: (3,)}]), range(3), lambda: 0
    pickles = [parcel.arguments(arguments, {"k": b"x"}), parcel.function(functools.partial(max, 1, key=abs))]
    for at, new in changes:
        at %= len(data := pickles[in_code])
        pickles[in_code] = data[:at] + new + data[at + 1 :]
    assert is_fit_to_show(of_pickles(pickles[1], pickles[0], parcel.blobs))


@given(st.text(st.characters()), st.text(st.characters()))
def test_no_text_of_the_users_reaches_the_terminal_as_it_is(word, name):
    assert is_fit_to_show(text(max, word, [word], **{name: 1}))


def test_an_object_that_an_earlier_argument_holds_is_shown_once():
    rows = [1]
    assert text(print, rows, {"rows": rows}) == "print([1], {'rows': <shared>})"


def test_common_objects_show_their_content_or_their_type():
    @dataclasses.dataclass
    class Config:
        rate: float

    class Model:
        def __init__(self):
            self._weights = bytes(100_000)

    def train():
        pass

    Color, Point = enum.Enum("Color", "RED"), collections.namedtuple("Point", "x y")
    for value, expected in [
        (numpy.float64(0.1), "0.1"),
        (numpy.float32(0.1), "0.1"),
        (numpy.int64(-3), "-3"),
        (numpy.zeros(3), "<ndarray>"),
        (numpy.zeros((500, 500)), "<ndarray>"),
        (numpy.zeros((500, 500))[::2, ::2], "<ndarray>"),
        (numpy.random.default_rng(), "<Generator>"),
        (pathlib.PurePosixPath("/data/a"), "PurePosixPath('/data/a')"),
        (argparse.Namespace(lr=0.1), "Namespace(lr=0.1)"),
        (datetime.date(2020, 1, 1), "<date>"),
        (range(5), "range(0, 5, 1)"),
        (Config(0.5), "Config(rate=0.5)"),
        (Point(1, 2), "Point(1, 2)"),
        (Color.RED, "Color.RED"),
        (Model(), "<Model>"),
        ((Model(), 1), "<tuple>"),
        (Model, "Model"),
        (train, "train"),
        (list(range(100_000)), "<list>"),
        ("x" * 100_000, "<str>"),
        (10**5000, "<int>"),
    ]:
        assert text(train, value) == f"train({expected})"
    assert text(train, list(range(200))).endswith(", 30, …])")
    assert text(functools.partial(train, 1, a=2, b=3), 4, b=5) == "train(1, 4, a=2, b=5)"


def test_what_a_pickle_names_is_neither_imported_nor_called(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert text(max, Runs()) == "max(<mkdir>)"
    assert not (tmp_path / "made").exists()
    named = pickle.dumps(([os.path.abspath], {}), 5).replace(b"posixpath", b"turtledem")
    assert of_pickles(b"", named) == "job(abspath)"
    assert "turtledem" not in sys.modules


@pytest.mark.parametrize("width", [1, 2, 40])
def test_cycles_and_parts_that_are_shared_without_end_take_few_steps(width):
    shared = []
    shared.append(shared)
    for _ in range(60):
        shared = [shared] * width
    assert is_fit_to_show(text(max, *[shared] * 100))
