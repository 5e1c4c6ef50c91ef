"""Starts the parts of a node: its scripts, its job, or its sub-DAG."""

import contextlib
import os

from msgspec.structs import replace

from actorsched.actors import Actor, Pid
from actorsched.dagman import check, report
from actorsched.dagman.core.engine import BY_THE_USER
from actorsched.dagman.core.events import RunScript
from actorsched.dagman.dag_files import reader
from actorsched.dagman.journal import JournalFile, RunHistory
from actorsched.dagman.journal_format import Nested, Queued
from actorsched.dagman.progress import REMOVED, SUBMIT_FAILED, PartResult
from actorsched.dagman.running import leftovers, script_macros
from actorsched.dagman.running.batch import Batch, BatchSettings
from actorsched.dagman.running.messages import CLUSTER, HOST
from actorsched.dagman.running.preparing import Preparer
from actorsched.dagman.running.program import DebugFile, Invocation
from actorsched.dagman.running.run import ParentRun, Run
from actorsched.dagman.running.strays import MARK
from actorsched.dagman.text import DEEPEST, Mistake
from actorsched.dagman.workflow import inner_request
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.os_text import to_os

NOT_STARTED = PartResult(REMOVED, "it was cancelled")


class Parts:
    """Each method returns what is to be started, or else the result at once."""

    def __init__(self, run: Run, manager: Pid) -> None:
        self._run, self._nodes = run, run.workflow.nodes
        self._preparer = Preparer(run.workflow, run.request, run.environment, run.context, run.note)
        fail_fast = run.workflow.settings.remove_job_list_on_failure
        self._batches = BatchSettings(manager, self._preparer.root, fail_fast)
        self._env = {
            to_os(name): to_os(value) for name, value in (run.environment | {MARK: run.mark}).items()
        }

    def script(self, order: RunScript) -> Invocation:
        run, node, kind = self._run, self._nodes[order.node], order.progress.state.name
        argv = script_macros.fill(
            order.script, node, order.progress, order.macros | {"$DAGID": run.began.number}
        )
        debug = None
        if order.script.debug:
            file, streams = order.script.debug
            debug = DebugFile(os.path.join(node.folder, file), streams, f"*** Node={node.name} Type={kind}")
        env = self._env | {b"PWD": to_os(node.folder)}
        return Invocation(argv, node.folder, env, debug=debug, may_linger=True)

    def job(self, at: int, attempt: int, given: dict[str, str], is_stopped: bool) -> Actor | PartResult:
        run, name = self._run, self._nodes[at].name
        known = run.journal.history.jobs.get(name)
        known = known if known and known.queued.attempt == attempt else None
        if known and known.first:
            return Batch(known, None, CLUSTER, self._batches)
        if is_stopped and (known is None or known.first == 0):
            return NOT_STARTED
        cluster = known.queued.cluster if known else run.context.next_cluster_number()
        given = given | {"cluster": str(cluster), "retry": str(attempt), "dagmanjobid": str(run.began.number)}
        try:
            prepared = self._preparer.prepare(at, given)
        except Mistake as mistake:
            return PartResult(SUBMIT_FAILED, f"its job could not be submitted: {mistake}")
        if not (submissions := prepared.submissions):
            run.say(f"node {name} has nothing to queue, and so succeeds")
            return PartResult(0, cluster=cluster)
        queued = Queued(name, attempt, cluster, prepared.logs, [new.spec.error for new in submissions])
        if known is None or known.queued != queued:
            run.journal.add([queued])
        key = run.key(name, attempt, len(submissions))
        submit = Submit(key, prepared.environment, submissions, resent=run.is_resumed)
        return Batch(
            run.journal.history.jobs[name], submit, HOST if prepared.on_host else CLUSTER, self._batches
        )

    def subdag(self, at: int, attempt: int, is_stopped: bool) -> Run | PartResult:
        run, node = self._run, self._nodes[at]
        parent = ParentRun(run.dag, run.mark, (*run.path, node.name), run.key(node.name, attempt).hex())
        request = inner_request(run.request, node)
        request = replace(
            request, force=run.began.force and not attempt, name=self._preparer.job_name(node.name)
        )
        try:
            if len(run.path) >= DEEPEST:
                raise Mistake(node.place, f"sub-DAGs are nested deeper than the limit of {DEEPEST} levels")
            # This comes before the journal, which would be left beside a file that is not there.
            if not is_stopped:
                workflow = reader.read(request, run.environment)
            elif node.name not in run.journal.history.nested:
                return NOT_STARTED
            with contextlib.ExitStack() as on_failure:
                history = (journal := JournalFile(request.files[0])).history
                on_failure.callback(journal.close)
                caller = history.attached and history.attached.caller
                if history.finished and caller == parent.key:
                    return result_of(history)  # It ended just before we were interrupted.
                if is_stopped:
                    if not history.is_unfinished:
                        return NOT_STARTED
                    workflow = leftovers.workflow_to_stop(request, run.environment, history)
                elif not history.is_unfinished:
                    check.inspect(workflow, request, run.environment)
                run.journal.add([Nested(node.name, request.files[0], request.folder)])
                inner = Run(request, workflow, journal, run.environment, run.context, parent)
                on_failure.pop_all()
                return inner
        except BadInput as error:
            return PartResult(1, f"its sub-DAG could not start: {error}", exits=(1,))


def result_of(history: RunHistory) -> PartResult:
    """A sub-DAG's result stands for that of its node's job."""
    assert history.finished is not None and history.began is not None
    # After a cancel its FINAL node may succeed, but a node marked DONE would never do the rest.
    code = history.finished.code or (BY_THE_USER.code if history.was_cancelled else 0)
    words = "\n".join(report.failures(history)[:40])
    return PartResult(code, f"its sub-DAG {report.verdict(history)}", words, history.began.number, (code,))
