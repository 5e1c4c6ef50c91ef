"""What a stream can show, and text that is coloured, cut or wrapped to suit it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from actorsched.nodes.protocol.os_text import printable

ENDLESS = sys.maxsize  # This is the width and height of a pipe or a file.

_CODES = {"bold": 1, "dim": 2, "reverse": 7, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_RESET = "\x1b[0m"
_CODE = re.compile(r"\x1b\[\d+m")
_CODE_OR_CHARACTER = re.compile(rf"{_CODE.pattern}|.")
_STYLES = {  # These are the styles of the states of jobs, workers and GPUs, and of the outcomes of attempts.
    "cyan": ("running",),
    "green": ("succeeded", "ready"),
    "yellow": ("held", "skipped", "evicted", "starting", "paused", "draining", "busy"),
    "red": ("failed", "lost", "drained"),
    "dim": ("cancelled",),
}
STYLE_OF = {state: style for style, states in _STYLES.items() for state in states}


class Safe(str):
    """Its only control codes are our own colours. Any other text is made printable on its way out."""

    __slots__ = ()


class Screen(NamedTuple):
    width: int = ENDLESS
    height: int = ENDLESS
    has_colour: bool = False
    has_unicode: bool = False

    @classmethod
    def of(cls, stream: TextIO) -> Screen:
        if not stream.isatty():
            return cls()
        width, height = os.get_terminal_size(stream.fileno())
        has_colour = takes_codes(stream) and not os.getenv("NO_COLOR")
        return cls(width or 80, height or 24, has_colour, stream.encoding.lower().startswith("utf"))

    @property
    def is_terminal(self) -> bool:
        return self.width != ENDLESS

    def paint(self, text: str, style: str | None) -> str:
        if not (self.has_colour and style and text):
            return text
        return Safe(f"\x1b[{_CODES[style]}m{safe(text)}{_RESET}")

    def state(self, state: str, text: str | None = None) -> str:
        return self.paint(state if text is None else text, STYLE_OF.get(state))

    def bar(self, parts: Sequence[tuple[float, str]], total: float, width: int) -> str:
        """Each part is an amount and its style. A part that is there at all gets a cell."""
        full, empty = "━─" if self.has_unicode else "#."
        lengths = [
            (max(1, int(width * amount / total)), style) for amount, style in parts if amount and total
        ]
        if lengths:
            filled = int(width * min(1, sum(amount for amount, _ in parts) / total))
            longest = max(lengths)
            spare = min(width, max(filled, len(lengths))) - sum(length for length, _ in lengths)
            lengths[lengths.index(longest)] = longest[0] + spare, longest[1]
        rest = self.paint(empty * (width - sum(length for length, _ in lengths)), "dim")
        return joined("", [*(self.paint(full * length, style) for length, style in lengths), rest])

    def level(self, fraction: float) -> str:
        """It gives one character, as high as the fraction. Only nothing at all gets the lowest."""
        levels = "▁▂▃▄▅▆▇█" if self.has_unicode else "_.-=+*%#"
        return levels[0 if fraction <= 0 else min(7, max(1, round(7 * fraction)))]

    def cut(self, text: str, width: int) -> Safe:
        if width_of(text := safe(text)) <= width:
            return text
        mark = "…" if self.has_unicode else "~"
        return Safe(_split(text, width - 1)[0] + mark * (width > 0) + _RESET * ("\x1b" in text))

    def shorten(self, name: str, width: int) -> Safe:
        """It cuts in the middle, since names tend to differ at their ends."""
        if width_of(text := safe(name)) <= width or "\x1b" in text:
            return self.cut(text, width)
        end = _split(text[::-1], (width - 1) // 2)[0][::-1]
        return Safe(self.cut(text, width - width_of(end)) + end)

    def wrap(self, text: str, width: int, most_lines: int = ENDLESS) -> Iterator[Safe]:
        """It breaks after a comma or semicolon if it can, else between words."""
        rest: str = safe(text)
        while most_lines > 1 and width > 1:
            line, over = _split(rest, width)
            if not over:
                break
            ahead = line + over[:1]
            at = max(ahead.rfind(", "), ahead.rfind("; ")) + 1
            at = at if at > len(line) * 2 // 3 else ahead.rfind(" ")
            at = at if at > len(line) // 3 else len(line)
            yield Safe(rest[:at])
            rest, most_lines = rest[at:].lstrip(" "), most_lines - 1
        yield self.cut(Safe(rest), width)


PLAIN = Screen()


def takes_codes(stream: TextIO) -> bool:
    return stream.isatty() and os.getenv("TERM") not in ("dumb", "unknown")


def safe(value: object) -> Safe:
    return value if type(value) is Safe else Safe("" if value is None else printable(str(value)))


def joined(separator: str, parts: Iterable[object]) -> Safe:
    """It leaves out the empty parts."""
    return Safe(separator.join([safe(part) for part in parts if part]))


def width_of(text: str) -> int:
    if "\x1b" in text:
        text = _CODE.sub("", text)
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def padded(text: str, width: int) -> Safe:
    return Safe(text + " " * (width - width_of(text)))


def _split(text: str, width: int) -> tuple[str, str]:
    if width >= 2 * len(text):
        return text, ""
    for piece in _CODE_OR_CHARACTER.finditer(text):
        if (width := width - width_of(piece[0])) < 0:
            return text[: piece.start()], text[piece.start() :]
    return text, ""
