"""Phrases that nodes and clients both use."""

import signal

# A job's reason is told from others by these words, so whoever writes or reads one takes them from here.
EXITED = "exited with code"
KILLED = "killed"
OUT_OF_TIME = "reached its time limit of"
OUT_OF_MEMORY = "past its memory limit of"
KILLED_BY_KERNEL = f"{KILLED} by the kernel, as the machine ran out of memory"
NEEDS = "needs"  # What no worker has.


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_status(status: int) -> str | None:
    """Of an exit code, or minus a signal. None for success."""
    if status >= 0:
        return f"{EXITED} {status}" if status else None
    known = -status in signal.valid_signals() and -status < signal.SIGRTMIN
    return f"{KILLED} by {signal.Signals(-status).name if known else f'signal {-status}'}"


def describe_end(status: int) -> str:
    """The same, to follow a program's name in a sentence. Empty for success."""
    return "was " * (status < 0) + (describe_status(status) or "")


def last_lines(output: bytes, count: int) -> list[str]:
    """What a program said before it failed, without blank lines."""
    return [line for line in output.decode(errors="replace").splitlines() if line.strip()][-count:]
