"""What the scheduler is told, and what it asks for in return.

Connections and reply handles are opaque here: they come in with events and go out with instructions.
"""

from collections import Counter
from collections.abc import Hashable

from msgspec import Struct

from actorsched.nodes.protocol.ids import Interval
from actorsched.nodes.protocol.messages.requests import Retried, Retry, Submit
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.records import BadEnding, Changes, JobRow, Saved


class Heard(Struct, frozen=True, gc=False):
    """A message from a worker or client. `reply` is there if it wants an answer."""

    connection: Hashable
    message: object
    reply: object = None


class AwaitChange(Struct, frozen=True):
    """This is answered once the submission differs from how that commit left it."""

    number: int
    commit: int


class AwaitEvent(Struct, frozen=True):
    """This is answered once there is an event with a higher number."""

    after: int


class Trickling(Struct, frozen=True):
    """Something large is on its way in on this connection."""

    connection: Hashable


class Closed(Struct, frozen=True):
    connection: Hashable


class SubmittedBefore(Struct, frozen=True):
    """The store has this submit already, which is being sent again."""

    first_number: int


class SubmitFacts(Struct, frozen=True):
    """The store has nothing against a submit. These are the bad endings among its `after`."""

    unsuccessful: dict[Interval, list[BadEnding]]


class RetryPage(Struct, frozen=True):
    """The scheduler answers this with `RetriedPage`, and the store answers it with `RetryFacts`."""

    request: Retry
    after: int


class RetryFacts(Struct, frozen=True):
    """The finished jobs that a retry may bring back. The store forgets none until it gets `SaveRetry`."""

    saved: Saved  # The selected jobs, and the skipped jobs that depend on them however indirectly.
    selected: set[int]  # It has the first id of each selected row.
    unsuccessful: dict[Interval, list[BadEnding]]  # These are the other jobs in their `after`.
    damaged: set[int]  # `salvage` has found these submissions to lack something that they need.
    has_waiters: bool  # Whether an unfinished job depends on any of these.
    after: int | None  # It is None on the last page.


class SaveRetry(Struct, frozen=True):
    """Each of these unfinished rows takes the place of all or part of a finished one."""

    jobs: list[JobRow]
    counts: Counter[State]  # The number of jobs in each state grows by so much.


class RetriedPage(Struct, frozen=True):
    """What one page of a retry has made unfinished again."""

    saved: Saved
    retried: Retried
    has_waiters: bool
    after: int | None


class Explain(Struct, frozen=True):
    """This is answered with a reason, or None, for each of these waiting or queued jobs."""

    jobs: list[int]


class FindWorker(Struct, frozen=True):
    """This is answered with the connection of a worker of that name, or with None."""

    name: str


class Pulsed(Struct, frozen=True):
    """The distributor has shown that it is alive, and found that it still owns the folder."""

    owner_until: float
    unbroken_since: float
    wall_offset: float  # Adding this to `now` gives Unix time.
    disk: tuple[int, int] | None = None  # These are the free bytes and the total.


class Committed(Struct, frozen=True):
    free: int | None = None  # So many bytes are left on the disk, if the store has looked.


class DiskFreed(Struct, frozen=True):
    pass


class Flush(Struct, frozen=True):
    """No more events are waiting: place jobs, and commit."""


class Continue(Struct, frozen=True):
    """As an instruction: hand this back, once what has arrived meanwhile has had its turn."""

    answer: object = None


SchedulerEvent = Heard | Trickling | Closed | Pulsed | Committed | DiskFreed | Flush | Continue


class Send(Struct, frozen=True, gc=False):
    to: object  # This is a connection or a reply handle.
    message: object


class Commit(Struct, frozen=True):
    """Save these in one transaction, then say `Committed`."""

    changes: Changes


class AskStore(Struct, frozen=True):
    """Ask the store, and say `Continue` with its answer. Nothing is decided meanwhile."""

    request: Submit | RetryPage | SaveRetry


class Disconnect(Struct, frozen=True):
    connection: Hashable


class PulseNow(Struct, frozen=True):
    """Write the pulse now, so that a new worker sees it move without waiting."""


class Log(Struct, frozen=True):
    text: str


SchedulerInstruction = Send | Commit | AskStore | Continue | Disconnect | PulseNow | Log
