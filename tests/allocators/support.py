"""What tests ask of allocators through the command line."""

import contextlib
import json
import shutil

import psutil

from actorsched.cli.commands.alloc import fields
from actorsched.nodes.protocol.messages.allocations import Allocators, ListAllocators
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.protocol.transport.https import Connection
from tests.harness import IDLE, until

# Counts in its checkpoint. It says each number that it starts from, and ends on starting from the second.
RESUMABLE = """
step=$(cat "$ACTORSCHED_CHECKPOINT" 2>/dev/null || echo 0)
trap 'trap "" TERM; {saving} echo $((step + 1)) > "$ACTORSCHED_CHECKPOINT"; exit 0' TERM
{say}
[ "$step" = 1 ] || {idle}
"""


def resumable(channel, saving=""):
    return RESUMABLE.format(saving=saving, idle=IDLE, say=channel.say("$step $SLURM_JOB_ID"))


def add(cluster, system, *arguments):
    return cluster.ask("alloc", "add", system, *arguments).strip()


def wrap(cluster, program, script):
    """Returns the variables that put it first on the PATH. `$real` is the program."""
    (folder := cluster.root / "bin").mkdir(exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\nreal={shutil.which(program)}\n{script}\n")
    (folder / program).chmod(0o755)
    return {"PATH": f"{folder}:{cluster.env['PATH']}"}


def allocators(cluster):
    """As `alloc list --json` has them, without the cost of a process."""
    with contextlib.closing(Connection(Locator(str(cluster.folder)))) as connection:
        return list(map(fields, connection.ask(ListAllocators(), Allocators).allocators))


def allocations(cluster, state=None):
    return [it for each in allocators(cluster) for it in each["allocations"] if state in (None, it["state"])]


def await_allocations(cluster, state, count=1):
    def found():
        return len(those := allocations(cluster, state)) >= count and those

    return until(found, f"{count} {state} allocations")


def outcomes(cluster, job):
    return [it["outcome"] for it in cluster.show(job)["attempts"]]


def token(cluster):
    return json.loads((cluster.folder / "access.json").read_text())["token"]


def variable(process, name):
    with contextlib.suppress(psutil.Error, OSError):
        return process.environ().get(name)
