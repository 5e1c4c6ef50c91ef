"""Why a job has not finished, in a sentence, and the command that would help."""

import shlex

from msgspec.structs import replace

from actorsched.client.explaining import allocator_outlook
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Standing, WhyUnfinished
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import NOT_STARTED
from actorsched.nodes.protocol.transport.access import state_folder

JOBS_LOOKED_AT = 20  # The search for an obstacle looks at this many.


def obstacle(remote: Remote, selection: Selection, is_local: bool = False) -> str | None:
    """It says why one of the first jobs, or what it waits for, has no worker or needs the user."""
    if is_local and all(worker.state == "starting" for worker in remote.workers()):
        return None  # The worker of a --local cluster is on its way.
    for info in remote.first_jobs(replace(selection, states=NOT_STARTED), JOBS_LOOKED_AT):
        if (standing := remote.ask(WhyUnfinished(info.first), Standing)).wants in ("user", "worker"):
            text, command = _in_words(info.first, standing := _with_outlook(remote, standing))
            if remote.locator.folder not in (None, state_folder(None)):  # The user gave --local or --dir.
                command += f" --dir {shlex.quote(str(remote.locator.folder))}"
            return text if standing.wants == "time" else f"{text}; try `actorsched {command}`"
    return None


def explain(remote: Remote, job: int) -> tuple[str, str]:
    """It gives the sentence, and the command after "actorsched"."""
    return _in_words(job, _with_outlook(remote, remote.ask(WhyUnfinished(job), Standing)))


def _with_outlook(remote: Remote, standing: Standing) -> Standing:
    if standing.wants in ("worker", "room") and (allocators := remote.allocators()):
        return allocator_outlook.with_outlook(standing, remote.show((standing.job, standing.job)), allocators)
    return standing


def _in_words(job: int, standing: Standing) -> tuple[str, str]:
    text = f"job {ids.show(job)} "
    if standing.awaits is not None:
        text += f"waits for job {ids.show(standing.awaits)}, "
        if standing.job != standing.awaits:
            text += f"and so for job {ids.show(standing.job)}, "
        text += "which "
    return text + standing.text, standing.command
