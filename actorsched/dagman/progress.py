"""How far a node has come. The journal keeps these, so a change needs a new version of its format."""

from enum import IntEnum

from msgspec import Struct

SUBMIT_FAILED, REMOVED, SKIPPED = -1001, -1002, -1004  # DAGMan gives a POST script these as $RETURN.


class NodeState(IntEnum):
    WAITING = 0  # It waits for its parents.
    PRE = 1
    READY = 2  # It waits for a throttle.
    QUEUED = 3
    RUNNING = 4
    POST = 5
    DONE = 6
    FAILED = 7
    FUTILE = 8  # An ancestor failed.
    CANCELLED = 9  # It was under way when the workflow was stopped.

    @property
    def word(self) -> str:
        return self.name.lower()


class DagStatus(IntEnum):
    """These are the values of $DAG_STATUS."""

    OK = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4
    HALTED = 6


class PartResult(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """It is the result of a script, or of all the processes of a node's job."""

    value: int  # This is the exit code, or minus the signal, or one of the numbers above.
    reason: str = ""  # It says why the value is not 0.
    words: str = ""  # This is the end of its stderr.
    cluster: int = -1
    exits: tuple[int | None, ...] = ()  # Each process has one, which is None if it was removed.


class NodeProgress(Struct, frozen=True, forbid_unknown_fields=True, tag="Progress", gc=False):
    name: str
    state: NodeState
    attempt: int = 0
    pre: int = -1  # This is the PRE script's value.
    result: PartResult | None = (
        None  # It is the job's while POST is due, and then that of the part which failed.
    )
