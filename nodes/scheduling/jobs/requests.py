"""Users' requests that change the queue, step by step: each may need the store, or bear on a million jobs."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import NamedTuple

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Change, Changed, Refused, Submit, Submitted, Verb
from actorsched.nodes.scheduling.events import AskStore, RetriedPage, RetryPage, SubmitFacts, SubmittedBefore
from actorsched.nodes.scheduling.jobs import retries
from actorsched.nodes.scheduling.jobs.commands import Commands, Tally, Updater, updater
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies, Unsuccessful
from actorsched.nodes.scheduling.jobs.selections import in_pieces, matching
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.jobs.watches import Watches
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.long_events import PIECE, Steps
from actorsched.nodes.scheduling.records import Saved

RECALL_PATIENCE = 5.0  # A worker keeps a job that has its slot, also while that waits for its inputs.


class _PendingChange(NamedTuple):
    """A change that is answered once workers have said whether its jobs had started."""

    reply: object
    verb: Verb
    updated: Updater
    tally: Tally
    until: float


class Requests:
    def __init__(
        self,
        table: JobTable,
        commands: Commands,
        dependencies: Dependencies,
        watches: Watches,
        journal: Journal,
    ) -> None:
        self._table, self._commands, self._dependencies = table, commands, dependencies
        self._watches, self._journal = watches, journal
        self._waiting: list[_PendingChange] = []

    def submit(self, connection: Hashable, reply: object, submit: Submit, disk_full: bool) -> Steps:
        """No job can finish between what the store says and our acting on it."""
        unsuccessful: Unsuccessful = {}
        if _needs_the_store(submit):
            match (yield AskStore(submit)):
                case SubmittedBefore(first_number):
                    self._commands.keys.remember(submit, first_number)
                case SubmitFacts() as facts:
                    unsuccessful = facts.unsuccessful
                case refusal:
                    self._journal.send_now(reply, refusal)
                    return
        # On a full disk a commit may wait for long. A submit is then refused, or was saved before.
        send = self._journal.send_now if disk_full else self._journal.send
        send(reply, answer := self._commands.submit(submit, unsuccessful, disk_full))
        yield from self._dependencies.settle()
        if submit.follow and isinstance(answer, Submitted):
            yield from self._watches.follow_submitted(connection, submit, answer.first_number)

    def change(self, reply: object, request: Change) -> Steps:
        try:
            updated = updater(request.options)
            self._refuse_what_has_no_effect(request)
        except BadInput as error:
            self._journal.send(reply, Refused(str(error)))
            return
        tally = Tally()
        for piece in in_pieces(request.selection, self._table):
            self._commands.change(Change(request.verb, piece), updated, tally)
            yield PIECE
        if tally.recalled:
            until = self._journal.now + RECALL_PATIENCE
            self._waiting.append(_PendingChange(reply, request.verb, updated, tally, until))
        else:
            self._journal.send(reply, Changed(tally.jobs, tally.running))

    def answer_those_that_waited(self) -> None:
        for change in self._waiting:
            tally, is_overdue = change.tally, self._journal.now >= change.until
            self._commands.settle(change.verb, change.updated, tally, is_overdue)
            if not tally.recalled:
                self._journal.send(change.reply, Changed(tally.jobs, tally.running))
        self._waiting = [change for change in self._waiting if change.tally.recalled]

    def _refuse_what_has_no_effect(self, request: Change) -> None:
        if request.options.get("max_running") is None:
            return
        jobs = [
            ids.clip(job_range.ids, part).start
            for job_range, part in matching(request.selection, self._table)
        ]
        if jobs and not any(map(ids.is_member, jobs)):
            raise BadInput(
                f"--max-running limits the members of one array, and job {ids.show(jobs[0])} is a "
                "single job; submit such jobs together, with --array, --sweep or --commands"
            )

    def retry_page(self, reply: object, retry_page: RetryPage) -> Steps:
        """Carries out one page of a retry. All that was decided before must have gone to the store."""
        if isinstance(retried := (yield from retries.retry(retry_page)), RetriedPage):
            self._dependencies.on_committed()  # The store had saved it all, or it would not have got to this.
            for piece in _saved_in_pieces(retried.saved):
                self._table.restore(piece)
                yield len(piece.jobs)
            submissions = self._table.submissions
            changed = [submissions[row.number] for row in retried.saved.submissions]
            yield from self._dependencies.reconsider(submissions.values() if retried.has_waiters else changed)
        self._journal.send_now(reply, retried)


def _needs_the_store(submit: Submit) -> bool:
    """Whether it may have been saved already, or refers to earlier jobs or to large arguments."""
    return submit.resent or any(
        new.blobs
        or ((new.after or new.after_any) and not all(map(ids.is_provisional, new.after + new.after_any)))
        for new in submit.submissions
    )


def _saved_in_pieces(saved: Saved) -> Iterator[Saved]:
    """The rows must be in order. A piece has all the jobs of its submissions."""
    done = 0
    for at in range(0, len(saved.submissions), PIECE):
        rows = saved.submissions[at : at + PIECE]
        end = bisect_left(saved.jobs, (rows[-1].number + 1) << ids.BITS, key=attrgetter("first"))
        environments = {row.environment: saved.environments[row.environment] for row in rows}
        yield Saved(environments=environments, submissions=rows, jobs=saved.jobs[done:end])
        done = end
