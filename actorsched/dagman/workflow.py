"""What a DAG file says, once it is read. Every path in here is absolute."""

from enum import Enum, auto

from msgspec import Struct, field
from msgspec.structs import replace

from actorsched.dagman.settings import DagRequest, Settings
from actorsched.dagman.text import Line, Place


class Role(Enum):
    JOB = auto()
    SUBDAG = auto()
    FINAL = auto()
    SERVICE = auto()
    JOIN = auto()  # We add one between many parents and many children, so that they cost only their sum.


class Script(Struct, frozen=True):
    argv: tuple[str, ...]
    place: Place
    defer: tuple[int, int] | None = None  # On this exit code it runs again after so many seconds.
    debug: tuple[str, tuple[int, ...]] | None = None  # These streams are appended to this file.


class Inline(Struct, frozen=True, eq=False):
    """It is a submit description that stands in a DAG file."""

    path: str
    lines: list[Line]


class Variable(Struct, frozen=True, gc=False):
    name: str
    value: str
    append: bool | None  # None leaves it to the settings.
    place: Place


class DagNode(Struct, eq=False, gc=False):
    name: str
    role: Role
    place: Place
    source: str | Inline = ""  # This is its submit description, or its DAG file.
    folder: str = ""
    noop: bool = False
    done: bool = False
    pre: Script | None = None
    post: Script | None = None
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    # This is the value, and the exit code that the DAG then has.
    abort_on: tuple[int, int | None] | None = None
    priority: int = 0
    category: str | None = None
    variables: list[Variable] = []  # msgspec copies the default.
    children: list[int] = []  # These are positions in `Workflow.nodes`; one may be there twice.

    @property
    def is_ordinary(self) -> bool:
        return self.role is Role.JOB or self.role is Role.SUBDAG


class Workflow(Struct):
    files: list[str]
    nodes: list[DagNode] = field(default_factory=list)  # The joins are among them.
    limits: dict[str, int] = field(default_factory=dict)  # These come from MAXJOBS, by category.
    settings: Settings = Settings()
    config: tuple[str, Place] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, None] = field(default_factory=dict)  # These commands mean nothing here.

    @property
    def visible(self) -> list[DagNode]:
        return [node for node in self.nodes if node.role is not Role.JOIN]


def inner_request(outer: DagRequest, node: DagNode) -> DagRequest:
    """It gives a sub-DAG's request, which has throttles and rescue files of its own."""
    assert isinstance(node.source, str)
    passed_on = {
        name: value for name, value in outer.settings.items() if name in ("always_run_post", "auto_rescue")
    }
    own = {"config": None, "use_dag_dir": False, "rescue_number": 0, "rescue_file": None}
    priority = outer.priority + node.priority
    return replace(
        outer, files=(node.source,), folder=node.folder, settings=passed_on, priority=priority, **own
    )
