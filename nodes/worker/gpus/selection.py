"""Which of a machine's GPUs a worker offers: of those that it is allowed, those that its options name."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.protocol.os_text import to_os

_INDEX = re.compile(r"[0-9]{1,9}")
_NAME = re.compile(_INDEX.pattern + r"|(GPU|MIG)-[!-~]+")


@dataclass(frozen=True)
class Wanted:
    visible: str | None = None  # This is the worker's own CUDA_VISIBLE_DEVICES.
    count: int | None = None
    ids: tuple[str, ...] = ()
    allocated: tuple[int, ...] | None = None  # Its Slurm job has these. `visible` counts for more.

    @property
    def is_nothing(self) -> bool:
        if self.visible is None:
            hides_all = self.allocated == ()
        else:
            hides_all = not _NAME.fullmatch(self.visible.split(",")[0].strip())
        return self.count == 0 or (hides_all and self.count is None and not self.ids)


@dataclass(frozen=True)
class Card:
    """A physical GPU. With MIG it has several devices, and none if it does not answer."""

    index: int
    uuid: str
    devices: tuple[Gpu, ...]
    aliases: tuple[str, ...] = ()  # For each MIG instance, its name in the older form.


def variables_for(gpus: Iterable[str]) -> dict[bytes, bytes]:
    """With these in its environment, a process sees those GPUs and no other."""
    return {b"CUDA_VISIBLE_DEVICES": to_os(",".join(gpus))}


def allocated_by_slurm(env: Mapping[str, str]) -> tuple[int, ...] | None:
    """None outside a Slurm job. Slurm does not hide the node's other GPUs unless the site asks it to."""
    if not env.get("SLURM_JOB_ID"):
        return None
    # A step inherits the list of its job's first node, and a job that of the step that submitted it.
    # Only the count is always fresh.
    if "SLURM_STEP_ID" in env and "SLURM_GPUS_ON_NODE" not in env:
        return ()
    step, job = _numbers(env.get("SLURM_STEP_GPUS", "")), _numbers(env.get("SLURM_JOB_GPUS", ""))
    if step and job and env.get("SLURM_NODEID", "0") == "0":
        return tuple(number for number in step if number in job)
    return step or job


def _numbers(text: str) -> tuple[int, ...]:
    words = text.split(",")
    return tuple(dict.fromkeys(map(int, words))) if all(map(_INDEX.fullmatch, words)) else ()


def select(cards: Sequence[Card], wanted: Wanted) -> tuple[list[Gpu], str | None]:
    """The GPUs, and what is amiss with the choice. `cards` are those that this process may open."""
    visible = [gpu for card in cards for gpu in card.devices]
    if wanted.visible is not None:
        # CUDA counts only the cards that it may open, whereas people count as nvidia-smi does.
        visible = _visible(wanted.visible, lambda name: _find(cards, name, range(len(cards))))
    elif wanted.allocated is not None:
        visible = _allocated(cards, wanted.allocated)
    indices = [card.index for card in cards]
    return _narrow(visible, wanted, lambda name: _find(cards, name, indices) or ())


def trust(wanted: Wanted) -> tuple[list[Gpu], str | None]:
    """The same where there is no NVML to ask. Then only an option brings any."""
    if wanted.count is None and not wanted.ids:
        return [], None
    if wanted.visible is None and wanted.allocated is not None:
        visible = [_unseen(str(number)) for number in wanted.allocated]
    elif wanted.visible is None:
        visible = [_unseen(name) for name in wanted.ids or map(str, range(wanted.count or 0))]
    else:
        visible = _visible(wanted.visible, lambda name: (_unseen(name),) if _NAME.fullmatch(name) else None)
    return _narrow(visible, wanted, lambda name: (_unseen(name),))


def _allocated(cards: Sequence[Card], numbers: Sequence[int]) -> list[Gpu]:
    """Slurm's numbers are those of the whole node, whereas NVML may count only what a cgroup leaves."""
    devices = [gpu for card in cards for gpu in card.devices]
    if sum(len(card.devices) or 1 for card in cards) <= len(numbers):
        return devices
    if any(gpu.mig for gpu in devices):  # Slurm numbers the instances too, in an order that we cannot know.
        return []
    return [gpu for card in cards if card.index in numbers for gpu in card.devices]


def _unseen(name: str) -> Gpu:
    name = str(int(name)) if _INDEX.fullmatch(name) else name
    return Gpu(name, name, mig=name.startswith("MIG-"))


def _visible(variable: str, find: Callable[[str], Sequence[Gpu] | None]) -> list[Gpu]:
    """As CUDA reads it: the list ends at the first invalid entry, and one that repeats hides all."""
    gpus: list[Gpu] = []
    for entry in variable.split(","):
        if (found := find(entry.strip())) is None:
            break
        gpus += found
    return gpus if len(set(gpus)) == len(gpus) else []


def _find(cards: Sequence[Card], name: str, numbers: Sequence[int]) -> Sequence[Gpu] | None:
    if _INDEX.fullmatch(name):
        return cards[numbers.index(int(name))].devices if int(name) in numbers else None
    matches = [card.devices for card in cards if _abbreviates(name, card.uuid)]
    for card in cards:
        instances = zip(card.devices, card.aliases, strict=False)
        matches += [
            (gpu,) for gpu, alias in instances if name in (alias, gpu.index) or _abbreviates(name, gpu.id)
        ]
    return matches[0] if len(matches) == 1 else None


def _abbreviates(name: str, uuid: str) -> bool:
    return bool(_NAME.fullmatch(name)) and uuid.lower().startswith(name.lower())


def _narrow(
    visible: list[Gpu], wanted: Wanted, find: Callable[[str], Sequence[Gpu]]
) -> tuple[list[Gpu], str | None]:
    where = "" if wanted.visible is None else f" within CUDA_VISIBLE_DEVICES={wanted.visible}"
    if wanted.visible is None and wanted.allocated is not None:
        where = " among the GPUs of its Slurm job; ask Slurm for them, or set CUDA_VISIBLE_DEVICES"
    if wanted.ids:
        named = {name: [gpu for gpu in find(name) if gpu in visible] for name in wanted.ids}
        missing = ", ".join(name for name, gpus in named.items() if not gpus)
        gpus = list(dict.fromkeys(gpu for gpus in named.values() for gpu in gpus))
        return gpus, f"--gpu-ids names {missing}, but there is no such GPU{where}" if missing else None
    if wanted.count is not None and wanted.count > len(visible):
        return visible, f"--gpus asks for {wanted.count}, but it finds {len(visible) or 'none'}{where}"
    return visible[: wanted.count], None
