"""The thread that shows, every period, that this distributor lives and still owns its folder."""

import logging
import math
import shutil
import time

from msgspec.structs import replace

from actorsched.actors.threads import Resource
from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.distributor.ownership import Ownership
from actorsched.nodes.protocol import pulse
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.work import BROKEN_AFTER, Pulse
from actorsched.nodes.scheduling.events import Pulsed

log = logging.getLogger("actorsched.distributor")


class PulseHistory:
    """How long the distributor may act on its last pulse, and since when its pulse is unbroken."""

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap = longest_gap
        self._until = self._since = -math.inf

    def pulsed(self, began: float, written: float, wall_offset: float) -> Pulsed:
        # The write took effect somewhere between the two times, so each bound takes the worse one.
        if written >= self._until:
            self._since = written
        self._until = began + self._longest_gap
        return Pulsed(self._until, self._since, wall_offset)


class Pulser(Resource):
    def __init__(self, ownership: Ownership, period: float) -> None:
        self._ownership, self._period = ownership, period
        self._pulses = PulseHistory(BROKEN_AFTER * period)

    def open(self) -> None:
        self._ownership.pulsing = True

    def close(self) -> None:
        self._ownership.pulsing = False

    def handle(self, request: None) -> Pulsed | None:
        ownership, began = self._ownership, clock()
        try:
            try:
                pulse.write(ownership.folder, Pulse(ownership.epoch, time.monotonic_ns(), self._period))
                written, disk = clock(), shutil.disk_usage(ownership.folder)
            finally:
                ownership.check()
        except OSError as error:  # Without a pulse we do not act, and workers let their jobs run on.
            log.error("paused: cannot write the pulse in %s: %s", ownership.folder, error.strerror)
            atomic_files.make_room(ownership.folder, error)
            return None
        pulsed = self._pulses.pulsed(began, written, wall_offset=time.time() - clock())
        ownership.sure_until = pulsed.owner_until
        return replace(pulsed, disk=(disk.free, disk.total))
