"""Handing in what a worker that has ended left on its machine: its will, and its jobs' last checkpoints.

Its warden tries first. Otherwise the next worker there does it, before it greets the distributor or says
`Gone`. All of this blocks.
"""

import contextlib
import logging
import os
import socket
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from actorsched.actors.threads import Resource
from actorsched.nodes.protocol import wills
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.requests import Done
from actorsched.nodes.protocol.messages.work import Gone, Handover
from actorsched.nodes.protocol.processes import is_alive, this_process
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.protocol.transport.https import Connection
from actorsched.nodes.protocol.will_formats import Message
from actorsched.nodes.worker.core.outbox import size_of, split
from actorsched.nodes.worker.jobs.checkpoints import CheckpointState, Owner, Places, Tracker, Unusable, Upload
from actorsched.nodes.worker.link_pace import Pace
from actorsched.nodes.worker.warden import scratch
from actorsched.nodes.worker.warden.inotify import Inotify

log = logging.getLogger("actorsched.worker")

LAST_STREAM = 1 << 62  # After any that the worker itself may have begun.
SHARED_PLACE = "/var/tmp"  # It outlasts a reboot, as /tmp may not.
WARDENS_PATIENCE, WARDENS_PATIENCE_ONCE_HEARD = 1.0, 10.0


class HandIn(Struct, frozen=True):
    """The reply is whether nothing more is to come from this machine."""

    running: str  # The worker that asks.
    dead: str | None = None  # One whose processes are gone. With none, it is about all that have ended.


class WillSender(Resource):
    def __init__(self, locator: Locator, scratch_folder: str) -> None:
        self._locator, self._temporary = locator, os.path.dirname(scratch_folder)

    def handle(self, request: HandIn) -> bool:
        try:
            with contextlib.closing(Connection(self._locator, patience=0)) as connection:
                return self._hand_in(connection, request)
        except ActorschedError as error:
            log.warning("cannot hand in what an earlier worker has left: %s", error)
            return False

    def _hand_in(self, connection: Connection, request: HandIn) -> bool:
        cluster, here, is_complete = self._locator.read().fingerprint, this_process(), True
        if request.dead is not None and _has_a_warden(request.dead):
            return False
        for path in _find_wills(self._locator, request.dead):
            try:
                _send(connection, wills.read(path, oldest=wills.VERSION))
                wills.delete(path)
                log.info("handed in %s", path)
            except wills.Unreadable as problem:
                log.warning("%s", problem)
                is_complete = False
        for places, owner in _owners(scratch.all_in(self._temporary)):
            if request.dead is None:
                has_ended = is_alive(owner.process) is False and not _has_a_warden(owner.worker)
                is_wanted = has_ended or (owner.process == here and owner.worker != request.running)
            else:
                is_wanted = owner.worker == request.dead
            if is_wanted and owner.cluster == cluster:
                if owner.process.boot == here.boot:  # A machine that went down may have saved only half.
                    _send(connection, _last_checkpoints(places, owner, None))
                scratch.remove(os.fsdecode(places.folder))
                scratch.remove_if_abandoned(os.fsdecode(os.path.dirname(places.folder)))
        return is_complete


def settle(
    locator: Locator, scratch_folder: str, worker: str, gone: Gone | None, inotify: Inotify | None
) -> None:
    """For the warden of a worker whose processes are all gone. `gone` is None if it has said goodbye."""
    if gone is None or _hand_in_or_leave_will(locator, scratch_folder, gone, inotify):
        for places, owner in _owners([scratch_folder]):
            if owner.worker == worker:
                scratch.remove(os.fsdecode(places.folder))


def _hand_in_or_leave_will(
    locator: Locator, scratch_folder: str, gone: Gone, inotify: Inotify | None
) -> bool:
    found = _find_wills(locator, gone.worker)
    has_a_will = not all(map(wills.is_draft, found))
    left = [owner for owner in _owners([scratch_folder]) if owner[1].worker == gone.worker and not has_a_will]

    def reports() -> Iterator[Message]:
        for path in found:
            yield from wills.read(path)
        for places, owner in left:
            yield from _last_checkpoints(places, owner, inotify)

    try:
        if not _try_to_send(locator, chain(reports(), [gone])):
            if has_a_will:
                return True
            # With nothing else to say, our next worker says `Gone`, or the lease runs out.
            if any(reports()) and not leave_will(locator, gone.worker, chain(reports(), [gone])):
                return False
    except wills.Unreadable as problem:
        log.warning("%s", problem)
        return False
    for path in found:
        wills.delete(path)
    return True


def _try_to_send(locator: Locator, messages: Iterable[Message]) -> bool:
    try:
        with contextlib.closing(Connection(locator, patience=0, timeout=WARDENS_PATIENCE)) as connection:
            connection.open()
            connection.timeout = WARDENS_PATIENCE_ONCE_HEARD
            _send(connection, messages)
    except ActorschedError:
        return False
    return True


def leave_will(locator: Locator, worker: str, messages: Iterable[Message]) -> bool:
    problems = []
    for folder in _will_folders(locator):
        try:
            if folder != locator.folder:
                _make_private(folder)
            draft = wills.Draft(folder, worker)
        except OSError as error:
            problems.append(f"{folder} ({error.strerror})")
            continue
        try:
            draft.finish(messages)
        except OSError as error:
            log.warning("cannot finish its will in %s: %s", folder, error.strerror)
            return False
        finder = "the distributor" if folder == locator.folder else "the next worker here"
        log.info("%s will find its last reports in %s", finder, folder)
        return True
    log.warning("its last reports are lost, as it cannot write in %s", " or ".join(problems))
    return False


def mark_warden(worker: str) -> socket.socket:
    """While this is open, other workers leave it to us to speak for that one, as its folder is ours."""
    mark = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    with contextlib.suppress(OSError):
        mark.bind(_warden_address(worker))
    return mark


def _has_a_warden(worker: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        probe.connect(_warden_address(worker))
        return True
    return False


def _warden_address(worker: str) -> bytes:
    return b"\0actorsched-warden-" + worker.encode(errors="replace")


def _send(connection: Connection, messages: Iterable[Message]) -> None:
    """Each piece that arrives renews the dead worker's lease, so none may take long."""
    pace = Pace()
    for message in messages:
        if isinstance(message, Gone):
            connection.ask(message, Done)
            continue
        rest = message.items
        while rest:
            piece, rest = split(rest, pace.piece_size)
            connection.open()  # A handshake is no measure of a round trip.
            with pace.round_trip() as moved:
                connection.ask(Handover(message.worker, piece), Done)
                moved(sum(map(size_of, piece)))


def _will_folders(locator: Locator) -> Iterator[str]:
    """In order of preference. Where a home is shared, a worker on any machine can hand a will in."""
    if locator.folder is not None:
        yield locator.folder
    try:
        cluster = locator.read().fingerprint[:16]
    except ActorschedError:
        return
    state = os.environ.get("XDG_STATE_HOME", "")
    if os.path.isabs(state := state if os.path.isabs(state) else os.path.expanduser("~/.local/state")):
        yield os.path.join(state, f"actorsched-wills-{cluster}")
    yield os.path.join(SHARED_PLACE, f"actorsched-wills-{cluster}-{os.getuid()}")


def _find_wills(locator: Locator, dead: str | None) -> list[str]:
    """A draft counts only if its writer is known to be dead."""
    folders = [
        folder for folder in _will_folders(locator) if folder == locator.folder or scratch.is_ours(folder)
    ]
    return [path for folder in folders for path in sorted(wills.find(folder, dead is not None, dead))]


def _make_private(folder: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    if not scratch.is_ours(folder):
        raise PermissionError(0, "it is not ours alone")


def _owners(scratch_folders: Iterable[str]) -> Iterator[tuple[Places, Owner]]:
    for folder in scratch_folders:
        for name in scratch.checkpoint_folders(folder):
            if (owner := (places := Places(folder, name)).read_owner()) is not None:
                yield places, owner


def _last_checkpoints(places: Places, owner: Owner, inotify: Inotify | None) -> Iterator[Handover]:
    """The distributor ignores those of attempts that it has heard the end of."""
    tracker = Tracker(places, inotify)
    tracker.read_notes()
    tracker.catch_up()
    tracker.infer(owner.is_watched)
    for attempt, note in tracker.notes.items():
        if note.state is CheckpointState.WHOLE:
            with (
                contextlib.suppress(Unusable),
                contextlib.closing(Upload(places.of(attempt), attempt, LAST_STREAM)) as upload,
            ):
                while chunks := upload.read():
                    yield Handover(owner.worker, [*chunks])
                yield Handover(owner.worker, [upload.seal()])
