"""A job has its submitter's umask, or a worker that systemd started would leave private results open to all.

It travels as a variable, and so is sent once with the others.
"""

import os
from collections.abc import Mapping

VARIABLE = b"ACTORSCHED_UMASK"

_last = 0o077


def current() -> int:
    """It can be read only by setting it. Set to what it was last time, no other thread sees a change."""
    global _last
    if (found := os.umask(guess := _last)) != guess:
        os.umask(found)
        _last = found
    return found


def as_variable() -> dict[bytes, bytes]:
    return {VARIABLE: b"%03o" % current()}


def of(variables: Mapping[bytes, bytes]) -> int | None:
    """Raises ValueError. The owner keeps all rights, since the worker's own files are made under it too."""
    return None if (text := variables.get(VARIABLE)) is None else int(text, 8) & 0o077


def adopt(variables: Mapping[bytes, bytes]) -> None:
    if (mask := of(variables)) is not None:
        os.umask(mask)
