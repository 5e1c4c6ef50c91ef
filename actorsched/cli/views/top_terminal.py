"""The live `top`: its terminal, its keys, and the thread that asks the distributor."""

import contextlib
import os
import queue
import re
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

from actorsched.cli.common import Terminated
from actorsched.cli.terminal.screen import Screen
from actorsched.cli.views.top_panels import TopData
from actorsched.cli.views.top_view import TopView
from actorsched.client.remote import Remote
from actorsched.nodes.protocol.errors import ActorschedError, BadInput

BUSY_SHARE = 0.1  # The distributor spends at most this share of its time on our questions.
SILENCE = 5.0  # Without an answer for this long past the interval, the data is marked as old.
# These codes switch the alternate screen, the cursor and line wrapping.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)

Inbox = queue.SimpleQueue[TopData | BaseException | signal.Signals | str]  # Text is a key.


def watch(remote: Remote, data: TopData, pause: float) -> None:
    inbox: Inbox = queue.SimpleQueue()
    # Signals become messages, so that none strikes while the terminal is being set up or given back.
    for number in signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT, signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda number, _: inbox.put(signal.Signals(number)))
    threading.Thread(target=_fetch, args=(remote, pause, inbox), daemon=True).start()
    if sys.stdin.isatty():
        threading.Thread(target=_read_keys, args=(inbox,), daemon=True).start()
    view, trouble = TopView(), None
    while True:
        with _whole_screen():
            while True:
                is_old = time.time() - data.summary.at > pause + SILENCE
                warning = trouble or ("the distributor is slow to answer" if is_old else None)
                _paint(view.frame(Screen.of(sys.stdout), data, warning))
                match _next(inbox):
                    case "q" | "Q" | "":
                        return
                    case signal.SIGINT:
                        raise KeyboardInterrupt
                    case signal.SIGTERM:
                        raise Terminated
                    case signal.SIGTSTP | signal.SIGCONT as stop:
                        break
                    case str(key):
                        view.press(key)
                    case TopData() as data:
                        trouble = None
                    case BadInput() as error:
                        trouble = str(error)
                    case ActorschedError():
                        trouble = "the distributor is away; waiting for it"
                    case BaseException() as error:
                        raise error
        if stop is signal.SIGTSTP:
            signal.raise_signal(signal.SIGSTOP)


def _next(inbox: Inbox) -> object:
    try:
        return inbox.get(timeout=1)
    except queue.Empty:
        return None


def _fetch(remote: Remote, pause: float, inbox: Inbox) -> None:
    """It runs in a thread, so that the keys work while the distributor does not."""
    taken = 0.0
    while True:
        time.sleep(max(pause - taken, min(SILENCE / 2, taken / BUSY_SHARE)))
        began = time.monotonic()
        try:
            inbox.put(TopData.take(remote))
            taken = time.monotonic() - began
        except Exception as error:
            inbox.put(error)


def _read_keys(inbox: Inbox) -> None:
    with contextlib.suppress(OSError):
        while typed := os.read(sys.stdin.fileno(), 256):
            for key in _KEY.findall(typed.decode(errors="replace")):
                inbox.put(key)
    inbox.put("")  # The terminal is gone.


@contextlib.contextmanager
def _whole_screen() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.enter_context(contextlib.suppress(termios.error))  # The terminal is gone.
        if sys.stdin.isatty():
            undo.callback(termios.tcsetattr, sys.stdin, termios.TCSAFLUSH, termios.tcgetattr(sys.stdin))
            tty.setcbreak(sys.stdin, termios.TCSANOW)
        undo.callback(print, _LEAVE, end="", flush=True)
        print(_ENTER, end="")
        yield


def _paint(lines: list[str]) -> None:
    rows = (f"\x1b[{number};1H\x1b[2K{line}" for number, line in enumerate(lines, 1))
    print("".join(rows), end="", flush=True)
