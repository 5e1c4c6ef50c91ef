"""What to tell the user whose Ctrl-C has cancelled a map."""

import contextlib
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from actorsched.client.job import Job
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.transport.access import Locator


class CancelledMap(NamedTuple):
    jobs: list[Job]
    is_whole: bool  # Otherwise the rest of its input was never submitted.
    in_chunks: bool
    at: float  # On `time.monotonic`.

    @property
    def intervals(self) -> tuple[ids.Interval, ...]:
        """Of the jobs that have their ids."""
        return tuple(dict.fromkeys(job.interval for job in self.jobs if job.interval))

    def advice(self, locator: Locator | None) -> str | None:
        """There is no locator for a local cluster."""
        if not (name := ids_of(map(ids.show_interval, self.intervals))):
            return None
        retry = f'client.retry("{name}")'
        if locator is not None and (where := _option_for(locator)) is not None:
            retry += f", or `actorsched retry {name.replace(',', ' ')}{where}`"
        lines = [
            f"Ctrl-C cancelled the unfinished calls of map {name}",
            f'collect what finished:  client.results("{name}", return_exceptions=True)',
            f"run the rest again:     {retry}",
            f'then collect them all:  client.results("{name}")',
        ]
        if self.in_chunks:
            lines.append("each result is the list of one chunk")
        if not self.is_whole or len(self.intervals) < len(set(self.jobs)):
            lines.append("these jobs hold only a part of the input")
        if locator is None:
            lines.append("this works until the client is closed, since its local cluster ends with it")
        return "\n  ".join(lines)


def ids_of(jobs: Iterable[str]) -> str:
    """Such as `12`, or `12-14,16`."""
    return ",".join(map(ids.show_interval, ids.merge([ids.parse(job) for job in jobs])))


def _option_for(locator: Locator) -> str | None:
    """What takes a command to that cluster. None if it needs the join string, which is a secret."""
    with contextlib.suppress(BadInput):
        if ((usual := Locator.choose()).folder, usual.join) == (locator.folder, locator.join):
            return ""
    return None if locator.folder is None else f" --dir {shlex.quote(locator.folder)}"
