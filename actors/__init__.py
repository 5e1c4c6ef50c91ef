"""An Erlang-style actor runtime on asyncio. It knows nothing of jobs; see docs/actors.md.

`threads` and `peer` are imported by their own names. The second needs aiohttp, which is slow to load.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actorsched.actors.actor import Actor, Procedure
    from actorsched.actors.pid import AlreadyStarted, Down, Exit, Monitor, Pid
    from actorsched.actors.port import BasePort, Data, Port, ProgramEnded
    from actorsched.actors.signals import (
        Call,
        CallFailed,
        Reason,
        Returns,
        Shutdown,
        StartFailed,
        StopRequested,
        UnknownName,
    )
    from actorsched.actors.subprocesses import Completed, Subprocess, run_process
    from actorsched.actors.supervisor import (
        Child,
        DynamicSupervisor,
        Restart,
        StartChild,
        Strategy,
        Supervisor,
        TerminateChild,
    )
    from actorsched.actors.system import System
    from actorsched.actors.timers import Timer

__all__ = [
    "Actor",
    "AlreadyStarted",
    "BasePort",
    "Call",
    "CallFailed",
    "Child",
    "Completed",
    "Data",
    "Down",
    "DynamicSupervisor",
    "Exit",
    "Monitor",
    "Pid",
    "Port",
    "Procedure",
    "ProgramEnded",
    "Reason",
    "Restart",
    "Returns",
    "Shutdown",
    "StartChild",
    "StartFailed",
    "StopRequested",
    "Strategy",
    "Subprocess",
    "Supervisor",
    "System",
    "TerminateChild",
    "Timer",
    "UnknownName",
    "run_process",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        # Names load on first use, so that a one-shot command can have `codec` without waiting for asyncio.
        if name in __all__:
            for part in "signals", "pid", "timers", "actor", "system", "port", "supervisor", "subprocesses":
                if hasattr(module := import_module(f"{__name__}.{part}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
