"""Whether a job runs in a scratch folder, and which files the starter then copies in and out."""

import os
import re
from typing import Any

from actorsched.dagman.submit_files.job import URL
from actorsched.dagman.submit_files.macros import Macros
from actorsched.dagman.text import Mistake, Place, Unsupported

_MODES = {"YES": "YES", "TRUE": "YES", "NO": "NO", "FALSE": "NO", "IF_NEEDED": "IF_NEEDED"}


def plan(macros: Macros) -> dict[str, Any]:
    """The plan is empty if the job runs in place. Paths are as written, relative to its initial folder."""
    mode, mode_place = macros.command("should_transfer_files")
    when, when_place = macros.command("when_to_transfer_output")
    mode = mode or "IF_NEEDED"  # This is HTCondor's default.
    if mode.upper() not in _MODES:
        raise Mistake(mode_place, f"should_transfer_files must be YES, NO or IF_NEEDED, not {mode!r}")
    if when.upper() not in ("", "ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS", "NEVER"):
        raise Mistake(when_place, f"when_to_transfer_output must be ON_EXIT or ON_SUCCESS, not {when!r}")
    mode, when = _MODES[mode.upper()], when.upper()
    inputs, outputs = _paths(macros, "transfer_input_files"), _paths(macros, "transfer_output_files")
    remaps = _remaps(*macros.command("transfer_output_remaps"))
    destination = _local(*macros.command("output_destination", "output_directory"))
    if mode == "NO" and (inputs or outputs):
        raise Mistake(mode_place, "should_transfer_files is NO, but files to transfer are listed")
    is_implied = inputs or outputs is not None or remaps or destination or when == "ON_EXIT_OR_EVICT"
    # A description that says what to transfer was written for a pool with no shared disk.
    if mode == "NO" or (mode == "IF_NEEDED" and not is_implied):
        return {}
    program = "" if macros.command("shell")[0] else os.path.normpath(macros.command("executable")[0])
    return {
        "relative_program": "" if program.startswith(("/", "../")) else program,
        "inputs": inputs or [],
        "outputs": outputs,
        "remaps": remaps,
        "destination": destination,
        "keep_paths": macros.flag("preserve_relative_paths", False),
        "after_failure": when != "ON_SUCCESS",
    }


def _paths(macros: Macros, name: str) -> list[str] | None:
    value, place = macros.command(name)
    if not value:
        return None
    return [_local(path, place) for entry in value.split(",") if (path := entry.strip().strip('"'))]


def _remaps(value: str, place: Place | None) -> dict[str, str]:
    remaps = {}
    for entry in re.split(r"(?<!\\);", value.strip('"')):
        if entry.strip():
            sides = [
                re.sub(r"\\([;=])", r"\1", side.strip()) for side in re.split(r"(?<!\\)=", entry, maxsplit=1)
            ]
            if len(sides) != 2 or not all(sides):
                raise Mistake(
                    place, f"transfer_output_remaps has entries of name = path, not {entry.strip()!r}"
                )
            remaps[os.path.normpath(sides[0])] = _local(sides[1], place)
    return remaps


def _local(path: str, place: Place | None) -> str:
    if URL.match(path) and not path.startswith("file://"):
        advice = "copy it in a PRE or POST script, or in the job"
        raise Unsupported(place, f"file transfer by URL is not supported, as for {path}; {advice}")
    return path.removeprefix("file://")
