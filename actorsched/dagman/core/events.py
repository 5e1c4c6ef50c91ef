"""What the engine is told, and what it answers. A node is named by its position in the workflow."""

from msgspec import Struct

from actorsched.dagman.progress import DagStatus, NodeProgress, PartResult
from actorsched.dagman.workflow import Script


class Stopped(Struct, frozen=True, forbid_unknown_fields=True, tag="Stopped"):
    """As an instruction it is to be recorded. A new engine is given what the one before had recorded."""

    status: DagStatus
    code: int
    reason: str


class Look(Struct, frozen=True):
    """It starts what can be started. No other event does, so that many can be handled first."""

    halted: bool = False


class PartStarted(Struct, frozen=True):
    node: int


class PartEnded(Struct, frozen=True):
    """The node's script or its job has ended, whichever was under way."""

    node: int
    result: PartResult


class Woke(Struct, frozen=True):
    node: int


class Remove(Struct, frozen=True):
    """It stops everything, and then FINAL runs. A second one gives up on FINAL too."""


Event = Look | PartStarted | PartEnded | Woke | Remove


class Save(Struct, frozen=True, gc=False):
    node: int
    progress: NodeProgress


class RunScript(Struct, frozen=True):
    node: int
    script: Script
    progress: NodeProgress
    macros: dict[str, object]  # These are the macros of the whole workflow.


class RunJob(Struct, frozen=True):
    node: int
    attempt: int


class StopNode(Struct, frozen=True):
    """It is still answered with `PartEnded`."""

    node: int


class Sleep(Struct, frozen=True):
    node: int
    seconds: int


class WriteRescue(Struct, frozen=True):
    pass


class FinishRun(Struct, frozen=True):
    code: int


Instruction = Save | Stopped | RunScript | RunJob | StopNode | Sleep | WriteRescue | FinishRun
