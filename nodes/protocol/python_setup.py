"""How the submitter's Python is set up. It travels with the environment, so that it is sent once.

Both records are stored as JSON lists, so a new field goes last and has a default.
"""

import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

IMPORTS_VARIABLE, PROGRAM_VARIABLE = b"ACTORSCHED_PYTHON", b"ACTORSCHED_PROGRAM"
STANDARD_FOLDERS = (_standard := os.path.dirname(os.__file__)), os.path.join(_standard, "lib-dynload")
STANDARD_LIBRARY = ""  # Stands for those in `Imports.path`, whose other entries are absolute.


class Imports(NamedTuple):
    """What a template is started with."""

    path: Sequence[str]
    preload: Sequence[str]
    client: str  # Imported modules are not shared between clients, since they may have been edited since.
    preloads_unasked: bool = True
    flags: Sequence[str] = ()  # Of the interpreter.


class Program(NamedTuple):
    """What each call's process takes over, so that programs which differ in it can share a template."""

    argv: list[str]
    recursion_limit: int
    start_method: str | None  # Of `multiprocessing`, unless it is the default.
    libraries: dict[str, str]  # From `library_settings`.

    @classmethod
    def current(cls, libraries: dict[str, str]) -> "Program":
        method = None
        if get := getattr(processes := sys.modules.get("multiprocessing"), "get_start_method", None):
            method = get(allow_none=True)
            if method and method == processes.get_all_start_methods()[0]:  # type: ignore[union-attr]
                method = None
        return cls(sys.argv, sys.getrecursionlimit(), method, libraries)

    def adopt(self) -> None:
        sys.argv = self.argv
        sys.setrecursionlimit(max(self.recursion_limit, sys.getrecursionlimit()))
        if self.start_method is not None:
            import multiprocessing

            multiprocessing.set_start_method(self.start_method, force=True)


def current_flags() -> list[str]:
    """Those that change what code does: -O, -b, -W and two of -X."""
    flags = ["-O"] * sys.flags.optimize + ["-b"] * sys.flags.bytes_warning
    flags += [f"-W{option}" for option in sys.warnoptions]
    return (
        flags + ["-Xdev"] * sys.flags.dev_mode + ["-Xutf8"] * bool(sys._xoptions.get("utf8") in (True, "1"))
    )
