"""The worker's templates: which one a call is forked from, and when they are let go."""

import asyncio
import json
import marshal
import time
from collections.abc import Callable, Hashable
from typing import NamedTuple

from actorsched.actors import Actor, Pid, Reason
from actorsched.nodes.protocol.python_setup import IMPORTS_VARIABLE, Imports
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.functions.interpreter import Interpreter
from actorsched.nodes.worker.functions.preloading.packages import BUILDS_ON, SAFE
from actorsched.nodes.worker.functions.preloading.trace import NO_SETTINGS, Settings, Trace, covers
from actorsched.nodes.worker.functions.template import Import, Template, TemplateReady
from actorsched.nodes.worker.jobs.variables import Variables
from actorsched.nodes.worker.launching.errors import check_size
from actorsched.nodes.worker.launching.launcher import Launchers
from actorsched.nodes.worker.processes.process_trees import ProcessTrees

MOST_IDLE = 8
IDLE_SHARE = 0.05  # Templates that no process is using may take this share of the worker's memory.
LONGEST_PROGRAM = 64 << 10  # That fits in a template's greeting.


class Recipe(NamedTuple):
    """What a template is started with."""

    key: Hashable
    env: Variables
    imports: Imports
    program: bytes

    @property
    def preloads_unasked(self) -> bool:
        """It takes several templates, each of which would load the user's own modules again."""
        packages = (name.partition(".")[0] for name in self.imports.preload)
        return self.imports.preloads_unasked and SAFE.issuperset(packages)

    @classmethod
    def of(cls, env: Variables, program: bytes) -> "Recipe":
        imports = Imports(*json.loads(env[IMPORTS_VARIABLE]))
        if not imports.preload:  # It then holds nothing of the user's, so clients can share it.
            env[IMPORTS_VARIABLE] = json.dumps(imports._replace(client="")).encode()
        program = program if imports.preload and len(program) <= LONGEST_PROGRAM else b""
        return cls((frozenset(env.items()), program), env, imports, program)


class Entry:
    """What is known of one template."""

    def __init__(self, key: Hashable) -> None:
        self.key: Hashable | None = key  # It is None once the template may fork no more.
        self.pid: Pid
        self.names: tuple[str, ...] = ()  # It has been told to import these.
        self.modules: tuple[str, ...] = ()  # It holds these. Until it has said, they are all those names.
        self.settings = NO_SETTINGS
        self.lacking: set[str] = set()  # Its forks have found these missing.
        self.has_served = False  # Until a call has begun in a fork, it may be given more to import.
        self.memory, self.used_at = 0, 0.0

    @property
    def is_idle(self) -> bool:
        return not any(isinstance(pid, Interpreter) for pid in self.pid.linked)

    def extend(self, names: tuple[str, ...], settings: Settings, folder: bytes) -> None:
        if names:
            self.modules += tuple(name for name in names if name not in self.names)
            self.names, self.settings, self.lacking = names, settings, set()
            self.pid.send(Import(names, settings, folder))

    def suits(self, trace: Trace) -> bool:
        """Whether it holds nothing that the call does not import."""
        return not self.modules or (self.settings == trace.settings and covers(trace.names, self.modules))

    def is_base_of(self, trace: Trace) -> bool:
        """Whether it holds nothing but what the call's packages are expected to import themselves."""
        bases = [base for name in trace.names for base in BUILDS_ON.get(name.partition(".")[0], ())]
        return self.settings == trace.settings and bool(self.modules) and set(bases).issuperset(self.modules)

    def is_ahead_of(self, trace: Trace) -> bool:
        """Whether a call that has so far imported the same has had it import more."""
        goes_on = self.names[: len(trace.names)] == trace.names
        return goes_on and self.settings == trace.settings and not self.has_served


class Templates:
    def __init__(
        self,
        worker: Actor,
        memory: int,
        launchers: Launchers,
        trees: ProcessTrees,
        inputs: str,
        locator: Locator,
    ) -> None:
        self._worker, self._launchers, self._trees = worker, launchers, trees
        self._greeting = inputs, (locator.folder, locator.join)
        self._idle_memory = memory * IDLE_SHARE
        self._entries: list[Entry] = []

    def __bool__(self) -> bool:
        return bool(self._entries)

    def choose(self, recipe: Recipe, trace: Trace, folder: bytes, is_partial: bool) -> Entry:
        """The template that has the most of the trace; one is started or extended if the rest is missing."""
        alike = [known for known in self._entries if known.key == recipe.key and known.pid.alive]
        fitting = [
            known for known in alike if known.suits(trace) or (is_partial and known.is_ahead_of(trace))
        ]
        fitting.sort(key=lambda known: len(known.modules), reverse=True)
        # Only a fork can tell whether it has all the names, since one package imports others.
        entry = next((known for known in fitting if known.lacking.isdisjoint(trace.names)), None)
        if entry is None:
            entry = next((known for known in fitting if not known.has_served and known.suits(trace)), None)
            if entry is None or not entry.modules:
                entry = self._take_base(recipe, alike, trace, folder) or entry or self._start(recipe)
            entry.extend(trace.names, trace.settings, folder)
        entry.used_at = time.monotonic()
        return entry

    def on_ready(self, news: TemplateReady) -> None:
        for entry in self._entries:
            if entry.pid is news.template:
                entry.modules, entry.memory = news.modules, news.memory

    def drop(self, unwanted: Callable[[Entry], bool]) -> None:
        """Only idle ones go. Those that are past the bounds go too, least lately used first."""
        self._entries = sorted(
            (known for known in self._entries if known.pid.alive), key=lambda known: known.used_at
        )
        # The latest is outside the bounds, or calls that need a large one would each start it again.
        idle = [known for known in self._entries[:-1] if known.is_idle]
        while len(idle) > MOST_IDLE or sum(known.memory for known in idle) > self._idle_memory:
            self._end(idle.pop(0))
        for entry in [
            known for known in self._entries if known.is_idle and (known.key is None or unwanted(known))
        ]:
            self._end(entry)

    async def stop_all(self) -> None:
        await asyncio.gather(*(self._worker.system.stop(known.pid) for known in self._entries))

    def _take_base(self, recipe: Recipe, alike: list[Entry], trace: Trace, folder: bytes) -> Entry | None:
        """An idle template that has done a part of the imports. A new one repeats that part meanwhile."""
        bases = (entry for entry in alike if entry.is_idle and entry.is_base_of(trace))
        base = max(bases, key=lambda entry: entry.memory, default=None)
        # A template with these very names shows that the packages do not import what was expected.
        if base is None or any(entry.names == trace.names for entry in alike):
            return None
        last_used, base.used_at = base.used_at, time.monotonic()  # So that it is not let go to make room.
        replacement = self._start(recipe)
        replacement.extend(base.names, base.settings, folder)
        replacement.used_at, replacement.has_served = last_used, True
        base.names, base.modules, base.has_served = (), (), False
        return base

    def _start(self, recipe: Recipe) -> Entry:
        check_size(recipe.env)
        self.drop(lambda _: False)
        entry, greeting = Entry(recipe.key), marshal.dumps((*self._greeting, recipe.program))
        template = Template(
            recipe.env, recipe.imports.flags, greeting, self._worker.pid, self._launchers, self._trees
        )
        entry.pid = self._worker.spawn_link(template)
        self._entries.append(entry)
        return entry

    def _end(self, entry: Entry) -> None:
        self._entries.remove(entry)
        self._worker.exit(entry.pid, Reason.SHUTDOWN)
