"""Starts the parts of a node: its scripts, its job, or its sub-DAG."""

import contextlib
import os
from collections.abc import Callable

from msgspec.structs import replace

from actorsched.actors import Actor, Pid
from actorsched.dagman import check, report
from actorsched.dagman.core.engine import BY_THE_USER
from actorsched.dagman.core.events import RunScript
from actorsched.dagman.dag_files import reader
from actorsched.dagman.journal import History, JournalFile
from actorsched.dagman.journal_format import Nested, Queued
from actorsched.dagman.progress import REMOVED, SUBMIT_FAILED, Result
from actorsched.dagman.running import leftovers, logs, script_macros
from actorsched.dagman.running.batch import Batch, Surroundings, last_words
from actorsched.dagman.running.messages import Exited
from actorsched.dagman.running.preparing import Preparer
from actorsched.dagman.running.program import Invocation, Program
from actorsched.dagman.running.run import Run
from actorsched.dagman.running.strays import MARK
from actorsched.dagman.text import DEEPEST, Mistake
from actorsched.dagman.workflow import inner_request
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.os_text import to_os

LINK, HOST = "link", "host"
NOT_STARTED = Result(REMOVED, "it was cancelled")


class Parts:
    """Each method returns what is to be started, or else the result at once."""

    def __init__(self, run: Run, manager: Pid) -> None:
        self._run, self._nodes = run, run.workflow.nodes
        self._preparer = Preparer(run.workflow, run.request, run.environment, run.context, run.note)
        fail_fast = run.workflow.settings.remove_job_list_on_failure
        event_logs = logs.EventLogs(run.nodes_log, run.is_resumed, run.note)
        self._around = Surroundings(manager, self._preparer.root, event_logs, fail_fast)
        self._env = {to_os(name): to_os(it) for name, it in (run.environment | {MARK: run.mark}).items()}

    def script(self, order: RunScript, on_result: Callable[[Result], None]) -> Actor:
        run, node, kind = self._run, self._nodes[order.node], order.progress.state.name
        argv = script_macros.fill(
            order.script, node, order.progress, order.macros | {"$DAGID": run.began.number}
        )
        debug = None
        if order.script.debug:
            file, streams = order.script.debug
            debug = os.path.join(node.folder, file), streams, f"*** Node={node.name} Type={kind}"

        def on_exit(exited: Exited) -> None:
            assert exited.status is not None
            if (job := order.progress.result) is not None and kind == "POST":
                last = max(0, job.cluster), max(0, len(job.exits) - 1)
                self._around.event_logs.write([(None, logs.post_ended(last, node.name, exited.status))])
            reason = f"its {kind} script {argv[0]} {exited.reason}"
            on_result(Result(exited.status, reason, last_words(exited.stderr)))

        run.logbook.write(f"Running the {kind} script of node {node.name}")
        env = self._env | {b"PWD": to_os(node.folder)}
        return Program(Invocation(argv, node.folder, env, debug=debug, may_linger=True), 0, on_exit)

    def job(self, at: int, attempt: int, given: dict[str, str], is_doomed: bool) -> Actor | Result:
        run, name = self._run, self._nodes[at].name
        known = run.journal.history.jobs.get(name)
        known = known if known and known.queued.attempt == attempt else None
        if known and known.first:
            return Batch(known, None, LINK, self._around)
        if is_doomed and (known is None or known.first == 0):
            return NOT_STARTED
        cluster = known.queued.cluster if known else next(run.context.numbers)
        given = given | {"cluster": str(cluster), "retry": str(attempt), "dagmanjobid": str(run.began.number)}
        try:
            prepared = self._preparer.prepare(at, given)
        except Mistake as mistake:
            return Result(SUBMIT_FAILED, f"its job could not be submitted: {mistake}")
        if not (submissions := prepared.submissions):
            run.say(f"node {name} has nothing to queue, and so succeeds")
            return Result(0, cluster=cluster)
        queued = Queued(name, attempt, cluster, prepared.logs, [it.spec.error for it in submissions])
        if known is None or known.queued != queued:
            run.journal.add([queued])
        key = run.key(name, attempt, len(submissions))
        submit = Submit(
            key, prepared.environment, submissions, follow=not run.is_resumed, resent=run.is_resumed
        )
        return Batch(run.journal.history.jobs[name], submit, HOST if prepared.on_host else LINK, self._around)

    def subdag(self, at: int, attempt: int, is_doomed: bool) -> Run | Result:
        run, node = self._run, self._nodes[at]
        request = inner_request(run.request, node)
        request = replace(
            request, force=run.began.force and not attempt, name=self._preparer.job_name(node.name)
        )
        try:
            if len(run.path) >= DEEPEST:
                raise Mistake(node.place, f"sub-DAGs are nested deeper than the limit of {DEEPEST} levels")
            if not is_doomed:  # Before the journal, which would be left beside a file that is not there.
                workflow = reader.read(request, run.environment)
            elif node.name not in run.journal.history.nested:
                return NOT_STARTED
            with contextlib.ExitStack() as on_failure:
                history = (journal := JournalFile(request.files[0])).history
                on_failure.callback(journal.close)
                caller = history.attached and history.attached.caller
                if history.finished and caller == run.key(node.name, attempt).hex():
                    return result_of(history)  # It ended just before we were interrupted.
                if is_doomed:
                    if not history.is_unfinished:
                        return NOT_STARTED
                    workflow = leftovers.workflow_to_stop(request, run.environment, history)
                elif not history.is_unfinished:
                    check.inspect(workflow, request, run.environment)
                run.journal.add([Nested(node.name, request.files[0], request.folder)])
                inner = Run(
                    request, workflow, journal, run.environment, run.context, (run, node.name, attempt)
                )
                on_failure.pop_all()
                return inner
        except BadInput as error:
            return Result(1, f"its sub-DAG could not start: {error}", exits=(1,))


def result_of(history: History) -> Result:
    """Of a sub-DAG, as that of its node's job."""
    assert history.finished is not None and history.began is not None
    # After a cancel its FINAL node may succeed, but a node marked DONE would never do the rest.
    code = history.finished.code or (BY_THE_USER.code if history.was_cancelled else 0)
    words = "\n".join(report.failures(history)[:40])
    return Result(code, f"its sub-DAG {report.verdict(history)}", words, history.began.number, (code,))
