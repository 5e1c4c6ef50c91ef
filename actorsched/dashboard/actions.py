"""What the page's buttons do. Each is answered with a sentence."""

from actorsched.client.remote import Remote
from actorsched.dashboard import jobs
from actorsched.dashboard.query import Json
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages import cluster
from actorsched.nodes.protocol.messages.requests import Change, Verb
from actorsched.nodes.protocol.messages.work import Message
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.transport import json_form
from actorsched.nodes.protocol.wording import plural


class _OnJobs(Message, frozen=True):
    jobs: str  # The text is as in the search box.
    states: tuple[State, ...] = ()


class CancelAction(_OnJobs, frozen=True, tag="Cancel"):
    pass


class RetryAction(_OnJobs, frozen=True, tag="Retry"):
    pass


def perform(remote: Remote, body: bytes) -> Json:
    try:
        action = json_form.decode(body, CancelAction | RetryAction | cluster.Drain | cluster.Resume)
    except ValueError as error:
        raise BadInput(f"that cannot be done: {error}") from None
    return {"message": _perform(remote, action)}


def _perform(remote: Remote, action: CancelAction | RetryAction | cluster.Drain | cluster.Resume) -> str:
    match action:
        case CancelAction(search, states):
            count = remote.change(Change(Verb.CANCEL, jobs.selection(search, states))).jobs
            return f"Cancelled {plural(count, 'job')}." if count else "No job was left to cancel."
        case RetryAction(search, states):
            done = remote.retry(jobs.selection(search, states), {})
            more = f", and {done.dependents:,} that had been skipped" * bool(done.dependents)
            blocked = done.blocked - done.stranded
            left = f" {blocked:,} stay skipped until what they need is retried." * bool(blocked)
            left += f" {done.stranded:,} need a failed job that has been forgotten." * bool(done.stranded)
            what = f"Retrying {plural(done.jobs, 'job')}{more}" if done.jobs else "No job was retried"
            return f"{what}.{left}"
    affected = remote.ask(action, cluster.Affected)
    what = action.worker if action.gpu is None else f"GPU {action.gpu} of {action.worker}"
    if isinstance(action, cluster.Resume):
        return f"Resumed {what}." if affected.changed else f"{what} was not drained."
    fate = f"; {plural(affected.running, 'job')} will {'be evicted' if action.now else 'finish first'}"
    return f"Drained {what}{fate if affected.running else ''}."
