"""Whether a job has a handler for a signal, and so may save its work before it dies by that signal."""

import contextlib
import glob
import re

MOST_PROCESSES = 64  # This runs on the loop. A handler that saves is near the top of its tree.


def is_handled(leader: int, number: int) -> bool:
    pids = [leader]
    for count, pid in enumerate(pids):
        if count == MOST_PROCESSES:
            break
        with contextlib.suppress(OSError):  # It has ended, or the kernel does not list children.
            with open(f"/proc/{pid}/status", "rb") as file:
                caught = re.search(rb"^SigCgt:\s*(\w+)", file.read(), re.MULTILINE)
            if caught and int(caught[1], 16) >> (number - 1) & 1:
                return True
            for path in glob.glob(f"/proc/{pid}/task/*/children"):
                with open(path, "rb") as file:
                    pids += map(int, file.read().split())
    return False
