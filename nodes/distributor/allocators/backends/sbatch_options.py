"""The user's own arguments for sbatch: what they say of the workers, and which would defeat an allocator."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import Offer

_SHORT = {
    "a": "array", "c": "cpus-per-task", "e": "error", "G": "gpus", "J": "job-name", "M": "clusters",
    "n": "ntasks", "N": "nodes", "o": "output", "t": "time", "W": "wait", "x": "exclude", "h": "help",
    "D": "chdir",
}  # fmt: skip
_REFUSED = {
    "time": "give it before the --, as in `--time 2h`",
    "array": "give --max for several allocations",
    "wrap": "the allocator writes the script, to which --setup adds lines",
    "wait": "the allocator watches its jobs itself",
    "test-only": "give --dry-run before the --",
    "help": "see `man sbatch`",
}
_GPU_COUNT = re.compile(r"(?:[^:,]+:)?([0-9]{1,3})")
_MORE_CPUS = "ntasks", "ntasks-per-", "exclusive", "cpus-per-gpu", "mincpus"


class _Option(NamedTuple):
    name: str  # This is the long name, also where the short one was typed.
    value: str | None
    typed: list[str]


class SbatchOptions:
    def __init__(self, words: Sequence[str]) -> None:
        """Raises BadInput."""
        self._options: list[_Option] = []
        for word in words:
            if not word.isprintable():
                raise BadInput(f"an argument for sbatch cannot hold control characters, as {word!r} does")
            if word.startswith("--") and len(word) > 2:
                name, equals, value = word[2:].partition("=")
                self._options.append(_Option(name, value if equals else None, [word]))
            elif re.match("-[A-Za-z]", word):
                self._options.append(_Option(_SHORT.get(word[1], word[:2]), word[2:] or None, [word]))
            elif self._options and (last := self._options[-1]).value is None and word not in ("--", ":"):
                self._options[-1] = _Option(last.name, word, [*last.typed, word])
            else:
                raise BadInput(f"after the -- come options for sbatch, such as --partition=gpu, not {word!r}")
        for name, _, typed in self._options:
            if name in _REFUSED:
                raise BadInput(f"sbatch cannot be given {typed[0]}: {_REFUSED[name]}")

    def get(self, name: str) -> str | None:
        return next((option.value for option in reversed(self._options) if option.name == name), None)

    def has(self, *beginnings: str) -> bool:
        return any(option.name.startswith(beginnings) for option in self._options)

    def without(self, *names: str) -> list[list[str]]:
        return [option.typed for option in self._options if option.name not in names]

    @property
    def nodes(self) -> int:
        """Of a range, the least counts."""
        if (match := re.match(r"([0-9]{1,4})(?:$|[-,])", text := self.get("nodes") or "1")) and int(match[1]):
            return int(match[1])
        raise BadInput(f"sbatch's --nodes takes a number from 1 to 9999 here, not {text!r}")

    @property
    def slots(self) -> int | None:
        cpus = self.get("cpus-per-task") or ""
        return int(cpus) if re.fullmatch("[1-9][0-9]{0,4}", cpus) and not self.has(*_MORE_CPUS) else None

    @property
    def gpus(self) -> int | None:
        entries = (self.get("gres") or "").split(",")
        gres = next((entry.removeprefix("gpu:") for entry in entries if entry.startswith("gpu:")), None)
        whole = self.get("gpus") if self.nodes == 1 else None
        if match := _GPU_COUNT.fullmatch(self.get("gpus-per-node") or gres or whole or ""):
            return int(match[1])
        typed = " ".join(word for option in self._options for word in option.typed)
        return None if "gpu" in typed.lower() or self.has("gpus", "exclusive") else 0

    def additions(self, offer: Offer) -> list[str]:
        """Returns what Slurm must be asked for, if the workers are to have what the offer says."""
        added = [] if self.has("requeue", "no-requeue") else ["--no-requeue"]
        if not (self.has("cpus-per-task", *_MORE_CPUS) or self._lists("cpu")):
            if offer.slots is not None:
                added.append(f"--cpus-per-task={offer.slots}")
            elif (offer.gpus or 0) > 1:  # Each needs a slot, and a site's more generous default stays.
                added.append(f"--mincpus={offer.gpus}")
        if offer.memory is not None and not (self.get("mem") or self.has("mem-per-")):
            added.append(f"--mem={-(-offer.memory >> 20)}M")
        if offer.gpus and not (self.has("gpus") or self._lists("gpu")):
            added.append(f"--gres={','.join(filter(None, [self.get('gres'), f'gpu:{offer.gpus}']))}")
        return added

    def _lists(self, resource: str) -> bool:
        """Whether --gres or --tres-per-task asks for that very resource: `gpumem` is no `gpu`."""
        entries = f"{self.get('gres') or ''},{self.get('tres-per-task') or ''}".split(",")
        return any(re.match(rf"(gres[/:])?{resource}($|[:=])", entry) for entry in entries)
