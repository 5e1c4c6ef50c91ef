"""Jobs and submissions as rows, for `jobs`, `status` and `top`."""

from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.terminal.tables import Row
from actorsched.nodes.protocol.messages.live_views import SubmissionInfo
from actorsched.nodes.protocol.messages.requests import JobInfo
from actorsched.nodes.protocol.specs import State

HEADER = "ID", "NAME", "STATE", "TIME", "WORKER", "PARAMETERS", "REASON"


def submission_row(screen: Screen, it: SubmissionInfo, now: float, note: str | None = None) -> Row:
    if not it.is_array:
        return it.number, *cells(screen, it, now), None, it.reason
    return it.number, it.name, joined("; ", [display.counts(it.counts, screen), note, it.reason])


def cells(screen: Screen, it: JobInfo | SubmissionInfo, now: float) -> Row:
    """From NAME to WORKER."""
    return it.name, screen.state(it.state), time_taken(it, now), it.worker


def time_taken(it: JobInfo | SubmissionInfo, now: float) -> str | None:
    if it.state is State.RUNNING and it.started:
        return display.ticking(now - it.started)
    return display.seconds(it.run_time)
