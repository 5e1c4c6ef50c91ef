import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Struct

from actorsched.actors.codec import Malformed, decode, encode

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)


class Launch(Struct, frozen=True, tag=True):
    argv: tuple[str, ...]
    env: dict[str, str]
    payload: bytes
    limit: float | None


class Report(Struct, frozen=True, tag=True):
    statuses: dict[int, int]
    names: list[str]


class Nest(Struct, array_like=True):
    inner: "Nest | None"


Message = Launch | Report

os_strings = st.binary(max_size=8).map(os.fsdecode) | st.text(max_size=8)
integers = st.integers(-(2**63), 2**64 - 1)
messages = st.builds(
    Launch,
    st.lists(os_strings, max_size=3).map(tuple),
    st.dictionaries(os_strings, os_strings, max_size=3),
    st.binary(max_size=8),
    st.none() | st.floats(allow_nan=False),
) | st.builds(Report, st.dictionaries(integers, integers, max_size=3), st.lists(os_strings, max_size=3))


def assert_refused_or_usable(data):
    try:
        message = decode(data, Message)
    except Malformed:
        return
    assert isinstance(message, Message)
    assert encode(decode(encode(message), Message)) == encode(message)


@seeded
@given(messages)
def test_a_message_survives_the_round_trip(message):
    assert decode(encode(message), Message) == message


def test_a_file_name_that_is_not_utf8_travels_as_its_own_bytes():
    name = b"caf\xe9".decode(errors="surrogateescape")
    assert b"caf\xe9" in encode(name)
    assert decode(encode(name), str) == name


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_buffer_arrives_as_bytes(kind):
    assert decode(encode(kind(b"\0\xff")), bytes) == b"\0\xff"


@seeded
@given(messages)
def test_a_message_that_is_cut_short_or_padded_is_malformed(message):
    data = encode(message)
    for damaged in [data + b"\0", *(data[:length] for length in range(len(data)))]:
        with pytest.raises(Malformed):
            decode(damaged, Message)


@seeded
@given(messages, st.integers(1, 255))
def test_a_damaged_byte_gives_malformed_or_a_message_of_the_right_type(message, mask):
    data = encode(message)
    for index, byte in enumerate(data):
        assert_refused_or_usable(data[:index] + bytes([byte ^ mask]) + data[index + 1 :])


@seeded
@given(st.binary(max_size=40))
def test_noise_gives_malformed_or_a_message_of_the_right_type(data):
    assert_refused_or_usable(data)


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        pytest.param(encode({"type": "Unknown"}), Message, id="unknown tag"),
        pytest.param(encode({"type": "\udcff"}), Message, id="tag that is not utf8"),
        pytest.param(encode("aGVsbG8="), bytes, id="text for bytes"),
        pytest.param(encode("1"), int, id="text for a number"),
        pytest.param(b"\xdd\xff\xff\xff\xff", list, id="four billion items announced"),
        pytest.param(b"\x81\x80\x00", dict, id="a map as a key"),
        pytest.param(b"\x91" * 100_000 + b"\xc0", Nest, id="too deep for msgpack"),
        pytest.param(b"\x91" * 1020 + b"\x01", Nest, id="too deep for python"),
    ],
)
def test_what_does_not_fit_the_type_is_malformed(data, kind):
    with pytest.raises(Malformed):
        decode(data, kind)


def test_a_type_that_msgspec_cannot_decode_is_not_blamed_on_the_data():
    with pytest.raises(TypeError):
        decode(encode(None), Launch | Nest)


def test_the_error_names_the_field_at_fault():
    with pytest.raises(Malformed, match=r"at `\$\.names\[1\]`"):
        decode(encode(Report({}, ["fine", 7])), Message)
