"""What the actors of a run tell each other about a node's processes."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from actorsched.actors import Pid
from actorsched.dagman.journal_format import Placed, ProcessRecord
from actorsched.nodes.protocol.messages.requests import Submit

# These are the registered names of the actors that a workflow shares with its sub-DAGs.
REMOTE, CLUSTER, HOST = "remote", "cluster", "host"
MANAGER = "manager"  # It is that of the outermost workflow.

CANCELLED = "was cancelled"


class StopPart(Struct, frozen=True):
    """It stops a script, a batch or a workflow, which still reports how it ended."""


class NoteOnce(Struct, frozen=True):
    """The manager tells it to the user, once."""

    line: str


# From a batch to the cluster or the host


class Enqueue(Struct, frozen=True):
    """It is answered with `Accepted` or `Refused`, and then the batch is told of each process."""

    batch: Pid
    submit: Submit
    pending: Sequence[
        int
    ]  # The host starts only these processes, since the others ended in an interrupted run.


class Reattach(Struct, frozen=True):
    """The cluster accepted the batch before the run was interrupted."""

    batch: Pid
    numbers: Mapping[int, int]  # This has the job of each process that has not ended, by its index.


class Withdraw(Struct, frozen=True):
    batch: Pid
    numbers: Sequence[int]  # These are its unfinished jobs on the cluster, as far as it knows.


# From those to a batch


class Accepted(Struct, frozen=True):
    first: int  # This is the number of its first job, or 0 on the host.


class BatchJobStarted(Struct, frozen=True):
    index: int
    worker: str | None
    since: float | None = None


class BatchJobEnded(Struct, frozen=True):
    index: int
    status: int | None  # This is the exit code, or minus the signal. None means removed, or never started.
    reason: str = ""
    stderr: bytes = b""
    cpu_seconds: float = 0.0


# To the actor that started a batch or a program


class BatchChanged(Struct, frozen=True):
    """The manager logs the events and then saves the record, so that nothing comes between the two."""

    record: Placed | ProcessRecord
    events: Sequence[tuple[str | None, str]]  # Each comes with its job's log.
    scratch: str | None = None  # This is a folder that is not needed once the record is saved.


class ProgramExited(Struct, frozen=True):
    """This is no exit reason, since the actor lives on for as long as what a script leaves running."""

    program: Pid
    status: int
    reason: str
    stderr: bytes = b""
    cpu_seconds: float = 0.0
