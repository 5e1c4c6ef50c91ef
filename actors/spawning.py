"""libc's `posix_spawn`, called directly.

Through `os.posix_spawn` a program starts with libc's two private signals ignored, since Python cannot name
them. And here what does not change from one program to the next is built once.
"""

import ctypes
import errno
import fcntl
import os
import resource
import signal
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

_libc = ctypes.PyDLL(None, use_errno=True)  # It keeps the GIL, which is cheaper for calls that never block.
_posix_spawn = ctypes.CDLL(None).posix_spawn  # This releases it, as an exec can hang on a file server.
CAN_CHANGE_FOLDER = hasattr(_libc, "posix_spawn_file_actions_addchdir_np")  # glibc has it since 2.29.
_PIDFD_OPEN = 434  # It is the same on every architecture.
_RT_SIGACTION = {"x86_64": 13, "aarch64": 134, "riscv64": 134, "ppc64le": 173}.get(os.uname().machine)
_PRIVATE_SIGNALS = 32, 33  # libc refuses to reset them, and they come ignored from `make`, for one.
_SETPGROUP, _SETSIGDEF, _SETSIGMASK, _SETSID = 0x02, 0x04, 0x08, 0x80
_OPAQUE = ctypes.c_uint64 * 64  # It is larger than any libc's attributes or file actions.
_SPARE_DESCRIPTORS, _SMALLEST_STACK = 128, 1 << 20  # This process may need that much to start a program.

Limits = Sequence[tuple[int, tuple[int, int]]]  # The arguments of `setrlimit`.


class Strings:
    """Arguments, or variables as `NAME=value`, as C wants them. Raises ValueError for a NUL byte."""

    __slots__ = ("array",)

    def __init__(self, strings: Iterable[bytes]) -> None:
        items: list[Any] = list(strings)
        if b"\0" in b"".join(items):
            raise ValueError("embedded null byte")
        self.array = (ctypes.c_char_p * (len(items) + 1))()
        self.array[:-1] = items


def spawn(
    program: bytes,
    argv: Strings,
    env: Strings,
    stdin: str,
    copies: tuple[tuple[int, int], ...],
    session: bool,
    limits: Limits = (),
    folder: bytes | None = None,
) -> int:
    """`copies` are pairs of a descriptor of ours and its number in the program. Raises OSError.

    A `folder` for the program to start in needs `CAN_CHANGE_FOLDER`.
    """
    if b"\0" in program:
        raise ValueError("embedded null byte")
    if limits and not is_harmless(limits):
        return _fork(program, argv, env, stdin, copies, session, limits, folder)
    pid, actions = ctypes.c_int(), _Actions.of(stdin, copies, folder)
    # `posix_spawn` cannot set limits, so this process takes them on for the moment.
    own = [(which, resource.prlimit(0, which, values)) for which, values in limits] if limits else ()
    try:
        error = _posix_spawn(
            ctypes.byref(pid), program, actions.c, _attributes(session), argv.array, env.array
        )
    finally:
        for which, values in own:
            resource.setrlimit(which, values)
    if error:
        raise OSError(error, os.strerror(error), os.fsdecode(program))
    return pid.value


def is_harmless(limits: Limits) -> bool:
    """Whether this process can take those limits on for a moment, with no thread running into one."""
    return all(_is_harmless_limit(which, soft) for which, (soft, _) in limits)


def _is_harmless_limit(which: int, soft: int) -> bool:
    if soft == resource.RLIM_INFINITY or 0 <= resource.getrlimit(which)[0] <= soft:
        return True
    if which == resource.RLIMIT_NOFILE:  # The kernel gives out the lowest free number.
        return soft >= 2 * _SPARE_DESCRIPTORS and _libc.fcntl(soft - _SPARE_DESCRIPTORS, fcntl.F_GETFD) < 0
    return which == resource.RLIMIT_CORE or (which == resource.RLIMIT_STACK and soft >= _SMALLEST_STACK)


def _fork(
    program: bytes,
    argv: Strings,
    env: Strings,
    stdin: str,
    copies: tuple[tuple[int, int], ...],
    session: bool,
    limits: Limits,
    folder: bytes | None,
) -> int:
    """Does what `spawn` does at several times the cost, but sets the limits in the child alone."""

    def prepare() -> None:
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            _libc.signal(number, None)
        for private in _PRIVATE_SIGNALS if _RT_SIGACTION else ():
            _libc.syscall(_RT_SIGACTION, private, _OPAQUE(), None, ctypes.c_size_t(8))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for ours, theirs in (os.open(stdin, os.O_RDONLY), 0), *copies:
            os.dup2(ours, theirs)
        for which, values in limits:
            resource.setrlimit(which, values)

    words: Any = argv.array[:-1]
    entries: Any = env.array[:-1]
    try:
        child = subprocess.Popen(
            words, executable=program, env=dict(entry.split(b"=", 1) for entry in entries),
            close_fds=False, start_new_session=session, process_group=None if session else 0,
            preexec_fn=prepare, cwd=folder,
        )  # fmt: skip
    except subprocess.SubprocessError:  # It does not pass on what `prepare` raised.
        os.close(os.open(stdin, os.O_RDONLY))
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN), os.fsdecode(program)) from None
    child.returncode = 0  # Otherwise `subprocess` would reap it.
    return child.pid


def open_pidfd(pid: int) -> int:
    """Stands in for `os.pidfd_open`, which a Python that was built for old systems lacks, as conda's is."""
    descriptor: int = _libc.syscall(_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        _check(ctypes.get_errno())
    return descriptor


class _Actions:
    def __init__(self, stdin: str, copies: tuple[tuple[int, int], ...], folder: bytes | None) -> None:
        self.c, self._stdin, self._destroy = (
            _OPAQUE(),
            os.fsencode(stdin),
            _libc.posix_spawn_file_actions_destroy,
        )
        _check(_libc.posix_spawn_file_actions_init(self.c))
        _check(_libc.posix_spawn_file_actions_addopen(self.c, 0, self._stdin, os.O_RDONLY, 0))
        for ours, theirs in copies:
            _check(_libc.posix_spawn_file_actions_adddup2(self.c, ours, theirs))
        if folder is not None:
            _check(_libc.posix_spawn_file_actions_addchdir_np(self.c, folder))

    def __del__(self) -> None:
        self._destroy(self.c)

    @staticmethod
    @lru_cache(maxsize=256)
    def of(stdin: str, copies: tuple[tuple[int, int], ...], folder: bytes | None) -> "_Actions":
        return _Actions(stdin, copies, folder)


@cache
def _attributes(session: bool) -> object:
    attributes = _OPAQUE()
    _check(_libc.posix_spawnattr_init(attributes))
    _check(_libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * 128))
    _check(
        _libc.posix_spawnattr_setflags(
            attributes, _SETSIGDEF | _SETSIGMASK | (_SETSID if session else _SETPGROUP)
        )
    )
    return attributes


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))
