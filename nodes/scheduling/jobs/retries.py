"""A retry: finished jobs become unfinished again, and so do those that were skipped because of them.

A job comes back only if a new job with its dependencies would not be skipped at once.
"""

from collections import Counter
from collections.abc import Generator
from itertools import groupby
from typing import Any

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Refused, Retried
from actorsched.nodes.protocol.specs import Options, State
from actorsched.nodes.scheduling.events import AskStore, RetriedPage, RetryFacts, RetryPage, SaveRetry
from actorsched.nodes.scheduling.jobs import dependencies
from actorsched.nodes.scheduling.jobs.commands import updater
from actorsched.nodes.scheduling.records import Intent, JobRow, Saved, SubmissionRow


def retry(page: RetryPage) -> Generator[int | AskStore, Any, RetriedPage | Refused]:
    """Reads, decides and writes. The store forgets no job between the read and the write."""
    try:
        updated = updater(page.request.options)
    except BadInput as error:
        return Refused(str(error))
    facts: RetryFacts | Refused = yield AskStore(page)
    if isinstance(facts, Refused):
        return facts

    retried, counts = Saved(environments=facts.saved.environments), Counter[State]()
    left: dict[int, list[JobRow]] = {}  # These did not succeed and stay as they are, by submission.
    jobs = dependents = blocked = stranded = 0
    by_submission = groupby(facts.saved.jobs, lambda row: row.first >> ids.BITS)
    # A job depends only on older ones, so one pass in order of age will do.
    for submission, (number, group) in zip(facts.saved.submissions, by_submission, strict=True):
        rows = list(group)
        selected = sum(len(row.ids) for row in rows if row.first in facts.selected)
        endings = yield from dependencies.bad_endings(submission, facts.unsuccessful, left)
        is_stranded = number in facts.damaged or any(ending.is_forgotten for ending in endings)
        if endings or is_stranded:
            left[number] = [row for row in rows if row.state is not State.SUCCEEDED]
            blocked += selected
            stranded += selected if is_stranded else 0
        else:
            jobs += selected
            dependents += sum(len(row.ids) for row in rows) - selected
            retried.submissions.append(submission)
            for row in rows:
                is_updated = page.request.options and row.first in facts.selected
                options = updated(row.options or submission.options) if is_updated else row.options
                retried.jobs.append(new := _unfinished(row, submission, options))
                counts[row.state] -= len(row.ids)
                counts[new.state] += len(row.ids)
        yield len(rows)

    if isinstance(answer := (yield AskStore(SaveRetry(retried.jobs, counts))), Refused):
        return answer
    return RetriedPage(retried, Retried(jobs, dependents, blocked, stranded), facts.has_waiters, facts.after)


def _unfinished(row: JobRow, submission: SubmissionRow, options: Options | None) -> JobRow:
    """It begins in the state that a new job would, and keeps only its checkpoint and count of attempts."""
    state = State.WAITING if submission.after or submission.after_any else State.QUEUED
    return JobRow(
        first=row.first,
        last=row.last,
        step=row.step,
        state=State.HELD if row.intent is Intent.HOLD else state,
        options=options,
        attempt=row.attempt,
        checkpoint=row.checkpoint,
        checkpoint_stream=row.checkpoint_stream,
        checkpoint_size=row.checkpoint_size,
    )
