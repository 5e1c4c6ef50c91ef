import contextlib
import os
import select

from tests.harness import DEADLINE


def refused(cluster, *arguments, code=2, **options):
    """Returns the one sentence that the command must fail with."""
    done = cluster.cli(*arguments, code=code, **options)
    assert done.stdout == ""
    return the_sentence(done.stderr)


def the_sentence(stderr):
    (line,) = stderr.splitlines()
    assert line.startswith("actorsched: ")
    return line


def states(cluster, *selection):
    return {job["id"]: job["state"] for job in cluster.json("jobs", *selection)}


def read_until(descriptor, text):
    seen = b""
    while text.encode() not in seen:
        assert select.select([descriptor], [], [], DEADLINE)[0], f"no {text!r} in {seen!r}"
        more = os.read(descriptor, 65536)
        assert more, f"it ended without {text!r}: {seen!r}"
        seen += more
    return seen.decode(errors="replace")


@contextlib.contextmanager
def terminal():
    """The end that a test reads, and the end to give to a command."""
    ends = os.openpty()
    try:
        yield ends
    finally:
        for end in ends:
            os.close(end)
