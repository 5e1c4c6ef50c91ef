"""The command line, on a machine with a file server that can hang. It serves all that has `nfs` in its path.

A real one would take privileges. Here, a use of such a path waits while the file $SERVER is locked.
"""

import builtins
import fcntl
import os

from actorsched.actors import spawning
from actorsched.cli.main import main
from actorsched.nodes.worker.launching import paths

NFS = 0x6969
SERVER = os.open(os.environ["SERVER"], os.O_RDONLY)


def is_served(path):
    return not isinstance(path, int) and "nfs" in os.path.realpath(os.fsdecode(path)).split("/")


def statfs(path, status, usual=paths._statfs):
    failed = usual(path, status)
    if is_served(path):
        status[0] = NFS
    return failed


def serve(module, name):
    usual = getattr(module, name)

    def served(path, *arguments, **options):
        if is_served(path):
            fcntl.flock(SERVER, fcntl.LOCK_SH)
            fcntl.flock(SERVER, fcntl.LOCK_UN)
        return usual(path, *arguments, **options)

    setattr(module, name, served)


if __name__ == "__main__":
    for name in "chdir", "open", "access", "mkdir":  # Not `stat`, which NFS answers from its cache.
        serve(os, name)
    serve(builtins, "open")
    serve(spawning, "spawn")
    paths._statfs = statfs
    main()
