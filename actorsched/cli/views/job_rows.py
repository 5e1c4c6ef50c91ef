"""Jobs and submissions as rows, for `jobs`, `status` and `top`."""

from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.terminal.tables import Row
from actorsched.nodes.protocol.messages.live_views import SubmissionInfo
from actorsched.nodes.protocol.messages.requests import JobInfo
from actorsched.nodes.protocol.specs import State

HEADER = "ID", "NAME", "STATE", "TIME", "WORKER", "PARAMETERS", "REASON"


def submission_row(screen: Screen, submission: SubmissionInfo, now: float, note: str | None = None) -> Row:
    if not submission.is_array:
        return submission.number, *cells(screen, submission, now), None, submission.reason
    return (
        submission.number,
        submission.name,
        joined("; ", [display.counts(submission.counts, screen), note, submission.reason]),
    )


def cells(screen: Screen, info: JobInfo | SubmissionInfo, now: float) -> Row:
    """It gives the cells from NAME to WORKER."""
    return info.name, screen.state(info.state), time_taken(info, now), info.worker


def time_taken(info: JobInfo | SubmissionInfo, now: float) -> str | None:
    if info.state is State.RUNNING and info.started:
        return display.ticking(now - info.started)
    return display.seconds(info.run_time)
