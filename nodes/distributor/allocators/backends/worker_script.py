"""The lines of shell that start a worker, whatever brings them to its machine."""

import os
import shlex
import sys

from actorsched.nodes.protocol.messages.allocations import Plan

LOGS = "allocations"  # This is a folder in the state folder.
SCRIPT = "ACTORSCHED_SCRIPT"  # A setup may hold secrets, and any user of a machine can read arguments.


def log_path(folder: str, launch: str) -> str:
    return os.path.join(folder, LOGS, f"{launch}.log")


def shell(plan: Plan) -> str:
    """`module` is there only in a login shell."""
    return "bash -l" if plan.setup else "bash"


def shell_for_script(plan: Plan) -> str:
    """It runs the code in the variable `SCRIPT`."""
    return f"""{shell(plan)} -c 'eval "unset {SCRIPT}; ${SCRIPT}"'"""


def preparation(plan: Plan) -> list[str]:
    lines = [f"cd {shlex.quote(plan.cwd)} 2>/dev/null"]
    for number, command in enumerate(plan.setup, 1):  # Events quote the log, so it gets a number.
        failed = f"echo '--setup failed in its command {number}' >&2; exit 1"
        lines.append(f"eval {shlex.quote(command)} </dev/null || {{ {failed}; }}")
    return lines


def start(plan: Plan, launch: str, ours: str) -> list[str]:
    """`ours` is shell code: arguments for the worker, which go before the user's."""
    python = shlex.quote(sys.executable)
    if plan.program is not None:
        lines = [f"eval set -- {shlex.quote(plan.program)}"]
    else:
        lines = [
            f"if {python} -P -c 'import actorsched' 2>/dev/null; then set -- {python} -P -m actorsched",
            "elif command -v actorsched >/dev/null; then set -- actorsched",
            "else echo 'actorsched is not on the PATH here; give --setup or --program' >&2; exit 127; fi",
        ]
    return [
        *lines,
        f"export ACTORSCHED_LAUNCH={launch}",
        f'exec "$@" worker {ours} {shlex.join(plan.worker_options)} </dev/null',
    ]
