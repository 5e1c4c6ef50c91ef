"""A job has its submitter's soft limits, those of `ulimit`. They travel as a variable, as the umask does.

Login nodes are often guarded by low limits, which would end a long or large job. So some are only a minimum:
the job gets the worker's own if that is higher. In the variable they end in `+`.
"""

import resource
from functools import lru_cache

VARIABLE = b"ACTORSCHED_LIMITS"

Limit = tuple[int, tuple[int, int]]  # The resource, with its soft and hard values.
Reading = tuple[tuple[int, int], ...]

_RESOURCES = {
    b"stack": resource.RLIMIT_STACK,
    b"core": resource.RLIMIT_CORE,
    b"nofile": resource.RLIMIT_NOFILE,
    b"fsize": resource.RLIMIT_FSIZE,
    b"cpu": resource.RLIMIT_CPU,
    b"as": resource.RLIMIT_AS,
    b"data": resource.RLIMIT_DATA,
    b"nproc": resource.RLIMIT_NPROC,
    b"memlock": resource.RLIMIT_MEMLOCK,
}
# One counts all of the user's processes on a machine, and the other is what its network card needs.
_ALWAYS_A_MINIMUM = {b"nproc", b"memlock"}
# Where the soft limit is the hard one, it may be the machine's rule and not the user's wish.
_A_MINIMUM_IF_HARD = {b"cpu", b"as", b"data"}
_UNLIMITED = b"unlimited"


def current() -> Reading:
    return tuple(map(resource.getrlimit, _RESOURCES.values()))


def as_variable() -> dict[bytes, bytes]:
    entries = []
    for name, (soft, hard) in zip(_RESOURCES, current(), strict=True):
        if soft == resource.RLIM_INFINITY:
            entries.append(b"%b=%b" % (name, _UNLIMITED))
        else:
            is_minimum = name in _ALWAYS_A_MINIMUM or (name in _A_MINIMUM_IF_HARD and soft == hard)
            entries.append(b"%b=%d%b" % (name, _size(soft), b"+" * is_minimum))
    return {VARIABLE: b",".join(entries)}


@lru_cache(maxsize=64)
def changes(text: bytes) -> tuple[Limit, ...]:
    """Those that differ from this process's own, as far as its hard limits allow. Raises ValueError."""
    found = []
    for name, value in (entry.split(b"=") for entry in text.split(b",") if entry):
        if (which := _RESOURCES.get(name)) is not None:
            soft, hard = resource.getrlimit(which)
            wanted = resource.RLIM_INFINITY if value == _UNLIMITED else int(value.removesuffix(b"+"))
            if _size(wanted) >> 63:  # Python can set nothing between that and no limit.
                wanted = resource.RLIM_INFINITY
            if value.endswith(b"+"):
                wanted = max(wanted, soft, key=_size)
            if (allowed := min(wanted, hard, key=_size)) != soft:
                found.append((which, (allowed, hard)))
    return tuple(found)


def _size(limit: int) -> int:
    """Python gives the largest values as negative ones."""
    return limit + (1 << 64) if limit < 0 else limit
