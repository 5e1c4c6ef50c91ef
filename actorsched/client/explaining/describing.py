"""What the command line and the dashboard both say of jobs and workers."""

import re
import shlex
from collections.abc import Iterable, Mapping

from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.requests import JobDetail
from actorsched.nodes.protocol.specs import State

# An array is in the first of these states that any member is in.
_ARRAY_STATES = (
    State.RUNNING,
    State.QUEUED,
    State.WAITING,
    State.HELD,
    State.FAILED,
    State.CANCELLED,
    State.SKIPPED,
)


def is_array(asked_for: ids.Interval, found: JobDetail) -> bool:
    """If so, `found` is only its first member."""
    return asked_for[0] != asked_for[1] and ids.is_member(found.info.first)


def array_state(members: Mapping[State, int]) -> State:
    return next((state for state in _ARRAY_STATES if members[state]), State.SUCCEEDED)


def command(job: JobDetail) -> list[str]:
    """It fills in the placeholders. A function has no command."""
    if job.spec.function is not None:
        return []
    try:
        template = placeholders.template(job.spec, ids.is_member(job.info.first))
        return template.command(template.fields(job.info.first, 1, job.values))
    except (KeyError, ValueError):  # Through the HTTP API, a job can lack the values for its placeholders.
        return list(job.spec.argv)


def parameters(values: Iterable[tuple[str, str]]) -> str:
    return " ".join([f"{name}={shlex.quote(value)}" for name, value in values])


def natural_order(name: str) -> list[object]:
    """It gives a sort key by which node2 comes before node10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]{1,18})", name))]
