"""What a local supervisor leaves in the state folder for those who start and stop it."""

import os

import msgspec

from actorsched.nodes.protocol.messages.work import ProcessId
from actorsched.nodes.protocol.processes import is_alive

UP_FILE = "up.json"
LOG_FILE = "up.log"
WORKER_HAS_LEFT = "the worker has left for good; the distributor stays up"  # `up` looks for it in the log.


def recorded_supervisor(folder: str) -> ProcessId | None:
    """It may have died since."""
    try:
        with open(os.path.join(folder, UP_FILE), "rb") as file:
            return msgspec.json.decode(file.read(), type=ProcessId)
    except (OSError, ValueError):
        return None


def is_up(folder: str) -> bool:
    supervisor = recorded_supervisor(folder)
    return supervisor is not None and is_alive(supervisor) is True
