"""A job's folder, program and output files. All of this can hang, and so runs on a launcher.

Each function raises CannotStart or Shortage. Those that only look take the job's folder, and the others run
inside it.
"""

import contextlib
import ctypes
import errno
import os
import re
import stat
from collections.abc import Iterable
from functools import lru_cache

from actorsched.actors.port import StartedProgram
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.work import Start
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.worker.launching import output_files
from actorsched.nodes.worker.launching.errors import SHORTAGES, CannotStart, explain, too_large
from actorsched.nodes.worker.launching.launcher import Launcher, Temporaries
from actorsched.nodes.worker.launching.spawner import ProcessSpec

_LONGEST_FIRST_LINE = 256  # The kernel reads so much of a script.
_MOST_LINKS = 40  # The kernel follows so many.
# The kernel's numbers for ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
_LOCAL_FILESYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630}
_statfs = ctypes.CDLL(None, use_errno=True).statfs
_INTERPRETER = re.compile(rb"#![ \t]*(\S+)")
_THROUGH_ENV = re.compile(rb"#![ \t]*\S*/env[ \t]+(?:-S[ \t]+)?(\w[\w.+-]*)(?:[ \t\n]|$)")


def check_folder(launcher: Launcher, folder: bytes) -> None:
    try:
        os.close(os.open(launcher.visit(folder), os.O_DIRECTORY))  # NFS answers a `stat` from its cache.
    except OSError as error:
        if error.errno != errno.EACCES and error.errno not in SHORTAGES:  # It may be possible to enter it.
            raise explain(error, f"cannot enter the folder {from_os(folder)}", launcher.worker_name) from None


def replace_unusable(launcher: Launcher, temporaries: Temporaries) -> dict[bytes, bytes]:
    """The worker's own temporary folder, for each of the submitter's that this machine lacks."""
    return {
        name: os.fsencode(os.path.dirname(launcher.gate.folder))
        for name, path in temporaries
        if not os.access(launcher.visit(path) + b"/", os.W_OK | os.X_OK)
    }


def find_program(
    launcher: Launcher, folder: bytes, name: bytes, search_path: bytes
) -> tuple[bytes, list[bytes]]:
    """Looks on the job's PATH, where `posix_spawnp` would use the worker's. It also returns the misses."""
    if b"/" in name:
        return name, []
    before = len(launcher.task.visited)
    if (program := _search(launcher, folder, name, search_path)) is None:
        raise CannotStart(_not_on_the_path(launcher, name), 127, worker_lacks=True)
    return program, launcher.task.visited[before:-1]


def check_interpreter(launcher: Launcher, folder: bytes, program: bytes, search_path: bytes) -> None:
    """Waits until the program answers, and the one that its `#!` line names."""
    interpreter, through_env = interpreters_of(launcher.visit(os.path.join(folder, program)))
    if interpreter is not None:
        _first_line(launcher.visit(os.path.join(folder, interpreter)))
    # Otherwise `env` would run and fail, and would seem to be the job.
    if through_env is not None and _search(launcher, folder, through_env, search_path) is None:
        reason = f"cannot run {from_os(program)}: {_not_on_the_path(launcher, through_env)}"
        raise CannotStart(reason, 127, worker_lacks=True)


def _search(launcher: Launcher, folder: bytes, name: bytes, search_path: bytes) -> bytes | None:
    """It stops at the first that it finds, since what comes later on the PATH may hang."""
    for prefix, absolute in _folders(folder, search_path):
        if is_program(launcher.visit(absolute + name)):
            return prefix + name
    return None


def candidates(folder: bytes, name: bytes, search_path: bytes) -> list[bytes]:
    """The absolute paths at which a shell would look for that program."""
    if b"/" in name:
        return [os.path.join(folder, name)]
    return [absolute + name for _, absolute in _folders(folder, search_path)]


def interpreters_of(program: bytes) -> tuple[bytes | None, bytes | None]:
    """The program that its `#!` line names, and the one that this is to find if it is `env`."""
    if not (named := _INTERPRETER.match(line := _first_line(program))):
        return None, None
    through_env = _THROUGH_ENV.match(line)
    return named[1], through_env[1] if through_env else None


def is_program(path: bytes) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def is_local(path: bytes, links_left: int = _MOST_LINKS) -> bool:
    """Whether the whole way to it is on the machine's own disks, as far as it exists."""
    walked, status = b"/", (ctypes.c_ulong * 32)()
    for name in path.split(b"/"):
        parent, walked = walked, os.path.join(walked, name)
        with contextlib.suppress(OSError):  # It is no link.
            if not (links_left and is_local(os.path.join(parent, os.readlink(walked)), links_left - 1)):
                return False
        if _statfs(walked, status):
            return ctypes.get_errno() == errno.ENOENT
        if status[0] not in _LOCAL_FILESYSTEMS:
            return False
    return True


def check_outputs(launcher: Launcher, folder: bytes, outputs: Iterable[str]) -> None:
    """Waits until each file answers, or else the nearest folder that exists. An error is an answer too."""
    for output in outputs:
        path = launcher.visit(os.path.join(folder, to_os(output)))
        while not os.path.exists(path) and (parent := os.path.dirname(path)) != path:
            path = parent
        with contextlib.suppress(OSError):
            if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
                os.close(os.open(path, os.O_RDONLY))


def open_outputs(
    launcher: Launcher, start: Start, outputs: dict[int, str], cleanup: contextlib.ExitStack
) -> dict[int, int]:
    """Returns a descriptor for each stream."""
    template = placeholders.template(start.spec, ids.is_member(start.job))
    files: dict[str, int] = {}  # Two streams to one file must not write over each other.
    for stream, path in outputs.items():
        files.setdefault(os.path.abspath(path), stream)
    opened: dict[str, int] = {}
    try:
        for key, stream in files.items():
            path = outputs[stream]
            if _leads_to_a_descriptor(launcher.visit(to_os(key))):
                reason = f"cannot write to {path}: it leads to a stream of the worker's own"
                raise CannotStart(reason, not_retryable=True)
            opened[key] = output_files.open_for(start, to_os(path), cleanup)
        for key, stream in files.items():  # No file is emptied until all are open.
            path, is_reused = outputs[stream], template.is_reused(stream)
            launcher.visit(to_os(key))
            opened[key] = output_files.prepare(
                start, to_os(path), opened[key], is_reused, launcher.gate, cleanup
            )
    except OSError as error:
        raise explain(error, f"cannot write to {path}", launcher.worker_name) from None
    return {stream: opened[os.path.abspath(path)] for stream, path in outputs.items()}


def run(
    launcher: Launcher, program: bytes, spec: ProcessSpec, redirect: dict[int, int] | None
) -> StartedProgram:
    launcher.visit(program if program.startswith(b"/") else os.path.join(os.getcwdb(), program))
    try:
        return launcher.spawn(program, spec, redirect)
    except OSError as error:
        raise _why_not_run(launcher, error, program) from None


def _why_not_run(launcher: Launcher, error: OSError, program: bytes) -> Exception:
    what, worker = f"cannot run {from_os(program)}", launcher.worker_name
    if error.errno == errno.E2BIG:
        return too_large(what)
    if error.errno == errno.ENOEXEC:
        if _first_line(program).startswith(b"\x7fELF"):
            reason = f"{what} on worker {worker}: it was built for another kind of machine"
            return CannotStart(reason, worker_lacks=True)
        return CannotStart(f"{what}: it is not a program, nor a script that starts with #!")
    if error.errno == errno.ENOENT and os.path.exists(program):
        named = _INTERPRETER.match(line := _first_line(program))
        if named and line[named.end() :].startswith(b"\r"):
            return CannotStart(f"{what}: its #! line ends in CRLF", 127)
        missing = f"its interpreter {from_os(named[1])}" if named else "its loader"
        return CannotStart(f"{what} on worker {worker}: {missing} is missing", 127, worker_lacks=True)
    return explain(error, what, worker, 127 if error.errno == errno.ENOENT else 126)


def _not_on_the_path(launcher: Launcher, name: bytes) -> str:
    return f"there is no program {from_os(name)!r} on the PATH on worker {launcher.worker_name}"


def _leads_to_a_descriptor(path: bytes) -> bool:
    """/dev/stdout does, for one. Opening that would empty the worker's own log."""
    for _ in range(_MOST_LINKS):
        if not os.path.islink(path):
            break
        folder = os.path.realpath(os.path.dirname(path))
        if folder.startswith(os.path.realpath(b"/proc/self") + b"/") and folder.endswith(b"/fd"):
            return True
        path = os.path.join(folder, os.readlink(path))
    return False


def _first_line(program: bytes) -> bytes:
    if not is_program(program):  # A FIFO would block.
        return b""
    try:
        descriptor = os.open(program, os.O_RDONLY)
    except OSError:
        return b""
    try:
        line, newline, _ = os.read(descriptor, _LONGEST_FIRST_LINE).partition(b"\n")
        return line + newline
    except OSError:
        return b""
    finally:
        os.close(descriptor)


@lru_cache(maxsize=64)
def _folders(folder: bytes, search_path: bytes) -> list[tuple[bytes, bytes]]:
    """Each folder of a PATH, both as it is written and as an absolute path."""
    prefixes = [(entry or b".") + b"/" for entry in search_path.split(b":")]
    return [(prefix, os.path.join(folder, prefix)) for prefix in prefixes]
