"""Runs a batch system's command, and puts its failure into words."""

import os
import re
import tempfile
from collections.abc import Sequence

from actorsched.actors import Actor, Port, run_process
from actorsched.nodes.distributor.allocators.backends.interface import BatchError, CommandOutput, one_line
from actorsched.nodes.protocol.os_text import from_os, to_os

PATIENCE = 30.0

# They describe the Slurm job that the distributor itself runs in, filter Slurm's answers, or are a secret.
# Those that say which Slurm to ask, and how to be let in, stay.
_DROPPED = re.compile(
    rb"SLURM_(?!(CONF|CONF_SERVER|CLUSTERS|JWT|SACK_SOCKET)$).*"
    rb"|(SLURMD|SRUN|SQUEUE|SCANCEL|SACCT|SINFO|PMIX?)_.*|SBATCH_(WAIT|ARRAY_INX)"
    rb"|(CUDA|NVIDIA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|ACTORSCHED_.*"
)


async def run(owner: Actor, argv: Sequence[str], stdin: str) -> CommandOutput:
    name = argv[0]
    try:
        with tempfile.TemporaryFile(dir="/dev/shm") as file:  # It may hold the token, so not on a disk.
            file.write(to_os(stdin))
            file.flush()
            # env searches the PATH, and in another process, where a stalled file server holds up only that.
            words = [b"/usr/bin/env", *map(to_os, argv)]
            port = Port(owner, words[0], words, _environment(), stdin=f"/proc/self/fd/{file.fileno()}")
    except (OSError, ValueError) as error:
        raise BatchError(f"cannot run {name}: {error}") from None
    done = await run_process(owner, port, PATIENCE)
    if done.overflowed:
        return CommandOutput(None, "", f"{name} prints without end")
    stdout, stderr = from_os(done.stdout), from_os(done.stderr)
    if done.timed_out:
        return CommandOutput(None, stdout, one_line(f"{name} gave no answer within {PATIENCE:g} s\n{stderr}"))
    if done.status == 127 and stderr.startswith("/usr/bin/env"):
        raise BatchError(f"there is no {name} on the distributor's PATH")
    said = one_line(stderr) or one_line(stdout) or f"{name} exited with {done.status}"
    return CommandOutput(done.status, stdout, said)


def _environment() -> dict[bytes, bytes]:
    kept = {name: value for name, value in os.environb.items() if not _DROPPED.fullmatch(name)}
    if b"SLURM_JOB_ID" in os.environb:
        kept.pop(b"TMPDIR", None)  # It is deleted with our own job.
    return kept
