"""The last line of the terminal, which shows progress and gives way to all other output."""

import contextlib
import os
import stat
import sys

from actorsched.cli.terminal.screen import takes_codes


class _LastLine:
    def __init__(self) -> None:
        self._is_drawn = False
        self.is_taken = False  # A job has printed a line that has not ended yet.

    def draw(self, text: str) -> None:
        if _is_in_foreground():
            self._is_drawn = True
            _write(f"\r{text}\x1b[K\r")

    def clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            _write("\r\x1b[K")

    def give_way_to(self, data: bytes) -> None:
        self.clear()
        self.is_taken = not data.endswith(b"\n") if data else self.is_taken


last_line = _LastLine()


def is_usable(beside_stdout: bool) -> bool:
    """It is not, if stdout goes to a program such as `less`, which writes to the terminal at will."""
    if not takes_codes(sys.stderr):
        return False
    mode = os.fstat(sys.stdout.fileno()).st_mode
    return not (beside_stdout and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)))


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so no shell shares it with us.
        return True


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal is gone, which is no reason to stop.
        os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "replace"))
