"""Which distributor may act on a state folder. Locks on network filesystems lapse or lie; this does not.

The owner is whoever created the file `owner.EPOCH` with the highest epoch. A successor deletes the older
files, and an owner acts only while it has lately pulsed and then still found its own.
"""

import contextlib
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

import msgspec

from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.protocol import pulse
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages.work import STILL_AFTER, Period, ProcessId, Pulse
from actorsched.nodes.protocol.processes import is_alive, this_process

log = logging.getLogger("actorsched.distributor")

TAKE_OVER_AFTER = 2 * STILL_AFTER  # This counts pulse periods.


class OwnerFile(msgspec.Struct, frozen=True):
    process: ProcessId
    period: Period


@dataclass(frozen=True)
class _OwnerState:
    epoch: int
    owner: OwnerFile | None  # It is None if its file cannot be read.
    resigned: bool
    pulse: Pulse | None
    touched: int = 0


def _give_up(error: ActorschedError) -> NoReturn:
    raise error


class Ownership:
    """The fence that the store's thread and the pulse's both check.

    It is shared like a lock, since it must hold while the loop stalls. Only the pulse's thread writes to it.
    `on_deposed` is called on whichever thread finds out, and does not return.
    """

    def __init__(self, folder: str, epoch: int, on_deposed: Callable[[ActorschedError], NoReturn]) -> None:
        self.folder, self.epoch, self._on_deposed = folder, epoch, on_deposed
        self.sure_until = -math.inf
        self.pulsing = False

    def confirm(self) -> None:
        if clock() >= self.sure_until:
            self.check()

    def check(self) -> None:
        try:
            os.close(os.open(_path(self.folder, self.epoch), os.O_RDONLY))
        except FileNotFoundError:
            self._on_deposed(
                ActorschedError(f"another distributor has taken over {self.folder}, or it was deleted")
            )

    def show_life(self, period: float, ended: threading.Event) -> None:
        """There is no pulse while a large queue is checked and loaded, but that is no reason to take over."""
        while not ended.wait(period):
            if not self.pulsing:
                with contextlib.suppress(OSError):
                    os.utime(_path(self.folder, self.epoch))


@contextlib.contextmanager
def claim(
    folder: str, period: float, standby: bool, on_deposed: Callable[[ActorschedError], NoReturn] = _give_up
) -> Iterator[Ownership]:
    """Begins once nobody else can be acting. Only a standby waits for a live owner to stop."""
    try:
        ownership = Ownership(folder, _take_next_epoch(folder, period, standby), on_deposed)
    except OSError as error:
        raise BadInput(f"cannot use {folder} as the state folder: {error.strerror}") from None
    ended = threading.Event()
    threading.Thread(target=ownership.show_life, args=(period, ended), daemon=True).start()
    try:
        yield ownership
    finally:
        ended.set()
        with contextlib.suppress(OSError):  # An empty file lets a successor on another host start at once.
            os.truncate(_path(folder, ownership.epoch), 0)


def _take_next_epoch(folder: str, period: float, standby: bool) -> int:
    while True:
        seen, surely_gone = _wait_for_vacancy(folder, period, standby)
        epoch = seen.epoch + 1
        try:
            atomic_files.write(
                _path(folder, epoch), msgspec.json.encode(OwnerFile(this_process(), period)), os.link
            )
        except FileExistsError:
            continue
        epochs = _epochs(folder)
        for older in epochs[:-1]:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_path(folder, older))
        if epochs[-1] != epoch:
            continue
        # If the old owner woke in time to find its file, it had pulsed first, and may still be acting.
        if not surely_gone and pulse.read(folder) != seen.pulse:
            time.sleep(STILL_AFTER * (seen.owner.period if seen.owner else period))
        return epoch


def _wait_for_vacancy(folder: str, period: float, standby: bool) -> tuple[_OwnerState, bool]:
    seen, since, announced = _look(folder), clock(), False
    while True:
        began, latest = clock(), _look(folder)
        owner = latest.owner
        alive = is_alive(owner.process) if owner else None
        if latest.resigned or alive is False:
            return latest, True
        where = f"on {owner.process.host} (pid {owner.process.pid})" if owner else "somewhere"
        if not standby and (alive or latest != seen):
            raise BadInput(f"a distributor is already running in {folder}, {where}; use it, or another --dir")
        if not announced:
            announced = True
            log.info("%s the distributor %s", "standing by for" if standby else "checking on", where)
        its_period = owner.period if owner else period
        if latest != seen:
            seen, since = latest, clock()
        elif began - since >= TAKE_OVER_AFTER * its_period:
            return latest, False
        time.sleep(min(0.25, its_period / 4))


def _look(folder: str) -> _OwnerState:
    if not (epochs := _epochs(folder)):
        last = pulse.read(folder)  # There is one if the owner file was deleted by hand.
        return _OwnerState(last.epoch if last else 0, None, last is None, last)
    owner, resigned, touched = None, False, 0
    with contextlib.suppress(OSError, ValueError), open(_path(folder, epochs[-1]), "rb") as file:
        resigned, touched = not (content := file.read()), os.fstat(file.fileno()).st_mtime_ns
        owner = msgspec.json.decode(content, type=OwnerFile)
    return _OwnerState(epochs[-1], owner, resigned, pulse.read(folder), touched)


def _epochs(folder: str) -> list[int]:
    matches = (re.fullmatch(r"owner\.([0-9]+)", name) for name in os.listdir(folder))
    return sorted(int(match[1]) for match in matches if match)


def _path(folder: str, epoch: int) -> str:
    return os.path.join(folder, f"owner.{epoch}")
