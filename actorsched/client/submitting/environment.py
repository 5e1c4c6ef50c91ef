"""The folder, variables and limits that a job takes from its submitter."""

import contextlib
import os
import posix
import re
from functools import lru_cache

from actorsched.actors import codec
from actorsched.nodes.protocol import exported_functions, limits, thread_counts, umask

# These name the copy and the original.
SNAPSHOT, SNAPSHOT_OF = "ACTORSCHED_SNAPSHOT", "ACTORSCHED_SNAPSHOT_OF"
# A worker sets these for each job, and `--env` cannot change them.
RESERVED = re.compile(
    r"CUDA_VISIBLE_DEVICES|SLURM_JOB_ID"
    r"|ACTORSCHED_(JOB_ID|ATTEMPT|WORKER|WORKER_ID|SLOTS|UMASK|LIMITS|CHECKPOINT|INDEX|LINE|PARAM_.*)"
    r"|ACTORSCHED_SNAPSHOT(_OF)?"
)
_LEFT_BEHIND = re.compile(
    RESERVED.pattern
    + r"|ACTORSCHED_JOIN"  # This is the cluster's secret.
    + r"|HOSTNAME|HOST|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|XDG_SESSION_.*"
    + r"|DBUS_SESSION_BUS_ADDRESS|SSH_CLIENT|SSH_CONNECTION|SSH_TTY|TMUX|TMUX_PANE|STY|PWD|OLDPWD|_"
    + r"|(NVIDIA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
    + r"|SLURM_(?!CONF$|CONF_SERVER$).*|SLURMD_.*|SRUN_.*|PMIX?_.*"
)

_last: tuple[dict[bytes, bytes] | None, int, limits.Reading, bytes] = None, 0, (), b""


def packed_environment() -> bytes:
    """It gives the same object for as long as the variables, the umask and the limits stay the same."""
    global _last
    seen, mask, reading, packed = _last
    # `posix.environ` is the dict behind `os.environ`, and compares a hundred times faster.
    if seen != posix.environ or mask != umask.current() or reading != limits.current():
        seen = dict(posix.environ)
        kept = {name: value for name, value in seen.items() if not _LEFT_BEHIND.fullmatch(os.fsdecode(name))}
        if b"SLURM_JOB_ID" in seen:
            kept.pop(b"TMPDIR", None)  # Slurm's is deleted with the submitter's allocation.
        if (slots := seen.get(b"ACTORSCHED_SLOTS", b"")).isdigit():  # We are a job, whose worker set these.
            ours = thread_counts.defaults(int(slots)) | thread_counts.LIVE_OUTPUT
            kept = {name: value for name, value in kept.items() if ours.get(name) != value}
        kept.pop(b"", None)
        packed = codec.encode(kept | umask.as_variable() | limits.as_variable())
        _last = seen, umask.current(), limits.current(), packed
    return packed


@lru_cache(maxsize=1)
def shell_for(packed: bytes) -> tuple[str, str]:
    return exported_functions.shell_for(codec.decode(packed, dict[bytes, bytes]))


def current_folder() -> bytes:
    """It gives the shell's name for it, since behind a link the real path may exist only here."""
    real, typed = os.getcwdb(), posix.environ.get(b"PWD", b"")
    if typed != real and os.path.isabs(typed):
        with contextlib.suppress(OSError):
            if os.path.samefile(typed, real):
                return typed
    return real
