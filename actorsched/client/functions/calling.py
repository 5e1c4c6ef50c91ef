"""Makes submissions of calls: one for `submit`, and arrays of them for `map`."""

import json
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace

from actorsched.actors import codec
from actorsched.client.background.submit_ledger import Prerequisites, Unsent
from actorsched.client.functions.memo import Memo
from actorsched.client.functions.pickling import Parcel
from actorsched.client.job import Job, JobClient
from actorsched.client.submitting import submission
from actorsched.client.submitting.environment import packed_environment
from actorsched.client.submitting.members import refuse_shared_paths
from actorsched.client.submitting.snapshots import Prepared, Snapshot
from actorsched.nodes.protocol import calls, forks, library_settings
from actorsched.nodes.protocol.errors import BadInput, quoted
from actorsched.nodes.protocol.python_setup import (
    IMPORTS_VARIABLE,
    PROGRAM_VARIABLE,
    STANDARD_FOLDERS,
    STANDARD_LIBRARY,
    Imports,
    Program,
    current_flags,
)
from actorsched.nodes.protocol.specs import Function, Members, Spec, Submission, Values

# An array is closed at the first of these, so that work starts while a slow or long input is still read.
ARRAY_SECONDS, ARRAY_BYTES = 0.25, 8 << 20
ACROSS_CLIENTS = object()  # As `reuse`, for clients that are made on the user's behalf, one after another.
_PROGRAM = os.urandom(8).hex()


class Caller:
    """For one set of options."""

    def __init__(self, owner: JobClient, client_id: str, given: Mapping[str, Any]) -> None:
        self._owner, self._client_id, self._memo = owner, client_id, Memo()
        if given.get("reuse") is ACROSS_CLIENTS:
            self._client_id, given = f"{_PROGRAM} {os.getpid()}", {**given, "reuse": True}
        self._reuse, self._preload = _reuse(given.get("reuse")), _preload(given.get("preload"))
        self._preloads_unasked = given.get("preload") is not False
        self._reuse_is_given = given.get("reuse") is not None
        self._name, self._cwd = given.get("name"), given.get("cwd")
        self._base = submission.for_function(
            {k: v for k, v in given.items() if k not in ("reuse", "preload")}
        )
        self._after, self._after_any = (
            submission.futures_in(given.get(option)) for option in ("after", "after_any")
        )
        self._environment_of: tuple[bytes, list[str], str, Program] | None = None
        self._environment = b""
        self._snapshot_folder = submission.snapshot_folder(given)
        self._snapshots: dict[str, Snapshot] = {}  # By the folder that the calls were made in.
        self._in_snapshot = lru_cache(maxsize=1)(self._move_to_snapshot) if self._snapshot_folder else None

    def one(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Unsent:
        code, of_code = self._memo.pickled(function)
        parcel = Parcel(of_code)
        values = _values(parcel.arguments(args, kwargs), parcel, of_code)
        return self._unsent(function, code, of_code, parcel, values, None)

    def arrays(
        self, function: Callable[..., Any], items: Iterable[tuple[Any, ...]], most: int
    ) -> Iterator[Unsent]:
        """In order. An item that holds a Job is a job of its own, so that it alone waits for that."""
        with forks.guard():
            code, of_code = self._memo.pickled(function)
        make = partial(self._unsent, function, code, of_code)
        rows: list[Values] = []
        whole, size, due = Parcel(of_code), 0, time.monotonic() + ARRAY_SECONDS
        for args in items:
            parcel = Parcel(of_code)
            with forks.guard():  # Not around the input, which is the user's code and may wait.
                values = _values(parcel.arguments(args, {}), parcel, of_code)
            if not (has_own_jobs := len(parcel.jobs) > len(of_code.jobs)):
                rows.append(values)
                size += len(values[0]) + whole.take_blobs(parcel)
            if rows and (has_own_jobs or len(rows) >= most or size >= ARRAY_BYTES or time.monotonic() >= due):
                yield make(whole, (), Members.of_rows(rows))
                rows, whole, size, due = [], Parcel(of_code), 0, time.monotonic() + ARRAY_SECONDS
            if has_own_jobs:
                yield make(parcel, values, None)
        if rows:
            yield make(whole, (), Members.of_rows(rows))

    def _unsent(
        self,
        function: Callable[..., Any],
        code: bytes,
        of_code: Parcel,
        parcel: Parcel,
        values: Values,
        members: Members | None,
    ) -> Unsent:
        base, folder = self._base, submission.folder(self._cwd)
        environment = self._packed_environment(folder)
        if self._in_snapshot:
            base, environment = self._in_snapshot(folder, environment)
            folder = base.spec.cwd
        # Dask's tasks are small, and in a fresh process each would first spend far longer importing Dask.
        is_dasks = not self._reuse_is_given and getattr(function, "__module__", None) == "dask.local"
        what = Function(
            calls.PYTHON, _reuse(True) if is_dasks else self._reuse, code, tuple(of_code.blobs), (), values
        )
        name = self._name or _name_of(function)
        spec = Spec(name, (), folder, base.spec.env, base.spec.output, base.spec.error, (), what)
        if members is not None:
            refuse_shared_paths(replace(spec, env=(), function=None), members)
        new = Submission(
            spec, base.options, members, base.hold, base.after, base.after_any, tuple(parcel.blobs)
        )
        first = None
        if parcel.jobs or self._after or self._after_any:
            first = Prerequisites(self._after, self._after_any, list(parcel.jobs))
        job = Job(self._owner, spec, text=False, is_array=members is not None)
        return Unsent(job, new, environment, first, parcel.blobs)

    def _move_to_snapshot(self, folder: str, environment: bytes) -> Prepared:
        """All calls share one copy, as they share the modules that this program has loaded."""
        if folder not in self._snapshots:
            self._snapshots[folder] = Snapshot.take(folder, self._snapshot_folder or "")
        here = replace(self._base, spec=replace(self._base.spec, cwd=folder))
        return self._snapshots[folder].apply(here, environment)

    def _packed_environment(self, folder: str) -> bytes:
        """With how this Python is set up. The same object for as long as all that stays the same."""
        variables, program = packed_environment(), Program.current(library_settings.current())
        if (variables, sys.path, folder, program) != self._environment_of:
            path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
            # The worker's Python brings its own standard library, which goes where ours is.
            path = [STANDARD_LIBRARY if entry in STANDARD_FOLDERS else entry for entry in path]
            imports = Imports(path, self._preload, self._client_id, self._preloads_unasked, current_flags())
            ours = {
                IMPORTS_VARIABLE: json.dumps(imports).encode(),
                PROGRAM_VARIABLE: json.dumps(program, default=str).encode(),
            }
            self._environment = codec.encode(codec.decode(variables, dict[bytes, bytes]) | ours)
            self._environment_of = variables, sys.path.copy(), folder, program._replace(argv=program.argv[:])
        return self._environment


def _values(arguments: bytes, parcel: Parcel, of_code: Parcel) -> Values:
    if len(parcel.blobs) == len(of_code.blobs):
        return (arguments.decode("latin-1"),)
    return arguments.decode("latin-1"), *(name for name in parcel.blobs if name not in of_code.blobs)


def _name_of(function: object) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    name = getattr(function, "__name__", None)
    return (
        name[: submission.LONGEST_NAME]
        if type(name) is str and name.isprintable()
        else type(function).__name__
    )


def _reuse(value: object) -> int:
    if value is None or isinstance(value, bool):
        return 0 if value else 1
    if not isinstance(value, int) or not 1 <= value <= 1_000_000_000:
        raise BadInput(
            f"reuse takes True, or the number of calls that one process may run, not {quoted(value)}"
        )
    return value


def _preload(value: object) -> list[str]:
    modules = [value] if isinstance(value, str) else [] if value is True else value or []
    if not isinstance(modules, Collection) or not all(
        isinstance(module, str) and module for module in modules
    ):
        raise BadInput(
            f"preload takes the names of modules, as in preload=['model'], or False, not {quoted(value)}"
        )
    return list(modules)
