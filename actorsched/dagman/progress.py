"""How far a node has come. The journal keeps these, so a change needs a new version of its format."""

from enum import IntEnum

from msgspec import Struct

SUBMIT_FAILED, REMOVED, SKIPPED = -1001, -1002, -1004  # What DAGMan gives a POST script as $RETURN.


class NodeState(IntEnum):
    WAITING = 0  # For its parents.
    PRE = 1
    READY = 2  # For a throttle.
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
    """$DAG_STATUS."""

    OK = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4
    HALTED = 6


class Result(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """Of a script, or of all the processes of a node's job."""

    value: int  # The exit code, or minus the signal, or one of the numbers above.
    reason: str = ""  # Why it is not 0.
    words: str = ""  # The end of its stderr.
    cluster: int = -1
    exits: tuple[int | None, ...] = ()  # Of each process; None for one that was removed.


class Progress(Struct, frozen=True, forbid_unknown_fields=True, tag="Progress", gc=False):
    name: str
    state: NodeState
    attempt: int = 0
    pre: int = -1  # The PRE script's value.
    result: Result | None = None  # The job's while POST is due; then that of the part which failed.
