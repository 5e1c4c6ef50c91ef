"""A job's folder, program and output files: all that its launch asks of filesystems that may hang."""

import contextlib
import errno
import os
import re
from collections.abc import Generator, Iterable, Iterator
from functools import lru_cache

from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.work import Start
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.worker.jobs import output_files
from actorsched.nodes.worker.jobs.launch_errors import LACKS, SHORTAGES, CannotStart, Shortage, too_large
from actorsched.nodes.worker.jobs.variables import Temporaries, Variables
from actorsched.nodes.worker.warden.launch_gate import Gate

_LONGEST_FIRST_LINE = 256  # What the kernel reads of a script.
_MOST_LINKS = 40  # What the kernel follows.
_INTERPRETER = re.compile(rb"#![ \t]*(\S+)")
_THROUGH_ENV = re.compile(rb"#![ \t]*\S*/env[ \t]+(?:-S[ \t]+)?(\w[\w.+-]*)(?:[ \t\n]|$)")


class Paths:
    """Each method raises CannotStart or Shortage."""

    def __init__(self, worker_name: str, gate: Gate) -> None:
        self._name, self._gate = worker_name, gate

    def enter(self, folder: str) -> None:
        """`posix_spawn` cannot change folder, and the worker itself uses no relative path."""
        try:
            os.chdir(to_os(folder))
        except OSError as error:
            raise self.blame(error, f"cannot enter the folder {folder}") from None

    def find(self, program: bytes, path_entry: bytes) -> bytes:
        """By the job's PATH; `posix_spawnp` would use the worker's."""
        if b"/" in program:
            return program
        for folder in _folders(path_entry):
            if _is_program(path := folder + program):
                return path
        reason = f"there is no program {from_os(program)!r} on the PATH on worker {self._name}"
        raise CannotStart(reason, 127, worker_lacks=True)

    def find_interpreter(self, program: bytes, path_entry: bytes) -> None:
        """Of a script that starts with `#!/usr/bin/env NAME`, where `env` would seem to be the job."""
        if named := _THROUGH_ENV.match(_first_line(program)):
            try:
                self.find(named[1], path_entry)
            except CannotStart as error:
                raise CannotStart(f"cannot run {from_os(program)}: {error}", 127, worker_lacks=True) from None

    def why_not_run(self, error: OSError, program: bytes) -> Exception:
        what = f"cannot run {from_os(program)}"
        if error.errno == errno.E2BIG:
            return too_large(what)
        if error.errno == errno.ENOEXEC:
            if _first_line(program).startswith(b"\x7fELF"):
                reason = f"{what} on worker {self._name}: it was built for another kind of machine"
                return CannotStart(reason, worker_lacks=True)
            return CannotStart(f"{what}: it is not a program, nor a script that starts with #!")
        if error.errno == errno.ENOENT and os.path.exists(program):
            named = _INTERPRETER.match(line := _first_line(program))
            if named and line[named.end() :].startswith(b"\r"):
                return CannotStart(f"{what}: its #! line ends in CRLF", 127)
            missing = f"its interpreter {from_os(named[1])}" if named else "its loader"
            return CannotStart(f"{what} on worker {self._name}: {missing} is missing", 127, worker_lacks=True)
        return self.blame(error, what, 127 if error.errno == errno.ENOENT else 126)

    def open(self, start: Start, paths: dict[int, str], cleanup: contextlib.ExitStack) -> dict[int, int]:
        template = placeholders.template(start.spec, ids.is_member(start.job))
        opened: dict[str, int] = {}  # So that two streams to one file do not write over each other.
        for stream, path in paths.items():
            if (key := os.path.abspath(path)) not in opened:
                try:
                    if _leads_to_a_descriptor(to_os(key)):
                        reason = f"cannot write to {path}: it leads to a stream of the worker's own"
                        raise CannotStart(reason, hopeless=True)
                    is_reused = template.is_reused(stream)
                    opened[key] = output_files.open_for(start, to_os(path), is_reused, self._gate, cleanup)
                except OSError as error:
                    raise self.blame(error, f"cannot write to {path}") from None
        return {stream: opened[os.path.abspath(path)] for stream, path in paths.items()}

    def replace_unusable(self, temporaries: Temporaries) -> Variables:
        """The worker's own temporary folder, for each of the submitter's that this machine lacks."""
        own = os.fsencode(os.path.dirname(self._gate.folder))
        return {name: own for name, path in temporaries if not os.access(path + b"/", os.W_OK | os.X_OK)}

    def blame(self, error: OSError, what: str, status: int = 126) -> Exception:
        reason = f"{what} on worker {self._name}: {error.strerror}"
        if error.errno in SHORTAGES:
            return Shortage(reason)
        return CannotStart(reason, status, worker_lacks=error.errno in LACKS)


def in_order_of_use(
    cwd: str,
    temporaries: Temporaries = (),
    outputs: Iterable[str] = (),
    program: bytes = b"",
    path_entry: bytes = b"",
) -> Iterator[bytes]:
    """Absolute paths. It can block, but only on the path that it gave last."""
    yield (folder := to_os(cwd))
    yield from (path for _, path in temporaries)
    if program and (path := (yield from _search(folder, program, path_entry))):
        if named := _INTERPRETER.match(line := _first_line(path)):
            yield os.path.join(folder, named[1])
        if named := _THROUGH_ENV.match(line):
            yield from _search(folder, named[1], path_entry)
    for output in outputs:
        yield os.path.join(folder, to_os(output))


def _search(folder: bytes, program: bytes, path_entry: bytes) -> Generator[bytes, None, bytes | None]:
    for prefix in [b""] if b"/" in program else _folders(path_entry):
        yield (path := os.path.join(folder, prefix + program))
        if _is_program(path):  # What comes later on the PATH may hang, and does not concern the job.
            return path
    return None


def _leads_to_a_descriptor(path: bytes) -> bool:
    """As /dev/stdout does. Opening that would empty the worker's own log."""
    for _ in range(_MOST_LINKS):
        if not os.path.islink(path):
            break
        folder = os.path.realpath(os.path.dirname(path))
        if folder.startswith(os.path.realpath(b"/proc/self") + b"/") and folder.endswith(b"/fd"):
            return True
        path = os.path.join(folder, os.readlink(path))
    return False


def _is_program(path: bytes) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _first_line(program: bytes) -> bytes:
    if _is_program(program):  # A FIFO would block.
        with contextlib.suppress(OSError), open(program, "rb") as file:
            return file.readline(_LONGEST_FIRST_LINE)
    return b""


@lru_cache(maxsize=64)
def _folders(path_entry: bytes) -> list[bytes]:
    return [(folder or b".") + b"/" for folder in path_entry.removeprefix(b"PATH=").split(b":")]
