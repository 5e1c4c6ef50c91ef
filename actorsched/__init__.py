"""A job scheduler that never loses a job. Start with `Client`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actorsched.client.client import Client, JobSummary
    from actorsched.client.functions.pickling import Stored
    from actorsched.client.functions.values import RemoteError
    from actorsched.client.inside import checkpoint, current_job, fault
    from actorsched.client.job import Job
    from actorsched.client.results import CommandResult, JobFailed
    from actorsched.nodes.protocol.errors import (
        AccessRefused,
        ActorschedError,
        BadInput,
        DiskFull,
        NoDistributor,
    )

__all__ = [
    "AccessRefused",
    "ActorschedError",
    "BadInput",
    "Client",
    "CommandResult",
    "DiskFull",
    "Job",
    "JobFailed",
    "JobSummary",
    "NoDistributor",
    "RemoteError",
    "Stored",
    "checkpoint",
    "current_job",
    "fault",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        # Each name is loaded on first use, since every command imports this package and most need none of it.
        if name in __all__:
            for part in (
                "client.inside",
                "nodes.protocol.errors",
                "client.functions.values",
                "client.results",
                "client.job",
                "client.client",
                "client.functions.pickling",
            ):
                if hasattr(module := import_module(f"{__name__}.{part}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
