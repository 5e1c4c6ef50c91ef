"""Tells the user when a job waits for something that may never come."""

import contextlib
import logging
import re

from actorsched.client.background.outcomes import Borrow
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import State

log = logging.getLogger("actorsched.client")


def mention(borrow: Borrow, mentioned: set[str], interval: ids.Interval) -> None:
    """Each reason once."""
    with contextlib.suppress(ActorschedError), borrow() as remote:
        info = next(remote.jobs(Selection((interval,), (State.QUEUED,))), None)
        reason = re.sub("^needs ", "it needs ", (info and info.reason) or "")
        if re.match("it needs |.* is drained: ", reason) and reason not in mentioned:
            mentioned.add(reason)
            with forks.guard():  # The buffer of stderr has a lock.
                log.warning("actorsched: job %s waits: %s", ids.show_interval(interval), printable(reason))
