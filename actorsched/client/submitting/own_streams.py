"""`--output` and `--error` paths such as /dev/stdout, which to the worker would be streams of its own."""

import os
import re

from actorsched.nodes.protocol.errors import BadInput

_NUMBERS = {"stdin": "0", "stdout": "1", "stderr": "2"}
_DESCRIPTOR = re.compile(r"/+(?:dev/(stdin|stdout|stderr)|(?:dev|proc/self|proc/thread-self)/fd/(\d+))")


def resolved(output: str | None, error: str | None) -> tuple[str | None, str | None]:
    """A stream that names itself stays where it is, and one that names the other goes to that one's file."""
    output = None if _descriptor(output) == "1" else output
    error = None if _descriptor(error) == "2" else error
    return (
        error if error and _descriptor(output) == "2" else output,
        output if output and _descriptor(error) == "1" else error,
    )


def refuse(output: str | None, error: str | None) -> None:
    """It takes the paths that `resolved` gives."""
    for option, path in ("--output", output), ("--error", error):
        if _descriptor(path):
            raise BadInput(
                f"{option} takes a file, and {path} is a stream of whichever process opens it; to join a "
                "job's streams, give --output and --error one file, or end a --shell command with 2>&1"
            )


def _descriptor(path: str | None) -> str | None:
    found = _DESCRIPTOR.fullmatch(os.path.normpath(path)) if path else None
    return found and (found[2] or _NUMBERS[found[1]])
