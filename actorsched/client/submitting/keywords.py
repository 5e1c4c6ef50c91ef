"""The options of a job as Python keywords, and the reading of those that can be changed later."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Union

from actorsched.client.submitting import lines, parsing
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.sizes import read_size
from actorsched.nodes.protocol.specs import LARGEST_COUNT

if TYPE_CHECKING:
    from actorsched.client.job import Job


Word = str | bytes | os.PathLike[str]
Command = Word | Sequence[Word | int | float]
Jobs = Union["Job", str, int, Collection[Union["Job", str, int]]]


class SchedulingOptions(TypedDict, total=False):
    """These options can be changed once a job exists."""

    slots: int | None
    time: parsing.Duration | None
    priority: int | None
    retries: int | None
    once: bool | None
    max_running: int | None
    grace: parsing.Duration | None
    evict_signal: int | str | None
    memory: int | str | None
    gpus: float | str | None
    on: str | Collection[str] | None


class JobOptions(SchedulingOptions, total=False):
    """These are the options of `actorsched submit`. None means the default."""

    name: str | None
    after: Jobs | None
    after_any: Jobs | None
    hold: bool | None
    cwd: Word | None
    env: Mapping[str, Word | int | float] | None
    output: Word | None
    error: Word | None
    snapshot: Word | None
    shell: bool | None
    array: str | Iterable[int] | None
    each_line: lines.Lines | None
    commands: lines.Lines | None
    sweep: Mapping[str, object] | str | Sequence[str] | None
    each_row: Word | Iterable[Mapping[str, object]] | None


_READERS: dict[str, Callable[[Any, str], object]] = {
    "slots": lambda value, flag: parsing.whole_number(value, flag, 1),
    "time": parsing.duration,
    "priority": lambda value, flag: parsing.whole_number(value, flag, -LARGEST_COUNT),
    "retries": lambda value, flag: parsing.whole_number(value, flag, 0),
    "once": lambda value, _: bool(value),
    "max_running": lambda value, flag: parsing.whole_number(value, flag, 1),
    "grace": parsing.duration,
    "evict_signal": parsing.signal_number,
    "memory": read_size,
    "gpus": parsing.gpus,
    "on": parsing.labels,
}


def scheduling_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """It reads and checks those of the given options that are fields of `Options`."""
    options = {
        name: _READERS[name](value, flag(name))
        for name, value in given.items()
        if name in _READERS and value is not None
    }
    if "on" in options:
        options["labels"] = options.pop("on")
    if options.get("time") == 0:
        raise BadInput("--time must be more than 0; leave it out for no limit")
    if options.get("once") and options.get("retries"):
        raise BadInput("--once and --retries contradict each other; give only one")
    return options


def changed_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """It is for a job that has options already. Of `once` and `retries`, the new one wins."""
    options = scheduling_options(given)
    implied = {"retries": 0} if options.get("once") else {"once": False} if options.get("retries") else {}
    return implied | options


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
