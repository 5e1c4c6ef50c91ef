"""The judge's checks of checkpoints, commands, parameters and output: each is what went in, or an error."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.work import Output
from actorsched.nodes.protocol.specs import Spec, Values
from simulations.seeded.loop import Broken
from simulations.seeded.progress import brief

if TYPE_CHECKING:
    from simulations.seeded.programs import Program
    from simulations.seeded.world import World

KEPT, SAME = "progress is kept", "what comes back is what went in"
# The format's number has no checksum, and a higher one cannot be told from a newer release's.
_NAMES_DAMAGE = re.compile("is damaged|lost to damage|from a newer release")


class ValueChecks:
    def __init__(self, world: World) -> None:
        self._world, self._store = world, world.folder.store
        self.environments: dict[str, bytes] = {}  # By plan.
        self.fell_silent: dict[str, float] = {}  # By machine, when a lease of it last ran out.
        self.tally: Counter[str] = Counter()

    def on_launch(self, program: Program, earlier: list[Program]) -> None:
        self.on_command(program.job, program.start.spec, program.start.values)
        if program.environment != self.environments[program.plan.name]:
            raise Broken(SAME, f"runs with {program.environment!r}", program.job)
        if program.progress is None:
            return
        found, allowed = program.progress.whole[0], self._may_find(earlier)
        self.tally["checkpoints found"] += found is not None
        if found not in allowed:
            is_older = any(found in it.progress.whole for it in earlier if it.progress)
            promise = KEPT if is_older else "a checkpoint is whole"
            raise Broken(
                promise, f"finds {brief(found)}, not {' or '.join(map(brief, allowed))}", program.job
            )

    def on_command(self, job: int, spec: Spec, values: Values) -> None:
        asked = self._world.judge.asked[self._store.submissions[job >> ids.BITS].spec.name]
        if (spec, values) != (asked.spec, asked.members.values(job & ids.SINGLE) if asked.members else ()):
            raise Broken(SAME, f"comes back as {spec.argv} with {values}", job)

    def on_output(self, program: Program, chunks: list[Output]) -> None:
        saved = self._store.output_of((program.job, program.attempt))
        is_true = all(program.printed.startswith(it.data, it.offset) for it in chunks)
        if not is_true or sum(len(it.data) for it in chunks) != len(saved) - saved.count(0):
            raise Broken(SAME, f"has other output read than attempt {program.attempt} wrote", program.job)

    def on_error(self, job: int | None, message: str) -> None:
        state_file = self._world.folder.state_file
        if not (state_file.is_damaged and _NAMES_DAMAGE.search(message)):
            raise Broken("an error names the damage", f"gets: {message}", job)
        self.tally["starts refused for damage" if job is None else "reads refused for damage"] += 1

    def _may_find(self, earlier: list[Program]) -> list[bytes | None]:
        """What the last attempt found was stored, so no attempt before that one matters."""
        if not earlier or (progress := (last := earlier[-1]).progress) is None:
            return [None]
        info = self._store.attempts.get((last.job, last.attempt))
        if info is not None and info.status is not None:
            return progress.whole[-1:]
        if last.worker.lost_power or self.fell_silent.get(last.machine.host.name, -1.0) >= last.launched_at:
            return progress.whole[progress.stored :]
        self.tally["checkpoints handed over"] += progress.evident > 0
        return progress.whole[max(progress.stored, progress.evident) :]
