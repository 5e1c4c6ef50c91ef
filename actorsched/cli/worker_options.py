"""A worker's options, for `worker` and for the commands that start workers and pass them on."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from actorsched.cli.common import together
from actorsched.client.submitting import keywords, parsing
from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.sizes import read_size
from actorsched.nodes.protocol.specs import LARGEST_COUNT, MOST_GPUS, MOST_SLOTS
from actorsched.nodes.protocol.transport.access import Locator

if TYPE_CHECKING:
    from actorsched.nodes.worker.config import WorkerConfig

_GPU_ID = re.compile(r"[0-9]{1,4}(:[0-9]{1,2})?|(GPU|MIG)-[-/0-9A-Za-z]{1,96}")

worker_options = together(
    click.option(
        "--slots", type=click.IntRange(1, MOST_SLOTS), metavar="N", help="Slots to offer [its CPUs]."
    ),
    click.option("--memory", metavar="SIZE", help="Memory to offer, such as 64G [what it may use]."),
    click.option(
        "--gpus", type=click.IntRange(0, MOST_GPUS), metavar="N", help="GPUs to offer [all that it may use]."
    ),
    click.option("--gpu-ids", metavar="IDS", help="The GPUs to offer, by index or UUID: 0,1."),
    click.option(
        "--gpu-busy-check",
        type=click.Choice(["full", "processes", "off"]),
        help="What shows that others use a GPU [full; in a Slurm job, processes].",
    ),
    click.option("--label", metavar="L", multiple=True, help="For jobs' --on. It can be repeated."),
    click.option("--name", help="Its name in lists and logs [the host's name]."),
    click.option("--prolog", metavar="CMD", help="Run before each job; a failure drains the node."),
    click.option("--epilog", metavar="CMD", help="Run after each job; a failure drains the node."),
    click.option("--health-check", metavar="CMD", help="Run now and then; drained for as long as it fails."),
    click.option("--health-interval", metavar="DURATION", help="Between health checks [60s]."),
    click.option("--on-fault", metavar="CMD", help="Run once a fault has drained and emptied the node."),
    click.option(
        "--hook-timeout", metavar="DURATION", help="For each of those; ten times it for --on-fault [60s]."
    ),
    click.option("--time-limit", metavar="DURATION", help="Be gone after this long [Slurm's limit]."),
    click.option(
        "--retire-after", type=click.IntRange(1, LARGEST_COUNT), metavar="N", help="Leave after N jobs."
    ),
    click.option("--idle-timeout", metavar="DURATION", help="Leave after this long without a job."),
)


def arguments_for(command: click.Command, given: Mapping[str, Any]) -> list[str]:
    """It gives the words that pass on to `command` those of the given options that it takes."""
    values = ((param.opts[0], given.get(param.name or "")) for param in command.params)
    return [
        f"{flag}={each}"
        for flag, value in values
        for each in (value if isinstance(value, tuple) else (value,))
        if each is not None
    ]


def worker_config(locator: Locator, given: Mapping[str, Any]) -> WorkerConfig:
    """It is for a worker on this machine. Its BadInput also serves to check the options for another."""
    from actorsched.nodes.worker.capacity import usable_cpus, usable_memory
    from actorsched.nodes.worker.config import Hooks, WorkerConfig
    from actorsched.nodes.worker.gpus.inspector import BusyCheck
    from actorsched.nodes.worker.gpus.selection import Wanted, allocated_by_slurm

    name, memory = given["name"], given["memory"]
    if name is not None and not (0 < len(name) <= 256 and name.isprintable()):
        raise BadInput(f"--name takes 1 to 256 printable characters, not {name!r}")
    if given["gpus"] is not None and given["gpu_ids"] is not None:
        raise BadInput("give either --gpus, for a count, or --gpu-ids")
    if given["health_interval"] is not None and given["health_check"] is None:
        raise BadInput("--health-interval needs a --health-check to run")
    hooks = Hooks(
        _script(given, "prolog"),
        _script(given, "epilog"),
        _script(given, "health_check"),
        _script(given, "on_fault"),
        os.fsencode(_current_folder()),
        interval=_seconds(given, "health_interval") or Hooks.interval,
        timeout=_seconds(given, "hook_timeout") or Hooks.timeout,
    )
    allocated = allocated_by_slurm(os.environ)
    # A GPU that Slurm has given us is ours, whatever its last user left in its memory.
    busy_check = given["gpu_busy_check"] or (BusyCheck.FULL if allocated is None else BusyCheck.PROCESSES)
    return WorkerConfig(
        locator,
        name or os.uname().nodename,
        given["slots"] or usable_cpus(),
        usable_memory() if memory is None else read_size(memory, "--memory"),
        parsing.labels(given["label"], "--label"),
        Wanted(os.environ.get("CUDA_VISIBLE_DEVICES"), given["gpus"], _gpu_ids(given["gpu_ids"]), allocated),
        hooks,
        time_limit=_seconds(given, "time_limit", more_than=lifetime.margin(0)),
        starts_left=given["retire_after"],
        idle_timeout=_seconds(given, "idle_timeout"),
        busy_check=BusyCheck(busy_check),
    )


def _seconds(given: Mapping[str, Any], name: str, more_than: float = 0.0) -> float | None:
    if (text := given[name]) is None:
        return None
    if (seconds := parsing.duration(text, keywords.flag(name))) <= more_than:
        raise BadInput(f"{keywords.flag(name)} takes more than {more_than:g}s, not {text}")
    return seconds


def _gpu_ids(text: str | None) -> tuple[str, ...]:
    names = () if text is None else tuple(name.strip() for name in text.split(","))
    if not all(map(_GPU_ID.fullmatch, names)) or len(set(names)) < len(names) or len(names) > MOST_GPUS:
        raise BadInput(f"--gpu-ids takes indices or UUIDs, each once, such as 0,1; not {text!r}")
    return names


def _script(given: Mapping[str, Any], name: str) -> str | None:
    """`./check.sh` means the one that is here, although a prolog runs in its job's folder."""
    script: str | None = given[name]
    if script is None:
        return None
    if not (words := script.split()):
        raise BadInput(f"{keywords.flag(name)} takes a shell command, and it is empty")
    if "/" in words[0] and not os.path.isabs(words[0]) and os.path.isfile(words[0]):
        return f"{shlex.quote(_current_folder())}/{script.lstrip()}"
    return script


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"
