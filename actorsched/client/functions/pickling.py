"""Pickles a call. What is large becomes a blob named by its content, and a Job becomes a dependency."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from actorsched.client.background.submit_ledger import Blob
from actorsched.client.functions import spares
from actorsched.client.functions.sharing import PickledParts
from actorsched.client.job import Job
from actorsched.client.results import of_dependency
from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.pickles import memmaps, module_objects, origins, pickler, rebuilding, reducers
from actorsched.nodes.protocol.pickles.blame import Unpicklable
from actorsched.nodes.protocol.pickles.pickler import Namespace, RebuildCall
from actorsched.nodes.protocol.pickles.usage import EVALUATORS, IDENTIFIER, NO_LOOKUP, Lookup, Usage
from actorsched.nodes.protocol.sizes import show_excess

INLINE = 4096  # The most that is repeated in each call.
INLINE_FUNCTION = 1536
_SCALARS = frozenset({type(None), bool, int, float})

_blobs: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
_blobs_lock = threading.Lock()


class _Loaded:
    """Unpickles as the value that `calls.load` makes of these."""

    def __init__(self, content: calls.Content, buffers: Sequence[str], *part_and_links: Any) -> None:
        self.arguments = content, tuple(buffers), *part_and_links

    def __reduce__(self) -> tuple[Any, ...]:
        return calls.load, self.arguments


class Stored:
    """Stands for a value in any number of calls. `client.put` makes one."""

    __slots__ = ("_kind", "_loaded", "_parcel")

    def __init__(self, kind: str, loaded: _Loaded, parcel: Parcel) -> None:
        self._kind, self._loaded, self._parcel = kind, loaded, parcel

    def __repr__(self) -> str:
        return f"<Stored {self._kind}, {self._parcel.size:,} bytes>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("what client.put returns stands for its value only in a call that is submitted")


def put(value: object) -> Stored:
    """The handle keeps the bytes, so that they can be sent again to a distributor that has dropped them."""
    if isinstance(value, Stored):
        return value
    parcel = Parcel()
    loaded, _ = parcel.pickled(value, "the value", INLINE_FUNCTION)
    if parcel.jobs:
        raise BadInput("the value holds a Job, whose result is stored already; pass that Job to the call")
    return Stored(type(value).__name__, loaded, parcel)


ModuleObject = tuple[Namespace, str, str]  # A global that is sent, and the module that it was imported from.


class Needs(NamedTuple):
    """What a call's code may use without naming it."""

    lookups: tuple[tuple[Namespace, Lookup], ...] = ()
    module_objects: tuple[ModuleObject, ...] = ()
    mentions: tuple[str, ...] = ()  # Globals that the text of an argument names.

    def with_lookups(self, namespace: Namespace, lookups: Lookup) -> Needs:
        before = next((it for owner, it in self.lookups if owner is namespace), NO_LOOKUP)
        if lookups in before:
            return self
        others = [other for other in self.lookups if other[0] is not namespace]
        return self._replace(lookups=(*others, (namespace, before | lookups)))

    def with_module_object(self, found: ModuleObject) -> Needs:
        is_known = any(known[0] is found[0] and known[1:] == found[1:] for known in self.module_objects)
        return self if is_known else self._replace(module_objects=(*self.module_objects, found))

    def with_mentions(self, arguments: list[object]) -> Needs:
        """For `submit(lambda name: globals()[name], "TABLE")`, if the table is too large for a spare."""
        words = [
            word
            for text in arguments
            if type(text) is str and len(text) < 256
            for word in IDENTIFIER.findall(text)
        ]
        mentions = tuple(
            word
            for namespace, lookups in self.lookups
            if lookups & (Lookup.ATTRIBUTE | Lookup.DICTIONARY)
            for word in words
            if word in namespace and spares.is_too_large(namespace, word)
        )
        return self._replace(mentions=mentions) if mentions else self

    def with_all(self, other: Needs) -> Needs:
        needs = self
        for namespace, lookups in other.lookups:
            needs = needs.with_lookups(namespace, lookups)
        for found in other.module_objects:
            needs = needs.with_module_object(found)
        return needs


NO_NEEDS = Needs()


class _Pickler(pickler.Pickler):
    """What it comes across goes into a draft of the parcel, since it may fail and be run again."""

    def __init__(self, file: io.BytesIO, parcel: Parcel, inline: int) -> None:
        self.draft = draft = Parcel(parcel)
        draft.parts = None  # They will hold this pickler, and a cycle would keep its memo past the submit.
        self.buffers: list[str] = []
        draft.buffers, buffers = parcel.buffers, self.buffers

        def set_aside(buffer: pickle.PickleBuffer) -> bool:
            """An array, however deep inside. Returns whether it stays in the pickle."""
            # Each costs a download and a descriptor, so the more there are, the larger the next must be.
            if (view := buffer.raw()).nbytes <= inline << draft.buffers // 8:
                return True
            draft.buffers += 1
            buffers.append(draft.blob(view))
            return False

        super().__init__(file, set_aside)
        self.given = parcel.given

    def reduce_object(self, value: Any) -> Any:
        if type(value) is Stored:
            self.draft.include(value._parcel)
            return calls.load_stored, value._loaded.arguments
        if isinstance(value, Job):
            position = self.draft.jobs.setdefault(value, len(self.draft.jobs))
            if value.spec.function is not None:
                return calls.load_result, (position, value.is_array)
            return of_dependency, (position, value.is_array, value.spec.argv, value.text)
        reduced = None
        if isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ())):
            reduced = memmaps.reduce(value)
        elif issubclass(type(value), io.IOBase):
            reduced = reducers.by_name(value) or reducers.of_file(value)
        else:
            return super().reduce_object(value)
        reduced = reduced or super().reduce_object(value)
        self.plain.discard(type(value))  # The next of its kind may differ.
        return reduced

    def note_code(self, namespace: Namespace, usage: Usage) -> None:
        if lookups := usage.lookups:
            if lookups & Lookup.UNPICKLING:
                self._look_in_main(Lookup.UNPICKLING)
            if lookups & Lookup.ATTRIBUTE:
                self.note_main()
            if lookups := lookups & ~Lookup.UNPICKLING:
                self.draft.needs = self.draft.needs.with_lookups(namespace, lookups)

    def note_global(self, namespace: Namespace, name: str) -> None:
        if module := module_objects.home_of(namespace, name):
            self.draft.needs = self.draft.needs.with_module_object((namespace, name, module))

    def note_import(self, value: Any) -> None:
        if spares.may_unpickle(value):
            self._look_in_main(Lookup.UNPICKLING)
        if origins.module_name(value).partition(".")[0] in EVALUATORS:
            self._look_in_main(Lookup.DICTIONARY)

    def note_main(self) -> None:
        self._look_in_main(Lookup.ATTRIBUTE)

    def _look_in_main(self, lookups: Lookup) -> None:
        self.draft.needs = self.draft.needs.with_lookups(vars(sys.modules["__main__"]), lookups)


class _LinkingPickler(_Pickler):
    """It is slower, since it is asked about every object."""

    def __init__(self, file: io.BytesIO, parcel: Parcel, inline: int, shared: Iterable[int]) -> None:
        self._positions = {key: position for position, key in enumerate(shared)}
        super().__init__(file, parcel, inline)

    def persistent_id(self, value: object) -> int | None:
        return self._positions.get(id(value))


class Parcel:
    """Gathers what the pickles of one call refer to."""

    __slots__ = ("blobs", "buffers", "given", "has_links", "jobs", "needs", "parts", "size")

    def __init__(self, base: Parcel | None = None) -> None:
        self.blobs: dict[str, Blob] = dict(base.blobs) if base else {}
        self.jobs: dict[Job, int] = dict(base.jobs) if base else {}
        self.size: int = base.size if base else 0
        self.needs: Needs = base.needs if base else NO_NEEDS
        self.given: frozenset[object] = base.given if base else frozenset()  # What the function brings.
        self.parts: PickledParts | None = base.parts if base else None
        self.buffers, self.has_links = 0, False

    def take_blobs(self, other: Parcel) -> int:
        """Returns the size of those that are new."""
        new = (
            {name: blob for name, blob in other.blobs.items() if name not in self.blobs}
            if other.blobs
            else {}
        )
        self.blobs |= new
        return sum(len(blob.data) for blob in new.values()) if new else 0

    def include(self, other: Parcel) -> None:
        self.size += self.take_blobs(other)
        self.needs = self.needs.with_all(other.needs)
        if self.size > calls.LARGEST_VALUE:
            raise _too_large(self.size)

    def function(self, function: Callable[..., Any]) -> bytes:
        if not callable(function):
            raise BadInput(f"{function!r} is not a function; for a command, use client.command([...])")
        self.parts = PickledParts()
        loaded, sent = self.pickled(function, "the function", INLINE_FUNCTION, calls.FUNCTION)
        self.given = frozenset(sent)
        return pickle.dumps(loaded, 5)

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        """Each apart, so that a large one is recognised among others that differ from call to call."""
        needs = self.needs
        if kwargs or not _SCALARS.issuperset(map(type, args)):
            if needs.lookups:
                self.needs = needs.with_mentions([*args, *kwargs.values()])
            self.parts = PickledParts(self.parts)
            args = [self._part(value, f"argument {part}", part) for part, value in enumerate(args, 1)]
            kwargs = {
                name: self._part(value, f"argument {name!r}", part)
                for part, (name, value) in enumerate(kwargs.items(), len(args) + 1)
            }
        data = pickle.dumps((args, kwargs), 5)
        if len(data) > 4 * INLINE:
            data = pickle.dumps(_Loaded(self.blob(data), ()), 5)
        if self.has_links:
            data = calls.LINKED + data
        return data if self.needs is needs else calls.with_setup(data, self.setup())

    def setup(self) -> bytes:
        """A pickle of what `needs` asks for, as it is now. It loads as the steps that are left to take.

        It is kept out of the function's pickle, by which a reused process knows the function.
        """
        steps: list[tuple[Any, ...]] = []
        writer = pickler.Pickler(file := io.BytesIO())
        for namespace, lookups in self.needs.lookups:
            definitions, data, unsent = spares.gather(namespace, lookups, self.given)
            bundles: list[object] = [self._plain(data)]
            if definitions is not None:
                if definitions.stored is None:
                    definitions.stored = _Loaded((own := Parcel()).content(definitions.bundle), ()), own
                loaded, parcel = definitions.stored
                self.size += self.take_blobs(parcel)
                bundles.append(loaded)
            module = RebuildCall((rebuilding.offer, (writer.module_of(namespace), unsent, *bundles)))
            at_once = None if Lookup.DICTIONARY in lookups else list(data) if Lookup.QUERY in lookups else []
            for name in self.needs.mentions:
                if name in unsent:
                    value, _ = self.pickled(namespace[name], f"the global {name!r}", INLINE)
                    steps.append((rebuilding.with_globals, module, {name: value}))
            steps.append((rebuilding.settle, module, at_once))
        for namespace, name, home in self.needs.module_objects:
            steps.append((module_objects.unite, writer.module_of(namespace), name, home))
        if not steps:
            return b""
        writer.dump(steps)
        return file.getvalue()

    def _plain(self, value: object) -> _Loaded:
        return _Loaded(self.content(pickle.dumps(value, 5), INLINE), ())

    def _part(self, value: object, what: str, part: int) -> object:
        if type(value) in _SCALARS or (type(value) in (str, bytes) and len(value) < 256):  # type: ignore[arg-type]
            return value
        return self.pickled(value, what, INLINE, part)[0]

    def pickled(
        self, value: object, what: str, inline: int, part: int | None = None
    ) -> tuple[_Loaded, set[object]]:
        """With the keys of the globals and definitions that are in it."""
        data, writer = _dumps(value, what, lambda file: _Pickler(file, self, inline))
        place: tuple[Any, ...] = ()
        if part is not None and self.parts is not None:
            if links := self.parts.links_for(writer):
                data, writer = _dumps(value, what, lambda file: _LinkingPickler(file, self, inline, links))
                self.has_links = True
            self.parts.add(part, writer)
            place = part, tuple(links.values())
        draft = writer.draft
        self.blobs, self.jobs, self.size = draft.blobs, draft.jobs, draft.size
        self.needs, self.buffers = draft.needs, draft.buffers
        return _Loaded(self.content(data, inline), writer.buffers, *place), writer.sent

    def content(self, data: bytes, inline: int = INLINE_FUNCTION) -> calls.Content:
        return data if len(data) <= inline else self.blob(data)

    def blob(self, data: bytes | memoryview) -> str:
        if len(data) > calls.LARGEST_VALUE:
            raise _too_large(len(data))
        if (name := hashlib.sha256(data).hexdigest()) not in self.blobs:
            self.size += len(data)
            if self.size > calls.LARGEST_VALUE:
                raise _too_large(self.size)
            with _blobs_lock:
                # A copy, since the caller may change its array before this is sent.
                self.blobs[name] = _blobs.get(name) or _blobs.setdefault(name, Blob(name, bytes(data)))
        return name


def _dumps(value: object, what: str, new_pickler: Callable[[io.BytesIO], _Pickler]) -> tuple[bytes, _Pickler]:
    try:
        return pickler.dumps(value, new_pickler)
    except Unpicklable as failure:
        if isinstance(failure.error, BadInput):
            raise failure.error from None
        raise BadInput(f"{what}, a {type(value).__name__}, cannot be pickled: {failure}") from failure.error


def _too_large(size: int) -> BadInput:
    shown, limit = show_excess(size, calls.LARGEST_VALUE)
    return BadInput(f"the call is {shown}, and the limit is {limit}; pass a file's path instead")
