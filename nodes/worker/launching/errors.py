"""The ways that a launch goes wrong."""

import errno
import os
from collections.abc import Mapping

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.work import Attempt, Ended
from actorsched.nodes.protocol.specs import Outcome

SHORTAGES = {errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE}
# One machine may say these of a path that another can use.
LACKS = {
    errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT,
    errno.ESTALE, errno.EIO, errno.ENODEV, errno.ENOTCONN, errno.EHOSTDOWN,
}  # fmt: skip
_LONGEST_STRING = 32 * os.sysconf("SC_PAGE_SIZE")


class LaunchError(Exception):
    """No process has started. After any but a CannotStart, the job is given back at no cost to it."""


class CannotStart(LaunchError):
    """`status` is the exit code that a shell would give. With `worker_lacks`, another worker may do."""

    def __init__(
        self, reason: str, status: int = 126, not_retryable: bool = False, worker_lacks: bool = False
    ) -> None:
        super().__init__(reason)
        self.status, self.not_retryable, self.worker_lacks = status, not_retryable, worker_lacks

    def as_ending(self, attempt: Attempt, wall_time: float) -> Ended:
        return Ended(
            *attempt, Outcome.FAILED, reasons.cannot_start(str(self)), self.status, wall_time,
            not_retryable=self.not_retryable, worker_lacks=self.worker_lacks,
        )  # fmt: skip


class Shortage(LaunchError):
    """The machine is out of processes, memory or descriptors for now."""


class GateClosed(LaunchError):
    """The lease has lapsed since the launch was decided."""


class Withdrawn(LaunchError):
    """The attempt was stopped in time."""


def explain(error: OSError, what: str, worker: str, status: int = 126) -> LaunchError:
    reason = f"{what} on worker {worker}: {error.strerror}"
    if error.errno in SHORTAGES:
        return Shortage(reason)
    return CannotStart(reason, status, worker_lacks=error.errno in LACKS)


def malformed(error: Exception) -> CannotStart:
    return CannotStart(f"the job is malformed: {error}", not_retryable=True)


def too_large(what: str) -> CannotStart:
    limits = f"{_LONGEST_STRING >> 10} KiB for one, {os.sysconf('SC_ARG_MAX') >> 10} KiB for all"
    reason = f"{what}: its arguments or variables are past the system's limit ({limits})"
    return CannotStart(reason, not_retryable=True)


def check_size(variables: Mapping[bytes, bytes]) -> None:
    """A hook or a template that could not be started with them would seem worth another try."""
    sizes = [len(name) + len(value) + 2 for name, value in variables.items()]
    if max(sizes) > _LONGEST_STRING or sum(sizes) > os.sysconf("SC_ARG_MAX"):
        raise too_large("cannot start it")
