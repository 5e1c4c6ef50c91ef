"""Users' requests that change the queue, step by step: each may need the store, or bear on a million jobs."""

from collections.abc import Hashable
from typing import NamedTuple

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Change, Changed, Refused, Submit, Submitted, Verb
from actorsched.nodes.scheduling.events import Consult, Revive, Revived, SubmittedBefore, Vetted
from actorsched.nodes.scheduling.jobs import pieces, retries
from actorsched.nodes.scheduling.jobs.commands import Commands, Tally, Updater, updater
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies, Unsuccessful
from actorsched.nodes.scheduling.jobs.selections import matching
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.jobs.watches import Watches
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.long_events import Steps

RECALL_PATIENCE = 5.0  # A worker keeps a job that has its slot, also while that waits for its inputs.


class _Waiting(NamedTuple):
    """A change that is answered once workers have said whether its jobs had started."""

    reply: object
    verb: Verb
    updated: Updater
    tally: Tally
    until: float


class Requests:
    def __init__(
        self, table: Table, commands: Commands, dependencies: Dependencies, watches: Watches, journal: Journal
    ) -> None:
        self._table, self._commands, self._dependencies = table, commands, dependencies
        self._watches, self._journal = watches, journal
        self._waiting: list[_Waiting] = []

    def on_submit(self, connection: Hashable, reply: object, submit: Submit, disk_full: bool) -> Steps:
        if needs_the_store(submit):
            return self.vet_and_submit(connection, reply, submit, disk_full)
        return self.submit(connection, reply, submit, {}, disk_full)

    def vet_and_submit(self, connection: Hashable, reply: object, submit: Submit, disk_full: bool) -> Steps:
        """No job can finish between what the store says and our acting on it."""
        match (yield Consult(submit)):
            case SubmittedBefore(first_number):
                self._commands.keys.remember(submit, first_number)
                yield from self.submit(connection, reply, submit, {}, disk_full)
            case Vetted(unsuccessful):
                yield from self.submit(connection, reply, submit, unsuccessful, disk_full)
            case answer:
                self._journal.send_now(reply, answer)

    def submit(
        self, connection: Hashable, reply: object, submit: Submit, unsuccessful: Unsuccessful, disk_full: bool
    ) -> Steps:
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
        for piece in pieces.of_selection(request.selection, self._table):
            self._commands.change(Change(request.verb, piece), updated, tally)
            yield pieces.PIECE
        if tally.recalled:
            until = self._journal.now + RECALL_PATIENCE
            self._waiting.append(_Waiting(reply, request.verb, updated, tally, until))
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
        jobs = [ids.clip(span.ids, part).start for span, part in matching(request.selection, self._table)]
        if jobs and not any(map(ids.is_member, jobs)):
            raise BadInput(
                f"--max-running limits the members of one array, and job {ids.show(jobs[0])} is a "
                "single job; submit such jobs together, with --array, --sweep or --commands"
            )

    def revive(self, reply: object, revive: Revive) -> Steps:
        """Carries out one page of a retry. All that was decided before must have gone to the store."""
        if isinstance(revived := (yield from retries.retry(revive)), Revived):
            self._dependencies.on_committed()  # The store had saved it all, or it would not have got to this.
            for piece in pieces.of_saved(revived.saved):
                self._table.restore(piece)
                yield len(piece.jobs)
            submissions = self._table.submissions
            changed = [submissions[row.number] for row in revived.saved.submissions]
            yield from self._dependencies.reconsider(submissions.values() if revived.has_waiters else changed)
        self._journal.send_now(reply, revived)


def needs_the_store(submit: Submit) -> bool:
    """Whether it may have been saved already, or refers to earlier jobs or to large arguments."""
    return submit.resent or any(
        new.blobs
        or ((new.after or new.after_any) and not all(map(ids.is_provisional, new.after + new.after_any)))
        for new in submit.submissions
    )
