"""A store in the test's own process, filled with made-up rows."""

import contextlib
import os
from collections import Counter

from actorsched.nodes.distributor.store.store import Store
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import AttemptInfo, Refused, Retry
from actorsched.nodes.protocol.messages.work import Output
from actorsched.nodes.protocol.specs import FINISHED, Options, Outcome, Spec, State
from actorsched.nodes.scheduling.events import AskStore, Committed, RetryPage
from actorsched.nodes.scheduling.jobs import retries
from actorsched.nodes.scheduling.records import Changes, JobRow, SubmissionRow, environment_digest

ENVIRONMENT = b"\x80"


@contextlib.contextmanager
def opened(folder, **options):
    """Gives the function that asks it something."""
    store = Store(str(folder), confirm=lambda: None, **options)

    def ask(request):
        if isinstance(reply := store.handle(request), Refused):
            raise reply.error()
        return reply

    try:
        store.open()
        yield ask
    finally:
        store.close()


def retry(ask, selection):
    """Has a retry decided as the scheduler would, and returns its `Retried`."""
    steps, answer = retries.retry(RetryPage(Retry(os.urandom(8), selection), -1)), None
    try:
        while True:
            step = steps.send(answer)
            answer = ask(step.request) if isinstance(step, AskStore) else None
    except StopIteration as done:
        return done.value.retried


def job_row(jobs, state, attempt=0, finished=1.0):
    finished = finished if state in FINISHED else None
    return JobRow(jobs[0], jobs[-1], jobs.step, state, attempt, None, 0, 0, False, None, None, finished, None)


def save(ask, names, jobs, attempts=(), output=(), environment=ENVIRONMENT):
    """`names` are the submissions' names, by number."""
    digest, counts = environment_digest(environment), Counter()
    submissions = [
        SubmissionRow(number, 1.0, digest, Spec(name, ("true",), "/"), Options())
        for number, name in names.items()
    ]
    for row in jobs:
        counts[row.state] += len(row.ids)
    changes = Changes(
        1, {digest: environment}, submissions, jobs, list(attempts), list(output), counts=counts
    )
    assert isinstance(ask(changes), Committed)


def single(number):
    return ids.whole(number)[1]


def save_singles(ask, numbers, state=State.SUCCEEDED, data=b"hello\n", **more):
    jobs = [single(number) for number in numbers]
    ran = jobs if state is State.SUCCEEDED else []
    save(
        ask,
        {number: f"job-{number}" for number in numbers},
        [job_row(range(job, job + 1), state, attempt=int(bool(ran))) for job in jobs],
        [AttemptInfo(job, 1, "w", 1.0, 2.0, Outcome.SUCCEEDED, stdout_size=len(data)) for job in ran],
        [Output(job, 1, 1, 0, data) for job in ran],
        **more,
    )
