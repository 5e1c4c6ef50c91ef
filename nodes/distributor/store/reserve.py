"""Disk space that is kept back, so that `cancel` and `forget` still work when the disk is full.

While the file is absent, the disk counts as full.
"""

import contextlib
import os

SIZE = 8 << 20


def is_held(folder: str) -> bool:
    return os.path.exists(_path(folder))


def take(folder: str) -> bool:
    """Succeeds only if as much again is free, so that work does not resume just to stop at once."""
    try:
        with open(os.open(_path(folder), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            os.posix_fallocate(file.fileno(), 0, 2 * SIZE)
            file.truncate(SIZE)
    except OSError:
        spend(folder)
        return False
    return True


def spend(folder: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_path(folder))
        return True
    return False


def _path(folder: str) -> str:
    return os.path.join(folder, "reserve")
