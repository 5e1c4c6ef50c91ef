"""How a workflow is run: from its CONFIG file, `_CONDOR_` variables and the command line."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from actorsched.dagman import text
from actorsched.dagman.text import Mistake, Place, Unsupported


class Settings(Struct, frozen=True):
    """Each is the CONFIG key of that name, after `DAGMAN_`. A limit of 0 is none."""

    max_jobs_submitted: int = 0
    max_jobs_idle: int = 1000
    max_pre_scripts: int = 20
    max_post_scripts: int = 20
    always_run_post: bool = False
    default_append_vars: bool = False
    auto_rescue: bool = True
    max_rescue_num: int = 100
    reset_retries_upon_rescue: bool = True
    remove_job_list_on_failure: bool = True
    use_strict: int = 1


class DagRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """It is what the user asked for. The journal keeps it, so that `dag cancel` reads the files alike."""

    files: tuple[str, ...]
    folder: str  # It is submitted from here.
    settings: dict[str, int | bool] = {}  # These beat the CONFIG file.
    config: str | None = None
    use_dag_dir: bool = False
    force: bool = False
    rescue_number: int = 0
    rescue_file: str | None = None
    priority: int = 0
    name: str | None = None  # Its jobs' names begin with this.
    environment: dict[str, str] = {}
    ignore_containers: bool = False
    log_folder: str | None = None
    flags: tuple[str, ...] = ()  # These are given again in the command that takes the run up.


_DEFAULTS = Settings()
_ASSIGNMENT = re.compile(r"([\w.]+)\s*[=:]\s*(.*)")


def choose(
    config: tuple[str, Place | None] | None, environment: Mapping[str, str], request: DagRequest
) -> tuple[Settings, list[str]]:
    """It also returns the keys of the file that mean nothing here."""
    chosen: dict[str, Any] = {}
    ignored = []
    inherited = [(name[8:], value, None) for name, value in environment.items() if name[:8] == "_CONDOR_"]
    for key, value, place in (*inherited, *(_assignments(*config) if config else ())):
        name = key.lower().removeprefix("dagman_") if key.lower().startswith("dagman_") else ""
        if name == "node_job_failure_tolerance" and value.rstrip("%") not in ("0", ""):
            raise Unsupported(place, f"{key} is not supported; let a POST script judge $EXIT_CODES instead")
        if name not in Settings.__struct_fields__:
            ignored += [key] if place else []
        elif not value:
            chosen.pop(name, None)
        elif not isinstance(getattr(_DEFAULTS, name), bool):
            chosen[name] = text.integer(value, key, place, 0)
        elif (flag := text.truth(value)) is None:
            raise Mistake(place, f"{key} must be true or false, not {value!r}")
        else:
            chosen[name] = flag
    return replace(_DEFAULTS, **(chosen | request.settings)), ignored


def _assignments(path: str, named_at: Place | None) -> Iterator[tuple[str, str, Place]]:
    known: dict[str, str] = {}
    lines = text.numbered(text.read(path, "CONFIG file", named_at))
    for number, line in text.logical(lines, ("#",), "", over_blanks=False):
        if not (match := _ASSIGNMENT.fullmatch(line)):
            raise Mistake(Place(path, number), f"a CONFIG file has lines of KEY = value, not {line!r}")
        value = re.sub(r"\$\((\w+)\)", lambda match: known.get(match[1].lower(), "")[:4096], match[2])
        known[match[1].lower()] = value
        yield match[1], value, Place(path, number)
