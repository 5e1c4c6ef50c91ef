"""What arrives from outside: messages and join strings."""

import contextlib

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.actors import codec
from actorsched.client.submitting import submission
from actorsched.nodes.protocol import ids, reasons, specs
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages import payloads, requests, work
from actorsched.nodes.protocol.transport.access import Access, Locator

NEW = submission.build(
    ["echo", b"\xff", "{line}"], {"each_line": ["a"], "time": 1, "cwd": "/", "env": {"A": 1}}
)
WHY = reasons.requeued(reasons.killed(-9))
ENDED = work.Ended(1, 1, specs.Outcome.FAILED, WHY, -9, stdout=b"\xff")
BLOB = "ab" * 32
CALL = specs.Spec(
    "f", (), "/", function=specs.Function("3.11", 1, b"f", (BLOB,), ((1, 1, True),), ("é", BLOB))
)
DEPENDENT = specs.Submission(CALL, specs.Options(memory=1), None, False, ((1, 1),), ((2, 3),), (BLOB,))
SAMPLES = [
    (requests.Submit(b"key", b"\x80", [DEPENDENT]), requests.FromClient),
    (payloads.PutBlobs([payloads.BlobPiece(BLOB, 1, 0, b"x")]), requests.FromClient),
    (payloads.Missing([BLOB]), requests.ToClient),
    (payloads.ReadBlob(BLOB, 0), requests.Request),
    (payloads.ReadStream(1, 1, work.CHECKPOINT, 0), requests.Request),
    (payloads.ReadResults(1, 2, 0.5), requests.Request),
    (payloads.Piece(b"x", True), requests.Reply),
    (payloads.Results([payloads.Result(1, specs.State.FAILED, WHY, 1, 1, 0.5, b"x")], 2), requests.Reply),
    (requests.Submit(b"key", b"\x80", [NEW]), requests.Request),
    (requests.Change(requests.Verb.UPDATE, requests.Selection(name="a*"), {"slots": 2}), requests.Request),
    (requests.ReadOutput(requests.Cursor(1), 2, (1, 2)), requests.Request),
    (requests.Follow([ids.whole(3)]), requests.FromClient),
    (requests.Finished((1, 1), specs.State.FAILED, WHY, ENDED), requests.ToClient),
    (requests.Counts({specs.State.HELD: 1}), requests.Reply),
    (work.Report(1, [work.Started(1, 1, 0.5), ENDED]), work.FromWorker),
    (work.Start(1, 1, NEW.spec, NEW.options, b"digest", ("a",)), work.ToWorker),
]
accesses = st.builds(
    Access,
    st.lists(st.sampled_from(["127.0.0.1", "::1", "höst.invalid"]), min_size=1).map(tuple),
    st.integers(1, 65535),
    st.binary(min_size=32, max_size=32).map(bytes.hex),
    st.text("abcXYZ019-_", min_size=1),
)


def read_or_refuse(data, kind):
    """What is accepted must be fit to store and send on."""
    try:
        message = codec.decode(data, kind)
    except ValueError:
        return
    again = codec.encode(message)
    assert codec.encode(codec.decode(again, kind)) == again


def with_one_part_replaced(plain, other):
    yield other
    if isinstance(plain, list):
        for at, part in enumerate(plain):
            for changed in with_one_part_replaced(part, other):
                yield [*plain[:at], changed, *plain[at + 1 :]]


@pytest.mark.parametrize(("message", "kind"), SAMPLES, ids=lambda it: type(it).__name__)
def test_a_message_arrives_as_it_was_sent_and_a_damaged_one_raises_only_value_error(message, kind):
    data = codec.encode(message)
    assert codec.decode(data, kind) == message
    for at in range(len(data)):
        with pytest.raises(ValueError):
            codec.decode(data[:at], kind)
        for byte in 0, 0x7F, 0x81, 0x91, 0xC0, 0xC1, 0xC7, 0xD6, 0xDD, 0xFF:
            read_or_refuse(data[:at] + bytes([byte]) + data[at + 1 :], kind)
    plain = msgpack.unpackb(data, unicode_errors="surrogateescape")
    for other in (
        None,
        -1,
        0,
        2**64 - 1,
        float("nan"),
        "\udcff",
        b"",
        [],
        {"\udcff": 1},
        msgpack.ExtType(1, b""),
    ):
        for changed in with_one_part_replaced(plain, other):
            read_or_refuse(msgpack.packb(changed, unicode_errors="surrogateescape"), kind)


def test_deep_nesting_and_false_lengths_are_refused():
    for data in b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\x81\x80\x00":
        with pytest.raises(ValueError):
            codec.decode(data, requests.Request)


def test_members_that_no_client_would_make_are_refused():
    too_many = [[0, specs.MOST_MEMBERS, 1]]
    for ranges in [], [[2, 1, 1]], [[1, 2, 0]], [[1, 4, 2]], [[1, 5, 1], [5, 6, 1]], [[-1, 1, 1]], too_many:
        with pytest.raises(ValueError):
            codec.decode(msgpack.packb([ranges, []]), specs.Members)
    with pytest.raises(ValueError, match="no values"):
        codec.decode(msgpack.packb([[[1, specs.PAGE + 1, 1]], [b""]]), specs.Members)
    assert specs.Members(((1, 2, 1),), (b"\xc1",)).values(1) == ()


@given(accesses)
def test_a_join_string_is_one_word_that_gives_back_the_access(access):
    word = access.join_string()
    assert word.replace("-", "").replace("_", "").isalnum()
    assert Locator.choose(join=f" {word}\r\n").read() == access
    assert access.fingerprint not in repr(access) and word not in repr(Locator.choose(join=word))


@settings(max_examples=20)
@given(accesses, st.characters())
def test_a_cut_or_changed_join_string_gives_a_sentence_at_worst(access, char):
    word = access.join_string()
    for at in range(len(word)):
        with pytest.raises(BadInput, match="the join string is damaged"):
            Locator.choose(join=word[:at])
        with contextlib.suppress(BadInput):
            assert isinstance(Locator.choose(join=word[:at] + char + word[at + 1 :]).read(), Access)
