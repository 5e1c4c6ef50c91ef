"""Whether a shell exited with 126 or 127 because this worker lacks its first program, and so ran nothing."""

import os
from collections.abc import Iterator

from actorsched.nodes.protocol import first_command, ids, placeholders
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.jobs.paths import in_order_of_use
from actorsched.nodes.worker.jobs.variables import Variables, shell_of

STATUSES = 126, 127
LONGEST_RUN = 10.0  # A shell that took longer has run something.
PATIENCE = 5.0  # For the filesystem. After that the failure stands as it is.
_TICK = 0.02  # The times of files lag behind the clock.


class Search:
    def __init__(self, program: str, folder: str, path: bytes, absent_since: float | None) -> None:
        self._program, self._folder, self._path, self._absent_since = program, folder, path, absent_since
        self._missing: bytes | None = None

    @classmethod
    def of(cls, launch: Launch, variables: Variables, started: float, first_error: bytes) -> "Search | None":
        """None if the job may have done something, whatever this worker has."""
        start, path = launch.start, variables.get(b"PATH")
        template = placeholders.template(start.spec, ids.is_member(start.job))
        fields = template.fields(start.job, start.attempt, start.values)
        argv = template.command(fields, shell_of(launch.environment))
        # Shells differ in their default PATH, and in whether they expand a tilde there.
        if (script := first_command.script_of(argv)) is None or path is None or b":~" in b":" + path:
            return None
        program = first_command.program(script, {from_os(k): from_os(v) for k, v in variables.items()})
        # A program may run and then remove itself. Then the shell, which signs its errors, would have none.
        absent_since = None if first_error.startswith(to_os(argv[0]) + b":") else started - _TICK
        return cls(program, template.folder(fields), path, absent_since) if program else None

    def paths(self) -> Iterator[bytes]:
        """The search itself, for a thread. The last path is that of the program or of its interpreter."""
        seen = []
        for path in in_order_of_use(self._folder, (), (), to_os(self._program), b"PATH=" + self._path):
            yield path
            seen.append(path)
        if os.access(last := seen[-1], os.X_OK) and os.path.isfile(last):
            return
        if self._absent_since is None or max(map(_changed_at, seen[1:])) < self._absent_since:
            self._missing = os.path.basename(last)

    def reason(self, worker: str) -> str | None:
        """None unless the search has ended and found something missing."""
        if self._missing is None:
            return None
        if (name := from_os(self._missing)) == os.path.basename(self._program):
            return f"there is no program {self._program!r} on worker {worker}"
        return f"cannot run {self._program} on worker {worker}: its interpreter {name} is missing"


def _changed_at(path: bytes) -> float:
    """Of the file, or else of the nearest folder that exists, which its removal would have changed."""
    while True:
        try:
            return os.stat(path).st_ctime
        except OSError:
            if path == (path := os.path.dirname(path)):
                return float("inf")
