"""A client's session with the distributor. The Python client and DAGMan each add their callbacks to it.

It submits jobs and follows them, across any reconnects: a submit is sent again until it is answered, under a
key that keeps it from making a second job, and each new connection follows all the unfinished jobs anew.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NoReturn, TypeVar, assert_never

from msgspec import Struct
from msgspec.structs import replace

from actorsched.actors import Exit, Pid, Procedure
from actorsched.actors.peer import Received
from actorsched.client.background.connection_pool import LOCAL_CLUSTER_ENDED
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, NoDistributor, misunderstanding
from actorsched.nodes.protocol.messages.payloads import PIECE, BlobPiece, Missing, PutBlobs
from actorsched.nodes.protocol.messages.requests import (
    Done,
    Finished,
    Follow,
    JobStarted,
    Refused,
    Submit,
    Submitted,
    ToClient,
)
from actorsched.nodes.protocol.transport import websocket
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.protocol.up_files import is_up

LOOK_EVERY = 1.5  # The session looks this often, in seconds, whether the oldest job has moved.
MOST_LOOKS = 40  # At most this many pass between two calls of `on_quiet` for one job.

F = TypeVar("F")  # A follower is whatever a subclass wants handed back with the news of a job.
M = TypeVar("M")  # These are the subclass's own messages.


class _SubmitAnswered(Struct, frozen=True):
    key: bytes
    answer: Submitted | Refused | Missing | Done


class _CheckProgress(Struct, frozen=True):
    pass


SessionMessage = Received | Exit | _SubmitAnswered | _CheckProgress


@dataclass(slots=True)
class _InFlight(Generic[F]):
    submit: Submit
    followers: Sequence[F]
    blobs: Mapping[str, bytes]
    uploads: Iterator[PutBlobs]


class Session(Procedure[SessionMessage | M], Generic[F, M]):
    """A subclass passes on each `SessionMessage`. If it gives up, it exits with `Shutdown(error)`."""

    wants_starts = False  # Only then is `on_started` called.

    def __init__(self, locator: Locator, is_temporary: bool) -> None:
        """Nobody will bring a temporary cluster back, so the session does not wait for one that has ended."""
        self._locator, self._is_temporary = locator, is_temporary
        self._peer: Pid | None = None
        self._in_flight: dict[bytes, _InFlight[F]] = {}  # They are found by their key.
        # These follow the unfinished jobs, oldest first.
        self._followers: dict[ids.Interval, tuple[F, ...]] = {}
        self._started: set[ids.Interval] = set()  # These are known to have started.
        self._is_looking = False
        self._oldest: ids.Interval | None = None
        self._looks = 0  # That job was the oldest that waits at this many looks in a row.

    # Callbacks

    def on_submitted(self, followers: Sequence[F], intervals: list[ids.Interval]) -> None:
        """It runs when a submit is durable, before any other news of its jobs."""

    def on_refused(self, submit: Submit, followers: Sequence[F], refusal: Refused) -> None:
        """It runs when the distributor has taken none of a submit's jobs."""

    def on_started(self, follower: F, started: JobStarted) -> None:
        """It runs at most once for a single job. A brief job may only be heard of when it has finished."""

    def on_finished(self, follower: F, finished: Finished) -> None:
        """It runs once for each job or array that is followed."""

    def on_quiet(self, oldest: ids.Interval) -> None:
        """Runs, ever less often, while the oldest job that waits stays the same: the place to ask why."""

    def on_connected(self) -> None:
        """It runs after each dial that succeeds."""

    def on_outage(self, seconds: float) -> None:
        """It runs after each dial that fails, with how long the distributor has been away."""

    # What a subclass calls

    def submit(self, submit: Submit, followers: Sequence[F], blobs: Mapping[str, bytes]) -> None:
        """Each submission has one follower. `blobs` are uploaded only if the distributor lacks them."""
        in_flight = _InFlight(replace(submit, follow=True), followers, blobs, iter(()))
        self._in_flight[submit.key] = in_flight
        self._send_submit(in_flight)

    def follow(self, followers: Mapping[ids.Interval, F]) -> None:
        """This is for jobs that were submitted some other way."""
        self._add_followers(followers.items())
        if self._peer is not None:
            self.send(self._peer, Follow.of(followers, self.wants_starts))

    def unfinished(self) -> list[ids.Interval]:
        """Any thread may call this, since the list is made in one step."""
        return list(self._followers)

    def unstarted(self) -> Iterator[ids.Interval]:
        return (interval for interval in self._followers if interval not in self._started)

    # The actor

    async def run(self) -> ActorschedError:
        try:
            await websocket.keep_connected(self, self._dial, self._on_unreachable, _give_up)
        except ActorschedError as error:
            return error

    async def handle(self, message: SessionMessage) -> None:  # type: ignore[override]
        match message:
            case Received(_, pushed):
                for news in pushed:
                    self._on_pushed(news)
            case _SubmitAnswered(key, answer):
                self._on_answer(self._in_flight[key], answer)
            case _CheckProgress():
                self._check_progress()
            case Exit():  # The peer has ended, and `keep_connected` dials again.
                pass
            case _:
                assert_never(message)

    async def _dial(self) -> Pid:
        access = self._locator.read()
        self._peer = peer = await websocket.connect(
            self, self._locator, access, "/client", self.pid, ToClient
        )
        if self._followers or self.wants_starts:
            self.send(peer, Follow.of(self._followers, self.wants_starts))
        for in_flight in self._in_flight.values():
            self._send_submit(in_flight)
        self.on_connected()
        return peer

    def _on_unreachable(self, problem: Exception, seconds: float) -> None:
        if self._is_temporary and not is_up(self._locator.folder or ""):
            raise NoDistributor(LOCAL_CLUSTER_ENDED)
        self.on_outage(seconds)

    def _send_submit(self, in_flight: _InFlight[F]) -> None:
        if self._peer is not None and self._peer.alive:
            self._ask(in_flight, in_flight.submit)
            in_flight.submit = replace(in_flight.submit, resent=True)

    def _ask(self, in_flight: _InFlight[F], request: Submit | PutBlobs) -> None:
        assert self._peer is not None
        self.ask(self._peer, request, partial(_SubmitAnswered, in_flight.submit.key))

    def _on_answer(self, in_flight: _InFlight[F], answer: Submitted | Refused | Missing | Done) -> None:
        submit = in_flight.submit
        match answer:
            case Submitted(first_number):
                del self._in_flight[submit.key]
                intervals = [
                    ids.of_submission(number, is_array=submission.members is not None)
                    for number, submission in enumerate(submit.submissions, first_number)
                ]
                self._add_followers(zip(intervals, in_flight.followers, strict=True))
                self.on_submitted(in_flight.followers, intervals)
            case Refused():
                del self._in_flight[submit.key]
                self.on_refused(submit, in_flight.followers, answer)
            case Missing(names):
                if not in_flight.blobs.keys() >= set(names):
                    _give_up("it asks for an argument that no call has")
                in_flight.uploads = _in_pieces({name: in_flight.blobs[name] for name in names})
                self._ask(in_flight, next(in_flight.uploads, submit))
            case Done():  # Some pieces are stored. After the last, the submit is sent again.
                self._ask(in_flight, next(in_flight.uploads, submit))
            case _:
                assert_never(answer)

    def _add_followers(self, new: Iterable[tuple[ids.Interval, F]]) -> None:
        followers = self._followers
        for interval, follower in new:
            followers[interval] = (*followers.get(interval, ()), follower)
        self._look_later()

    def _on_pushed(self, news: JobStarted | Finished) -> None:
        match news:
            case JobStarted(job):
                if (interval := (job, job)) in self._followers and interval not in self._started:
                    self._started.add(interval)
                    for follower in self._followers[interval]:
                        self.on_started(follower, news)
            case Finished():
                for finished in news.apart():
                    self._started.discard(finished.interval)
                    for follower in self._followers.pop(finished.interval, ()):
                        self.on_finished(follower, finished)
            case _:
                assert_never(news)

    def _look_later(self) -> None:
        if self._followers and not self._is_looking:
            self._is_looking = True
            self.send_after(LOOK_EVERY, _CheckProgress())

    def _check_progress(self) -> None:
        self._is_looking = False
        self._look_later()
        if (oldest := next(self.unstarted(), None)) != self._oldest:
            self._oldest, self._looks = oldest, 0
        elif oldest is not None and self._peer is not None and self._peer.alive:
            self._looks += 1
            is_power_of_two = self._looks.bit_count() == 1
            if is_power_of_two or self._looks % MOST_LOOKS == 0:
                self.on_quiet(oldest)


def _give_up(problem: object) -> NoReturn:
    """A message that either side cannot read would only come again on a new connection."""
    raise misunderstanding(problem)


def _in_pieces(blobs: Mapping[str, bytes]) -> Iterator[PutBlobs]:
    pieces, size = [], 0
    for name, data in blobs.items():
        for offset in range(0, len(data), PIECE):
            pieces.append(piece := BlobPiece(name, len(data), offset, data[offset : offset + PIECE]))
            if (size := size + len(piece.data)) >= PIECE:
                yield PutBlobs(pieces)
                pieces, size = [], 0
    if pieces:
        yield PutBlobs(pieces)
