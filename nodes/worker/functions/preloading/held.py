"""The packages that a template has imported on its calls' behalf. Each of its forks has a copy of this."""

import contextlib
import os
import posix
import sys
from collections.abc import Collection, Iterable, Iterator

from actorsched.nodes.worker.functions.preloading.packages import BUILDS_ON
from actorsched.nodes.worker.functions.preloading.surroundings import drawn_from, generator_states
from actorsched.nodes.worker.functions.preloading.trace import NO_SETTINGS, Settings, covers, prefixes


class Held:
    def __init__(self) -> None:
        self.modules: list[str] = []  # Importing these, and no fewer, gives all that is held.
        self.settings = NO_SETTINGS
        self.variables = dict(posix.environ)  # Before any setting, and with what the packages have set.
        self.top_levels: set[str] = set()  # With the packages' own dependencies.
        self._draws: dict[str, set[str]] = {}  # The global generators that each of the modules drew from.
        self._asked: set[str] = set()

    def has(self, name: str) -> bool:
        """Whether this process would load nothing to import the name."""
        if name in self._asked or name in sys.modules:
            return True
        parent, _, attribute = name.rpartition(".")
        return attribute in getattr(sys.modules.get(parent), "__dict__", ())

    def draws_after(self, names: Collection[str]) -> set[str]:
        """The generators that a call would still draw from by its imports, once it has imported these."""
        return {
            generator
            for module, drawn in self._draws.items()
            for generator in drawn
            if not covers(names, [module])
        }

    @contextlib.contextmanager
    def adding(self, settings: Settings) -> Iterator[None]:
        """In the template. The variables are set only meanwhile, since each call sets them itself."""
        self.settings, before = settings, set(sys.modules)
        usual = [(name, posix.environ.get(name)) for name, _ in settings[0]]
        _set(settings[0])
        yield
        _set(usual)
        self.variables = dict(posix.environ)
        self.top_levels |= {name for name in sys.modules.keys() - before if "." not in name}

    def add(self, name: str) -> None:
        for prefix in prefixes(name):
            parent, _, last = prefix.rpartition(".")
            if parent and parent not in sys.modules:  # There is no such module, as the call will find.
                break
            if not self.has(prefix):
                earlier, before = set(sys.modules), generator_states()
                __import__(parent, fromlist=[last]) if parent else __import__(last)
                if loaded := sys.modules.keys() - earlier:
                    self.modules.append(prefix)
                    self._draws[prefix] = drawn_from(before)
                    self._absorb(prefix, loaded)
        self._asked.add(name)

    def _absorb(self, package: str, loaded: Collection[str]) -> None:
        """A held package that the new one has imported too no longer needs to be imported by a call."""
        for base in set(BUILDS_ON.get(package, ())).intersection(self.modules):
            namespaces = (getattr(sys.modules[name], "__dict__", {}) for name in loaded)
            if any(value is sys.modules[base] for namespace in namespaces for value in namespace.values()):
                self.modules.remove(base)
                self._draws[package] |= self._draws.pop(base)


def _set(variables: Iterable[tuple[bytes, bytes | None]]) -> None:
    for name, value in variables:
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value
