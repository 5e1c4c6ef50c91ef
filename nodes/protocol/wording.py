"""Phrases that nodes and clients both use."""

import signal


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_status(status: int) -> str | None:
    """Of an exit code, or minus a signal. None for success."""
    if status >= 0:
        return f"exited with code {status}" if status else None
    known = -status in signal.valid_signals() and -status < signal.SIGRTMIN
    return f"killed by {signal.Signals(-status).name if known else f'signal {-status}'}"


def describe_end(status: int) -> str:
    """The same, to follow a program's name in a sentence. Empty for success."""
    return "was " * (status < 0) + (describe_status(status) or "")


def last_lines(output: bytes, count: int) -> list[str]:
    """What a program said before it failed, without blank lines."""
    return [line for line in output.decode(errors="replace").splitlines() if line.strip()][-count:]
