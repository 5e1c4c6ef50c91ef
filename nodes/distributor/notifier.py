"""The notifier actor: it gives each event that the owner should know of to the --notify command.

It notes in the store how far it has got, so a crash can repeat a notice but not lose one.
"""

import json
import logging
import os
import tempfile
import time
from typing import Never

from actorsched.actors import Port, Procedure, run_process
from actorsched.nodes.distributor.server import api
from actorsched.nodes.protocol.messages.cluster import (
    Event,
    Events,
    Publish,
    Published,
    ReadEvents,
    ReadPublished,
)
from actorsched.nodes.protocol.messages.requests import LONGEST_POLL
from actorsched.nodes.protocol.os_text import from_os, printable, to_os

log = logging.getLogger("actorsched.distributor")

KINDS = frozenset({"drained", "returned", "repair_abandoned", "lost", "workflow_failed"})
TIMEOUT = 60.0
STALE = 86400.0  # An event that old is from a time without --notify.
_PLACE = "notifier", "last event"


class Notifier(Procedure[Never]):
    trap_exits = False  # Its end kills a command that still runs, and the next distributor repeats that.

    def __init__(self, command: str) -> None:
        self._argv = b"/bin/sh", b"-c", to_os(command)
        self._env = dict(os.environb)
        self._env.pop(b"ACTORSCHED_JOIN", None)  # What it prints goes into a mail, or the log.

    async def run(self) -> None:
        after = await self._read_place()
        while True:
            page = await self.wait_for(api.answer(self.system, ReadEvents(after, timeout=LONGEST_POLL)))
            if not isinstance(page, Events):
                raise RuntimeError(f"cannot read the events: {page}")
            after, oldest = page.last, time.time() - STALE
            for event in page.events:
                if event.kind in KINDS and event.at > oldest:
                    await self._notify(event)
                    await self._note_place(event.number)

    async def _notify(self, event: Event) -> None:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(json.dumps(event.as_json()).encode() + b"\n")
            stdin.flush()
            port = Port(self, self._argv[0], self._argv, self._env, f"/proc/self/fd/{stdin.fileno()}")
        done = await run_process(self, port, TIMEOUT, may_linger=True)  # `mail` leaves a child to send it.
        if done.status:
            words = printable(from_os(done.stdout + done.stderr)[-500:].strip())
            log.warning("the --notify command failed with status %d: %s", done.status, words)

    async def _read_place(self) -> int:
        """Returns the number of the last event that needs no notice."""
        place = await self.call("store", ReadPublished(*_PLACE), None)
        if isinstance(place, Published) and place.publications and _is_number(place.publications[0].data):
            return int(place.publications[0].data)
        events: Events = await self.call("store", ReadEvents(limit=0), None)
        await self._note_place(events.last)
        return events.last

    async def _note_place(self, number: int) -> None:
        await self.call("store", Publish(*_PLACE, b"%d" % number), None)


def _is_number(data: bytes) -> bool:
    """Any client can publish under the same name."""
    return data.isdigit() and len(data) < 19
