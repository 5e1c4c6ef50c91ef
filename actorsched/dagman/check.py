"""Looks through a workflow's submit files, scripts and sub-DAGs, without running anything."""

import os
from collections.abc import Callable, Mapping, Set

from msgspec import Struct, field

from actorsched.dagman import graph, text
from actorsched.dagman.dag_files import reader
from actorsched.dagman.settings import DagRequest
from actorsched.dagman.submit_files import job, transfer
from actorsched.dagman.submit_files.description import NotRun
from actorsched.dagman.submit_files.macros import Macros
from actorsched.dagman.submit_files.nodes import Descriptions
from actorsched.dagman.text import DEEPEST, Absent, Mistake, Place, Unsupported
from actorsched.dagman.workflow import DagNode, Role, Workflow, inner_request

Aspect = Callable[[Macros], object]

_GIVEN = {"cluster": "1", "retry": "0", "dagmanjobid": "1", "dag_status": "0", "failed_count": "0"}
_POLICIES = ("on_exit_", "periodic_", "allowed_", "checkpoint_exit_code", "concurrency_limits")
_MEANINGLESS = (
    *("requirements", "rank", "require_gpus", "gpus_", "accounting_group", "notification", "notify_user"),
    *("batch_name", "stream_", "max_idle", "max_materialize", "job_lease_duration", "x509userproxy"),
    "use_oauth_services",
)


class Findings(Struct):
    """Each is a sentence, and is there once."""

    mistakes: dict[str, None] = field(default_factory=dict)  # Nothing that runs earlier could mend these.
    warnings: dict[str, None] = field(default_factory=dict)
    absent: dict[str, None] = field(default_factory=dict)  # These files are not there yet.
    ignored: dict[str, None] = field(default_factory=dict)  # These are only names.

    @property
    def ignored_note(self) -> str:
        return f"ignored, as they mean nothing here: {text.some(list(self.ignored), 12)}"


def inspect(
    workflow: Workflow, request: DagRequest, environment: Mapping[str, str], done: Set[str] = frozenset()
) -> Findings:
    """It raises Unsupported. The nodes named in `done` will not run, and are passed over."""
    findings = Findings()
    _WorkflowChecker(workflow, request, environment, findings, set()).inspect(
        tuple(map(os.path.realpath, request.files)), done=done
    )
    return findings


class _WorkflowChecker:
    def __init__(
        self,
        workflow: Workflow,
        request: DagRequest,
        environment: Mapping[str, str],
        found: Findings,
        seen: set[str],
    ) -> None:
        self._workflow, self._request, self._found, self._seen = workflow, request, found, seen
        self._environment = {**environment, **workflow.environment}
        self._descriptions = Descriptions(workflow, self._environment, may_run=False)
        self._last: dict[object, tuple[tuple[str, ...], tuple[object, ...], Mistake | None]] = {}
        self._keys: set[str] = set()
        self._programs: set[tuple[str, str]] = set()
        self._aspects: list[Aspect] = [
            lambda macros: job.runs_on_host(macros, request.ignore_containers),
            lambda macros: job.resources(macros, self._note),
            *(job.program, job.arguments, job.environment, job.reruns),
            *(self._streams, self._inputs, self._eviction),
        ]

    def inspect(self, above: tuple[str, ...], is_certain: bool = True, done: Set[str] = frozenset()) -> None:
        """A mistake is certain if nothing runs before it is met, since that might rewrite the file."""
        if not self._workflow.nodes:
            self._note(Place(self._request.files[0]), "it has no nodes")
        self._found.ignored |= self._workflow.ignored
        parents = graph.parent_counts(self._workflow.nodes)
        for at, node in enumerate(self._workflow.nodes):
            if node.role is Role.JOIN or node.done or node.name in done:
                continue
            self._scripts(node)
            if node.noop:
                continue
            is_first = is_certain and not parents[at] and node.pre is None
            try:
                if node.role is Role.SUBDAG:
                    self._subdag(node, above, is_first)
                else:
                    self._job(at, is_first)
            except Mistake as mistake:
                self._add(mistake, is_first)
            except NotRun as reason:
                self._found.absent[str(reason)] = None

    def _add(self, mistake: Mistake, is_certain: bool) -> None:
        if isinstance(mistake, Unsupported):
            raise mistake
        found = self._found
        if isinstance(mistake, Absent):
            unless = "" if is_certain else " yet, so an earlier step has to make it"
            found.absent[f"{mistake.place}: {mistake.problem}{unless}"] = None
        elif is_certain:
            found.mistakes[str(mistake)] = None
        else:
            found.warnings[f"{mistake} (its node will fail, unless an earlier step mends that)"] = None

    def _note(self, place: Place | None, remark: str) -> None:
        self._found.warnings[f"{place}: {remark}"] = None

    def _scripts(self, node: DagNode) -> None:
        for script in node.pre, node.post:
            if script and (key := (node.folder, script.argv[0])) not in self._programs:
                self._programs.add(key)
                if not os.path.exists(path := os.path.join(*key)):
                    self._add(Absent(script.place, f"there is no script {text.shown(path)}"), False)
                elif not os.access(path, os.X_OK):
                    self._note(
                        script.place, f"the script is not executable; run `chmod +x {text.shown(path)}`"
                    )

    def _subdag(self, node: DagNode, above: tuple[str, ...], is_certain: bool) -> None:
        request = inner_request(self._request, node)
        if (path := os.path.realpath(request.files[0])) in above or len(above) > DEEPEST:
            raise Mistake(node.place, f"this sub-DAG runs itself, or is more than {DEEPEST} levels deep")
        if not os.path.exists(path):
            raise Absent(node.place, f"there is no DAG file {text.shown(request.files[0])}")
        if path not in self._seen:
            self._seen.add(path)
            inner = reader.read(request, self._environment)
            _WorkflowChecker(inner, request, self._environment, self._found, self._seen).inspect(
                (*above, path), is_certain
            )

    def _job(self, at: int, is_certain: bool) -> None:
        macros, queue = self._descriptions.read(at, _GIVEN)
        if not self._keys.issuperset(macros.table):
            self._note_ignored(macros)
        try:
            for _ in self._descriptions.processes(macros, queue, "/scratch"):
                self._process(macros, self._aspects, is_certain)
                if not queue.text.strip("0123456789"):  # Its processes differ only by their number.
                    break
        except (Absent, NotRun):  # Its items are not known yet, but some of what is wrong may be.
            aspects = [self._aspects[0], transfer.plan]
            if not macros.is_defined("executable") and "executable" not in queue.text.lower():
                aspects.append(job.program)
            self._process(macros, aspects, False)
            raise

    def _process(self, macros: Macros, aspects: list[Aspect], is_certain: bool) -> None:
        for aspect in aspects:
            if (mistake := self._try(aspect, macros)) is not None:
                self._add(mistake, is_certain)

    def _try(self, aspect: Aspect, macros: Macros) -> Mistake | None:
        """Most nodes differ from the one before in a macro or two, and only what uses those is read again."""
        names, values, mistake = self._last.get(aspect, ((), (), None))
        if values != (macros.folder, *map(macros.table.get, names)):
            macros.begin({})
            try:
                aspect(macros)
                mistake = None
            except Mistake as error:
                mistake = error
                macros.used.add("submit_file")
            names = tuple(macros.used)
            self._last[aspect] = names, (macros.folder, *map(macros.table.get, names)), mistake
        return mistake

    def _streams(self, macros: Macros) -> None:
        for names in ("output", "stdout"), ("error", "stderr"), ("log",):
            job.path_of(macros, "", *names)
        macros.used.discard("job")  # Most such paths have the node's name, which makes none of them wrong.

    def _inputs(self, macros: Macros) -> None:
        listed, folder = transfer.plan(macros).get("inputs", []), job.initial_folder(macros)
        for key, paths in (
            ("transfer_input_files", listed),
            ("input", [job.path_of(macros, "", "input", "stdin")]),
        ):
            if missing := [path for path in paths if path and not os.path.exists(os.path.join(folder, path))]:
                place = macros.places.get(key) or macros.places["submit_file"]
                raise Absent(place, f"there is no input {text.some(missing)}")

    def _eviction(self, macros: Macros) -> None:
        when, place = macros.command("when_to_transfer_output")
        if when.upper() == "ON_EXIT_OR_EVICT":
            self._note(place, "ON_EXIT_OR_EVICT works as ON_EXIT, so an evicted job starts without its files")

    def _note_ignored(self, macros: Macros) -> None:
        for key in [name for name in macros.table if name not in self._keys]:
            self._keys.add(key)
            if key.startswith(_POLICIES):
                self._note(macros.places.get(key), f"{key} is ignored, which may change what the job does")
            elif key.startswith(_MEANINGLESS) or key in macros.attributes:
                self._found.ignored[job.spelling(key, macros)] = None
