"""Moving large values in pieces: blobs to the store, and blobs, results and checkpoints from it.

Clients and workers both ask these, and the distributor passes them to its store unread.
"""

from typing import Annotated

from msgspec import Meta, Struct

from actorsched.nodes.protocol.messages.work import Message, Size, Stream
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import BlobName, JobId, Seconds, State

PIECE = 1 << 20
RESULT_SIZE = 512  # What a `Result` counts as, without its data.

Limit = Annotated[int, Meta(ge=1, le=2 * PIECE)]  # The most bytes wanted. A slow link takes few at a time.


class BlobPiece(Struct, frozen=True, array_like=True):
    name: BlobName
    size: Size  # Of the whole.
    offset: Size  # A multiple of PIECE. They must come in order.
    data: bytes


class PutBlobs(Message, frozen=True):
    pieces: list[BlobPiece]


class Missing(Message, frozen=True):
    """The answer to a submit that needs blobs which are not here: put them, and submit again."""

    names: Annotated[list[str], Meta(min_length=1)]


class ReadBlob(Message, frozen=True):
    name: BlobName
    offset: Size
    limit: Limit = PIECE


class ReadBlobEnd(Message, frozen=True):
    """Its last few bytes."""

    name: BlobName


class ReadStream(Message, frozen=True):
    job: JobId
    attempt: Size
    stream: Stream
    offset: Size
    limit: Limit = PIECE


class Piece(Message, frozen=True):
    data: bytes
    is_last: bool


class ReadResults(Message, frozen=True):
    """Of the jobs from `first` on, as far as they have finished, and up to the first that did not succeed."""

    first: JobId
    last: JobId
    timeout: Seconds = 0.0  # How long to wait if the first has not finished.
    limit: Limit = 2 * PIECE  # The last result may reach beyond it.


class Result(Struct, frozen=True, array_like=True, gc=False):
    job: int
    state: State
    reason: JobReason | None
    status: int | None
    attempt: int
    finished: float
    data: bytes | None  # None if it is large; then it takes `ReadStream`.


class Results(Message, frozen=True):
    results: list[Result]
    next: int | None  # None at the end.
    commit: int = 0  # The last one that this reflects.


Read = ReadBlob | ReadBlobEnd | ReadStream | ReadResults
