"""`dag run` and `dag cancel`, from the files to the exit code."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

from msgspec import Struct

from actorsched.client.local import TemporaryCluster
from actorsched.client.remote import Remote
from actorsched.dagman import check, journal, report, rescue, text
from actorsched.dagman.dag_files import reader
from actorsched.dagman.journal import JournalFile, RunHistory
from actorsched.dagman.journal_format import Cluster
from actorsched.dagman.progress import NodeState
from actorsched.dagman.running import leftovers, tree
from actorsched.dagman.running.context import Context, Terminal, choose_counter_path
from actorsched.dagman.running.run import Run, dagman_log_of
from actorsched.dagman.settings import DagRequest
from actorsched.dagman.workflow import Workflow
from actorsched.nodes.protocol.errors import ActorschedError, BadInput, NoDistributor
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.protocol.up_files import is_up

WARNINGS_SHOWN = 10


class RunEnding(Struct, frozen=True):
    history: RunHistory
    signals: list[int]


class WorkflowLauncher(Struct, frozen=True):
    locator: Locator | None  # None asks for a temporary cluster.
    state_folder: str
    terminal: Terminal
    slots: int | None = None  # The temporary cluster has this many.

    def run(self, request: DagRequest) -> RunEnding:
        with _refusal_logged(request):
            workflow = reader.read(request, os.environ)
        with contextlib.closing(JournalFile(request.files[0])) as record, contextlib.ExitStack() as stack:
            history = record.history
            starts_over = request.force or request.rescue_number or request.rescue_file
            if history.is_unfinished and (starts_over or history.was_cancelled):
                ending = self._wind_up(record, removals=2)
                if ending.signals:
                    return ending
            with _refusal_logged(request):
                notes = self._inspect(request, workflow, history)
                context = stack.enter_context(self._context(self.locator, request))
                self._check_resumable(history, request, context.cluster)
                run = Run(request, workflow, record, os.environ, context)
            for line in notes:
                run.say(line)
            return _execute(run, 0)

    def cancel(self, dag: str) -> RunEnding:
        """It returns when it has stopped, whether its manager is alive or not."""
        began, pause = journal.read(dag).began, 0.02
        for looks in itertools.count():
            if not (history := journal.read(dag)).is_running or history.began != began:
                break
            if not looks or history.stopped is None:
                # The request is a file, since the manager may be on another host.
                text.append(f"{dag}.cancel", "")
            if looks == 20:
                self.terminal.say("waiting for its jobs to stop, and for any FINAL node")
            time.sleep(pause := min(1.0, 1.2 * pause))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{dag}.cancel")
        if history.is_running:  # Someone has started it anew already.
            return RunEnding(history, [])
        with contextlib.closing(JournalFile(dag)) as record:  # This waits for its manager to let go.
            return (
                self._wind_up(record, removals=1)
                if record.history.is_unfinished
                else RunEnding(record.history, [])
            )

    def _inspect(self, request: DagRequest, workflow: Workflow, history: RunHistory) -> list[str]:
        """A mistake in a submit file fails only its node, as in DAGMan, so here it is a warning."""
        if history.is_unfinished:
            done = {name for name, progress in history.nodes.items() if progress.state is NodeState.DONE}
        else:
            path, _ = rescue.choose(request, workflow.settings)
            done = set() if path is None else rescue.done_in(path)
        found = check.inspect(workflow, request, os.environ, done)
        warnings = [f"warning: {finding}" for finding in (*found.mistakes, *found.warnings)]
        if len(warnings) > WARNINGS_SHOWN:
            warnings[WARNINGS_SHOWN:] = [
                f"`actorsched dag check` lists {len(warnings) - WARNINGS_SHOWN:,} more warnings"
            ]
        return warnings + [found.ignored_note] * bool(found.ignored)

    def _wind_up(self, record: JournalFile, removals: int) -> RunEnding:
        """It cancels an interrupted run, on the cluster that has its jobs."""
        assert record.history.attached is not None
        request, old = record.history.attached.request, record.history.attached.cluster
        workflow = leftovers.workflow_to_stop(request, os.environ, record.history)
        self._await_end_of(old)
        there = [
            locator
            for locator in (self.locator, Locator(old.folder))
            if locator and _fingerprint(locator) == old.fingerprint
        ]
        with contextlib.ExitStack() as stack:
            try:
                context = stack.enter_context(self._context(there[0] if there else None, request))
            except NoDistributor:
                if record.history.nodes_out:
                    raise
                context = stack.enter_context(self._context(None, request))
            return _execute(Run(request, workflow, record, os.environ, context), removals)

    def _check_resumable(self, history: RunHistory, request: DagRequest, cluster: Cluster) -> None:
        if not history.is_unfinished or history.attached is None:
            return
        before, old, name = history.attached.request, history.attached.cluster, report.title(request)
        if _meaning(before) != _meaning(request):
            how = f"from {before.folder} as `{report.command(history)}`"
            raise BadInput(
                f"an interrupted run of {name} was started {how}; do the same, or start over with --force"
            )
        if old.fingerprint != cluster.fingerprint:
            self._await_end_of(old)
            if history.nodes_out and not old.is_temporary:
                advice = (
                    f"go on there with --dir {old.folder}"
                    if old.folder
                    else "go on there with its join string"
                )
                problem = f"an interrupted run of {name} has jobs on another cluster"
                raise BadInput(f"{problem}; {advice}, or start over with --force")

    def _await_end_of(self, cluster: Cluster) -> None:
        """A temporary one follows its manager, but first gives its jobs their grace time."""
        waited = 0
        while cluster.is_temporary and is_up(cluster.folder or ""):
            time.sleep(0.05)
            if (waited := waited + 1) == 40:
                self.terminal.say("waiting for the jobs of the interrupted run to stop")

    @contextlib.contextmanager
    def _context(self, locator: Locator | None, request: DagRequest) -> Iterator[Context]:
        slots = memory = None
        with contextlib.ExitStack() as stack:
            if is_temporary := locator is None:
                from actorsched.nodes.worker.capacity import usable_cpus, usable_memory

                slots, memory = self.slots or usable_cpus(), usable_memory()
                locator = stack.enter_context(
                    contextlib.closing(TemporaryCluster(["--slots", str(slots)]))
                ).locator
            assert locator is not None
            with contextlib.closing(Remote(locator)) as remote:
                remote.open()
            cluster = Cluster(locator.read().fingerprint, locator.folder, is_temporary)
            counter_path = choose_counter_path(self.state_folder, f"{request.files[0]}.numbers")
            yield Context(locator, cluster, self.terminal, counter_path, slots, memory)


def _execute(run: Run, removals: int) -> RunEnding:
    ending, signals = tree.execute(run, removals)
    history = run.journal.history
    if history.finished is None:
        assert isinstance(ending, ActorschedError)
        run.log.write(str(ending))
        run.log.exiting(3)  # This is DAGMan's "start me again".
        error = ActorschedError(f"{ending}; `{report.command(history)}` takes the run up where it was")
        error.exit_code = ending.exit_code
        raise error
    return RunEnding(history, signals)


@contextlib.contextmanager
def _refusal_logged(request: DagRequest) -> Iterator[None]:
    """Otherwise a wrapper would take the last line of an earlier run for this one's."""
    try:
        yield
    except ActorschedError as error:
        if os.path.isfile(request.files[0]) and not journal.read(request.files[0]).is_running:
            log = dagman_log_of(request)
            log.write(f"ERROR: {error}")
            log.exiting(error.exit_code)
        raise


def _meaning(request: DagRequest) -> object:
    folder = None if request.use_dag_dir else os.path.realpath(request.folder)
    return folder, list(map(os.path.realpath, request.files))


def _fingerprint(locator: Locator) -> str | None:
    try:
        return locator.read().fingerprint
    except ActorschedError:
        return None
