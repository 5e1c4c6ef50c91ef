"""What a command job gives back: its result, or the error that says how it failed."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.errors import ActorschedError

Streams = tuple[bytes | None, bytes | None]


class CommandResult(subprocess.CompletedProcess[Any]):
    """Large output is fetched when it is first used. A stream that went to a file is None.

    `returncode` is negative for a signal, and None if the job was lost or never ran.
    """

    def __init__(
        self,
        job_id: str,
        args: Sequence[str],
        returncode: int | None,
        output: Streams | Callable[[], Streams],
        text: bool = False,
    ) -> None:
        self.id, self.args, self._output, self._text = job_id, list(args), output, text
        self.returncode = returncode  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"CommandResult(id={self.id!r}, args={self.args!r}, returncode={self.returncode})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CommandResult, (self.id, self.args, self.returncode, self.fetch(), self._text)

    @property
    def stdout(self) -> Any:
        return self._stream(0)

    @property
    def stderr(self) -> Any:
        return self._stream(1)

    @property
    def is_fetched(self) -> bool:
        return not callable(self._output)

    def fetch(self) -> Streams:
        if callable(output := self._output):
            try:
                output = self._output = output()
            except ActorschedError:
                # A closing client may have got it, just before its cluster ended.
                if callable(output := self._output):
                    raise
        return output

    def _stream(self, which: int) -> bytes | str | None:
        data = self.fetch()[which]
        return data.decode(errors="replace") if self._text and data is not None else data


class JobFailed(ActorschedError):
    """For an array, it describes the first member that did not succeed, and `results` has them all."""

    def __init__(
        self, message: str, reason: str, result: CommandResult, results: Sequence[CommandResult] = ()
    ) -> None:
        super().__init__(message)
        self.reason, self.result, self.results = reason, result, list(results) or [result]
        self.id, self.returncode = result.id, result.returncode

    def __reduce__(self) -> tuple[Any, ...]:
        return JobFailed, (str(self), self.reason, self.result, self.results), self.__dict__

    @property
    def stdout(self) -> Any:
        return self.result.stdout

    @property
    def stderr(self) -> Any:
        return self.result.stderr


def of_dependency(position: int, is_array: bool, args: Sequence[str], text: bool) -> object:
    """It gives what a command's Job stands for in a call's arguments. Stored pickles use this name."""
    results = [
        CommandResult(job, args, 0, (calls.read(stdout), calls.read(stderr)), text)
        for job, (stdout, stderr) in calls.Here.dependencies[position]
    ]
    return results if is_array else results[0]
