"""How a program saves its progress, and the record of that for the judge."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from actorsched.nodes.protocol.messages.job_line import StoreCheckpoint
from simulations.seeded.scenario import Saves

if TYPE_CHECKING:
    from simulations.seeded.programs import Program


class Progress:
    def __init__(self, program: Program, found: bytes | None) -> None:
        self._program, self._loop = program, program.worker.loop
        self._attempt, self._files = (program.job, program.attempt), program.worker.checkpoints
        self.whole = [found]  # Each version that may count. None is no file.
        # Places in that list: the last said to be stored, and the last that needs no word of how it ended.
        self.stored = self.evident = 0
        self._half_written: bytes | None = None
        self._current = found
        if found is not None:
            self._files.give(self._attempt, found)

    def save(self, go_on: Callable[[], None]) -> None:
        plan = self._program.plan
        if self._half_written is not None:
            self._finish_writing()
        else:
            self._current = data = (b"step %d " % self._loop.steps).ljust(plan.checkpoint_size, b".") + b"end"
            if plan.saves is Saves.IN_PLACE:
                self._program.note("writes half of its checkpoint in place")
                self._files.write(self._attempt, data[: len(data) // 2])
                self._half_written = data
                go_on()
                return
            self._program.note(f"renames the checkpoint {brief(data)}")
            self._files.rename(self._attempt, data)
            self.evident = len(self.whole)
            self.whole.append(data)
        if plan.waits_until_stored and self._loop.chance(0.6):
            self._store(go_on)
        else:
            go_on()

    def exit_by_itself(self) -> None:
        if self._half_written is not None:
            self._finish_writing()
        elif self._current is not None and self._loop.chance(0.1):
            self._program.note("deletes its checkpoint")
            self._files.delete(self._attempt)
            self._current, self.evident = None, self.stored
        self._vouch()

    def _finish_writing(self) -> None:
        assert self._half_written is not None
        self._program.note(f"has written the checkpoint {brief(self._half_written)} in place")
        self._files.write(self._attempt, self._half_written)
        self._half_written = None

    def _vouch(self) -> None:
        if self._current != self.whole[-1]:
            self.whole.append(self._current)

    def _store(self, go_on: Callable[[], None]) -> None:
        """As `actorsched checkpoint` does."""

        def on_reply(problem: str | None) -> None:
            self._program.note(f"hears that {problem or 'its checkpoint is stored'}")
            if problem is None:
                self.stored = place
            elif self._program.status is None:
                self._program.worker.world.judge.on_checkpoint_refused(self._program, problem)
            go_on()

        self._vouch()
        place = len(self.whole) - 1
        self._files.call(StoreCheckpoint(*self._attempt), on_reply)


def brief(checkpoint: bytes | None) -> str:
    return "no file" if checkpoint is None else f"{checkpoint[:16].rstrip(b'.')!r} of {len(checkpoint)} bytes"
