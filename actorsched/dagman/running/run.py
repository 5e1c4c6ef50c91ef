"""Opens a run of one workflow: from a rescue file, from nothing, or where an interrupted one was."""

import contextlib
import hashlib
import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct

from actorsched.dagman import report, rescue, text
from actorsched.dagman.journal import JournalFile, this_manager
from actorsched.dagman.journal_format import Attached, Began
from actorsched.dagman.progress import NodeState
from actorsched.dagman.running.context import Context
from actorsched.dagman.running.logs import DagmanLog
from actorsched.dagman.settings import DagRequest
from actorsched.dagman.text import Mistake
from actorsched.dagman.workflow import Workflow


def dagman_log_of(request: DagRequest, on_failure: Callable[[str], None] = lambda _: None) -> DagmanLog:
    folder, name = os.path.split(request.files[0])
    return DagmanLog(os.path.join(request.log_folder or folder, f"{name}.dagman.out"), on_failure)


class ParentRun(Struct, frozen=True):
    """This is all that a sub-DAG knows of the run that started it."""

    dag: str
    mark: str
    path: tuple[str, ...]  # These nodes lead to the sub-DAG.
    key: str  # It names the attempt of the last of them.


class Run:
    """Once it is open, it belongs to its manager alone."""

    def __init__(
        self,
        request: DagRequest,
        workflow: Workflow,
        journal: JournalFile,
        environment: Mapping[str, str],
        context: Context,
        parent: ParentRun | None = None,
    ) -> None:
        """It raises Mistake or OSError."""
        self.request, self.workflow, self.journal, self.context = request, workflow, journal, context
        self.environment = {**environment, **workflow.environment}
        self.parent, self.path = parent, parent.path if parent else ()
        self.log = dagman_log_of(request, self.note)
        self.dag = request.files[0]
        self.halt_file, self.cancel_file = f"{self.dag}.halt", f"{self.dag}.cancel"
        self.nodes_log = f"{self.dag}.nodes.log"
        self._noted: set[str] = set()
        self.is_resumed = journal.history.is_unfinished
        self.log.write(f"**** actorsched dag pid {os.getpid()} STARTING UP: {report.title(request)}")
        if request.environment:  # It may hold secrets, and both files come to quote it.
            self.log.flush()
            for path in filter(os.path.isfile, (journal.path, self.log.path)):
                with contextlib.suppress(OSError):  # Not every filesystem has modes.
                    os.chmod(path, 0o600)
        records = [] if self.is_resumed else [self._begin()]
        names = [node.name for node in workflow.visible]
        key = parent.key if parent else ""
        Path(self.cancel_file).unlink(missing_ok=True)
        journal.add([*records, Attached(this_manager(), request, context.cluster, names, key)])
        journal.sync()
        assert journal.history.began is not None
        self.began = journal.history.began
        self.mark = parent.mark if parent else self.began.run
        if self.is_resumed:
            self._resume()

    def key(self, *parts: object) -> bytes:
        """The key is the same in every manager that takes up this run, and in no other run."""
        return hashlib.sha256(ascii((self.began.run, *parts)).encode()).digest()[:16]

    def say(self, line: str) -> None:
        self.log.write(line)
        self.context.terminal.say(f"{report.title(self.request)}: {line}" if self.parent else line)

    def note(self, line: str) -> None:
        """It says each line only once."""
        if line not in self._noted:
            self._noted.add(line)
            self.say(line)

    def _begin(self) -> Began:
        path, outdated = rescue.choose(self.request, self.workflow.settings)
        if path is not None:
            skipped, last = rescue.apply(path, self.workflow), self.journal.history.finished
            stale = ", although the last run succeeded" if last and last.code == 0 else ""
            what = f"{len(skipped):,} of {len(self.workflow.visible):,} nodes as done"
            what += f" ({text.some(skipped)})" * bool(skipped)
            self.say(f"the rescue file {text.shown(path)} skips {what}{stale}; --force runs them all")
        for old in outdated:
            os.replace(old, f"{old}.old")
        if outdated:
            self.say(f"renamed to .old: {text.some([text.shown(old) for old in outdated])}")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.halt_file)
            self.say(f"removed the halt file of an earlier run, {shlex.quote(text.shown(self.halt_file))}")
        Path(self.nodes_log).unlink(missing_ok=True)
        self.journal.start_anew()
        return Began(
            os.urandom(16).hex(), self.context.next_cluster_number(), time.time(), path, self.request.force
        )

    def _resume(self) -> None:
        # The first has its RETRY lines. The second is there if DAGMan has run the workflow meanwhile.
        latest = rescue.latest_since(self.request, self.began.at)
        for path in filter(None, (self.began.rescue, latest)):
            with contextlib.suppress(Mistake):  # The DAG may have been edited, and the journal knows enough.
                rescue.apply(path, self.workflow)
        counts = Counter(node.state for node in self.journal.history.nodes.values())
        line = f"taking up the interrupted run, with {counts[NodeState.DONE]:,} of "
        line += f"{len(self.workflow.visible):,} nodes done"
        if failed := counts[NodeState.FAILED]:
            line += f" and {failed:,} failed; what failed runs again only in the run after this one"
        self.say(line)
