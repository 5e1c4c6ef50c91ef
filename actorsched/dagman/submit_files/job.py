"""What the commands of a submit description mean. Each aspect is read apart, so a check can skip repeats."""

import math
import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from actorsched.dagman import text
from actorsched.dagman.submit_files import expressions, words
from actorsched.dagman.submit_files.macros import Macros
from actorsched.dagman.text import Absent, Mistake, Place, Unsupported
from actorsched.nodes.protocol.specs import LARGEST_COUNT, LARGEST_MEMORY, MOST_GPUS

Note = Callable[[Place | None, str], None]

URL = re.compile(r"[A-Za-z][\w+.-]*://")
_SIZE = re.compile(r"(\d{1,18}\.?\d*|\.\d+)\s*(?:([KMGT])I?B?|(B))?", re.IGNORECASE | re.ASCII)
_UNITS = {"B": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_IMAGES = "container_image", "docker_image", "my.singularityimage"
_FOREIGN = "grid", "globus", "parallel", "mpi", "java", "vm", "standard"


class ResourceRequests(NamedTuple):
    cpus: int
    gpus: float
    memory: int | None  # It is in bytes, as is the disk.
    disk: int | None
    priority: int | None


def runs_on_host(macros: Macros, ignore_containers: bool) -> bool:
    """It also refuses the kinds of job that cannot run here."""
    universe, place = macros.command("universe")
    if (universe := universe.lower()) in _FOREIGN:
        raise Unsupported(
            place, f"universe {universe} is not supported; only vanilla, local and scheduler are"
        )
    if universe not in ("", "vanilla", "local", "scheduler", "docker", "container"):
        raise Mistake(place, f"there is no universe {universe!r}; leave the line out for an ordinary job")
    advice = "is not supported; --ignore-containers runs the program without its container image"
    if not ignore_containers:
        if universe in ("docker", "container"):
            raise Unsupported(place, f"universe {universe} {advice}")
        for key in _IMAGES:
            if macros.get(key).strip('" '):
                raise Unsupported(macros.places.get(key), f"{spelling(key, macros)} {advice}")
    if macros.flag("hold", False):
        raise Unsupported(macros.places.get("hold"), "hold = true is not supported; leave the line out")
    program, place = macros.command("executable")
    if os.path.basename(program) == "condor_dagman":
        raise Unsupported(place, "the executable is condor_dagman, which needs a pool; use SUBDAG EXTERNAL")
    return universe in ("local", "scheduler")


def spelling(key: str, macros: Macros) -> str:
    return f"+{macros.attributes[key]}" if key in macros.attributes else key


def initial_folder(macros: Macros) -> str:
    folder, place = macros.command("initialdir", "initial_dir", "iwd")
    if not folder:
        return macros.folder
    if not os.path.isdir(path := os.path.join(macros.folder, folder)):
        raise Absent(place, f"there is no initialdir {text.shown(path)}")
    return path


def program(macros: Macros) -> str | None:
    """It gives none if the job is a line of shell."""
    if macros.command("shell")[0]:
        return None
    name, place = macros.command("executable")
    if not name:
        raise Mistake(macros.places["submit_file"], "no executable is set before the queue statement")
    path = os.path.join(macros.folder, name.removeprefix("./"))
    if not os.path.isfile(path) and macros.flag("transfer_executable", True):
        hint = "; PATH is not searched, so give its whole path" if "/" not in name and "." not in name else ""
        hint = "; its arguments need a line of their own" if " " in name else hint
        raise Absent(place, f"there is no executable {text.shown(path)}{hint}")
    return path


def arguments(macros: Macros) -> list[str]:
    if line := macros.command("shell")[0]:
        return ["-c", line]
    return words.split_arguments(*macros.command("arguments", "args"))


def environment(macros: Macros) -> dict[str, str]:
    return words.split_environment(*macros.command("environment", "env"))


def inherited(macros: Macros, available: Mapping[str, str]) -> dict[str, str]:
    """It gives what `getenv` picks."""
    value = macros.command("getenv")[0].strip('"') or "false"
    if (everything := text.truth(value)) is not None:
        return dict(available) if everything else {}
    patterns = re.split(r"[\s,;]+", value.lower())
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    wanted = [pattern for pattern in patterns if pattern and not pattern.startswith("!")] or ["*"]

    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)

    return {
        name: value
        for name, value in available.items()
        if matches(name, wanted) and not matches(name, unwanted)
    }


def path_of(macros: Macros, folder: str, *names: str) -> str | None:
    """It gives the path of `input`, `output`, `error` or `log`."""
    value, place = macros.command(*names)
    if URL.match(value) and not value.startswith("file://"):
        raise Unsupported(place, f"the URL {value} is not supported as {names[0]}; use a file")
    return None if value in ("", os.devnull) else os.path.join(folder, value.removeprefix("file://"))


def resources(macros: Macros, note: Note, only: str = "") -> ResourceRequests:
    """With `only`, such as "cpus", the rest keep their defaults: one may be worked out from another."""

    def number(name: str, most: int, unit: str = "") -> float | None:
        if not name.endswith(only):
            return None
        joined = name.replace("_", "")
        value, place = macros.command(name, joined, f"my.{joined}")
        found: object
        if unit and (match := _SIZE.fullmatch(value)):
            found = float(match[1]) * _UNITS[(match[2] or match[3] or unit).upper()]
        elif not value:
            return None
        else:
            try:
                found = expressions.evaluate(value, macros.attribute)
            except ValueError:
                if "(" not in value:
                    example = " such as 2GB" if unit else ""
                    raise Mistake(place, f"{name} must be a number{example}, not {value!r}") from None
                found = None
            if not isinstance(found, int | float):
                note(place, f"{name} = {value} cannot be worked out here, so the default is used")
                return None
            found *= _UNITS[unit or "B"]
        assert isinstance(found, int | float)
        if name != "priority" and not 0 <= found <= most:
            raise Mistake(place, f"{name} is out of range: {value}")
        return found

    memory, disk = number("request_memory", LARGEST_MEMORY, "M"), number("request_disk", 1 << 62, "K")
    gpus, priority = number("request_gpus", MOST_GPUS) or 0, number("priority", 0)
    return ResourceRequests(
        cpus=max(1, math.ceil(number("request_cpus", LARGEST_COUNT) or 1)),
        gpus=float(gpus if gpus < 1 else math.ceil(gpus)),
        memory=math.ceil(memory / _UNITS["M"]) << 20 if memory else None,
        disk=None if disk is None else math.ceil(disk),
        priority=None if priority is None else int(priority),
    )


def reruns(macros: Macros) -> dict[str, Any]:
    """It tells the starter which exit code is success, how often to rerun, and at which codes not to."""
    most, place = macros.command("max_retries")
    success, success_place = macros.command("success_exit_code")
    until, until_place = macros.command("retry_until")
    if not (most or success or until):
        return {}
    code = text.integer(success or "0", "success_exit_code", success_place)
    condition = f"ExitCode == {until}" if until.isdigit() else until or "false"
    try:
        final = _codes_that_meet(condition)
    except ValueError:
        raise Mistake(
            until_place, f"retry_until must be an exit code or an expression, not {until!r}"
        ) from None
    return {
        "success": code,
        "retries": text.integer(most or "2", "max_retries", place, 0),
        "final": [code, *final],
    }


@lru_cache(maxsize=64)
def _codes_that_meet(condition: str) -> tuple[int, ...]:
    endings: list[dict[str, expressions.Value]] = [
        {"exitcode": code, "exitbysignal": False} for code in range(256)
    ]
    return tuple(
        code for code, ending in enumerate(endings) if expressions.evaluate(condition, ending.get) is True
    )
