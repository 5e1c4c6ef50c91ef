"""Exponential back-off. It uses no clock, so that the pure cores can import it."""

_MOST_DOUBLINGS = 64  # A float overflows after about a thousand.


def backoff(failures: int, first: float, longest: float) -> float:
    """The seconds to wait after that many failures in a row. The first gives `first`, and each doubles it."""
    return min(longest, first * 2.0 ** min(max(0, failures - 1), _MOST_DOUBLINGS))
