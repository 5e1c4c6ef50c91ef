"""The variables that keep a job's numerical libraries within its slots, and Python's output live."""

_LIBRARIES = "OMP", "MKL", "OPENBLAS", "BLIS", "NUMBA", "RAYON"
_MOST_FOR_NUMEXPR = 64  # It complains of more.
# Python holds back what it prints to a pipe or a file, and loses it when it is killed.
LIVE_OUTPUT = {b"PYTHONUNBUFFERED": b"1"}


def defaults(slots: int) -> dict[bytes, bytes]:
    counts = dict.fromkeys(_LIBRARIES, slots) | {"NUMEXPR": min(slots, _MOST_FOR_NUMEXPR)}
    return {f"{name}_NUM_THREADS".encode(): b"%d" % count for name, count in counts.items()}
