"""The checks that the store gives back all that was committed, but for what a user has forgotten."""

from msgspec.structs import replace

from actorsched.nodes.distributor.store.tables import Unsound
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import ListJobs, Refused, Selection, ShowJob
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.records import Changes, JobRow, Saved, SubmissionRow
from simulations.seeded.folder import Folder, unbundled
from simulations.seeded.loop import Broken

DURABLE = "acknowledged is durable"


class DurabilityChecks:
    def __init__(self, folder: Folder) -> None:
        self._state_file, self._committed = folder.state_file, folder.store
        self._forgettable: set[int] = set()  # These jobs had finished when a `forget` selected them.

    def on_forget(self, selection: Selection) -> None:
        (interval,) = selection.intervals
        for row in self._committed.rows_in(interval):
            if row.finished is not None and row.state in (selection.states or State):
                self._forgettable.update(ids.clip(row.ids, interval))

    def may_be_forgotten(self, interval: ids.Interval) -> bool:
        return any(interval[0] <= job <= interval[1] for job in self._forgettable)

    def on_retried(self, rows: list[JobRow]) -> None:
        """A job that is unfinished again must be there with its command, whatever was forgotten meanwhile."""
        for row in rows:
            self._forgettable.difference_update(row.ids)
            try:
                answer = self._state_file.ask(ShowJob((row.first, row.first)))
            except Unsound as error:
                raise Broken(DURABLE, f"is retried, but {error}", row.first) from None
            if isinstance(answer, Refused):
                raise Broken(DURABLE, f"is retried, but {answer.message}", row.first)

    def on_load(self, saved: Saved) -> None:
        """A new scheduler must find each unfinished job, and its submission, as the last one saved it."""
        loaded, committed = (
            unbundled(Changes(0, submissions=saved.submissions, jobs=saved.jobs)),
            self._committed,
        )
        jobs = {row.first: row for row in loaded.jobs}
        for job in sorted(jobs.keys() | committed.unfinished.keys()):
            if jobs.get(job) != committed.unfinished.get(job):
                raise Broken(DURABLE, f"is loaded as {jobs.get(job)}, not {committed.jobs.get(job)}", job)
        for row in loaded.submissions:
            asked = committed.submissions[row.number]
            rest = replace(asked, key=None, after=row.after, after_any=row.after_any)
            if _needs(row) != _needs(asked) or row != rest:
                raise Broken(DURABLE, f"is loaded as {row}, not {asked}", ids.whole(row.number)[1])
        if saved.next_number <= max(committed.submissions, default=0):
            raise Broken(DURABLE, f"the number {saved.next_number} is given out again")

    def at_the_end(self) -> None:
        """A listing must show each job with the outcome that was committed."""
        listed: dict[int, State] = {}
        after: int | None = -1
        while after is not None:
            if isinstance(page := self._state_file.ask(ListJobs(Selection(), after=after)), Refused):
                raise Broken(DURABLE, f"the jobs cannot be listed: {page.message}")
            listed |= {job: info.state for info in page.jobs for job in info.jobs}
            after = page.after
        for row in self._committed.jobs.values():
            for job in row.ids:
                state = listed.get(job)
                if state is not row.state and not (state is None and job in self._forgettable):
                    raise Broken(DURABLE, f"has {row.state}, but is listed as {state or 'nothing'}", job)


def _needs(row: SubmissionRow) -> tuple[set[ids.Interval], set[ids.Interval]]:
    """The store keeps neither their order nor their repeats."""
    return set(row.after), set(row.after_any)
