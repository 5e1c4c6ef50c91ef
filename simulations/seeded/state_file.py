"""The production store, on SQLite in memory or on a real file in which bytes change."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actorsched.nodes.distributor.store import database
from actorsched.nodes.distributor.store.saved_state import SavedState
from actorsched.nodes.distributor.store.store import LoadSaved, Store
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.scheduling.records import Changes, Saved

if TYPE_CHECKING:
    from simulations.seeded.world import World


class InMemory:
    is_damaged = False

    def __init__(self, world: World) -> None:
        connection = database.in_memory()
        world.cleanups.callback(connection.close)
        self._state = SavedState(connection, world.wall_clock)

    def load(self) -> Saved:
        return self._state.load()

    def save(self, changes: Changes) -> None:
        self._state.save(changes)

    def ask(self, request: object) -> Any:
        return self._state.answer(request)


class OnDisk:
    def __init__(self, world: World) -> None:
        self._world, self._loop = world, world.loop
        self._path = Path(world.scratch(), "state", database.STATE_FILE)
        os.mkdir(self._path.parent)
        self.is_damaged = False
        self._open()
        world.cleanups.callback(lambda: self._store.close())

    def load(self) -> Saved:
        saved: Saved = self.ask(LoadSaved())
        return saved

    def save(self, changes: Changes) -> None:
        self.ask(changes)

    def ask(self, request: object) -> Any:
        answer = self._store.handle(request)
        return replace(answer, message=self._plain(answer.message)) if isinstance(answer, Refused) else answer

    def damage(self, near: bytes | None) -> None:
        """While no distributor runs. If the file is then refused, a backup of that moment is put back."""
        self._store.close()
        backup, random = self._path.read_bytes(), self._loop.random
        if near and (start := backup.find(near, random.randrange(len(backup)))) < 0:
            start = backup.find(near)
        if near and start >= 0:
            at = start + random.randrange(-8 * self._loop.chance(0.2), len(near))
        else:
            at = next(it for it in iter(lambda: random.randrange(len(backup)), None) if backup[it])
        self._loop.note("disk", f"has byte {at} changed, in {backup[max(0, at - 12) : at + 12]!r}")
        changed = backup[at] ^ random.choice([1 << random.randrange(8), random.randrange(1, 256)])
        self._path.write_bytes(backup[:at] + bytes([changed]) + backup[at + 1 :])
        was_damaged, self.is_damaged = self.is_damaged, True
        try:
            self._open()
        except ActorschedError as error:
            self._loop.note("disk", f"is refused, and restored: {self._plain(str(error))}")
            self._world.judge.values.on_error(None, self._plain(str(error)))
            self._store.close()
            self._path.write_bytes(backup)
            self.is_damaged = was_damaged
            self._open()

    def _open(self) -> None:
        self._store = Store(str(self._path.parent), lambda: None, self._world.wall_clock, durable=False)
        self._store.open()
        self.load()

    def _plain(self, text: str) -> str:
        """Without the folder, which differs in each run."""
        return text.replace(f"{self._path.parent}/", "")


StateFile = InMemory | OnDisk
