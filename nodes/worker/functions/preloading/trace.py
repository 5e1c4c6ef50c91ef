"""What a call imports before its function begins, as the worker and its Python processes tell each other."""

from collections.abc import Iterable
from typing import NamedTuple

from actorsched.nodes.worker.functions.edits import Stamps

# The variables that differ from the template's, with None for one that is unset; then the settings files.
Settings = tuple[tuple[tuple[bytes, bytes | None], ...], Stamps]
NO_SETTINGS: Settings = (), ()


class Trace(NamedTuple):
    names: tuple[str, ...] = ()  # In safe packages, in order. `from a import b` gives `a.b`.
    settings: Settings = NO_SETTINGS  # All were imported with these.
    first_module: str = ""  # Of the user's own.
    sources: Stamps = ()  # Of the user's modules. After an edit the trace no longer holds.
    has_first_use: bool = (
        False  # Whether the last name is `first_use.MODULE`, which the function imports later.
    )


def covers(names: Iterable[str], modules: Iterable[str]) -> bool:
    """Whether importing these names is sure to import all these modules."""
    return {prefix for name in names for prefix in prefixes(name)}.issuperset(modules)


def prefixes(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, in the order in which Python imports them."""
    return [name[:at] for at, letter in enumerate(name) if letter == "."] + [name]
