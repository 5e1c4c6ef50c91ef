"""The hooks that concern no job: the health check, the probe at start-up, and the repair."""

import contextlib
import os
from collections.abc import Callable

from actorsched.actors import CallFailed
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.worker.config import Config
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.gpus.sensor import Driver
from actorsched.nodes.worker.hooks import hook
from actorsched.nodes.worker.hooks.hook import Command, Hook, HookEnded

REPAIR_TIMEOUTS = 10  # A repair may take so many times as long as any other hook.
SENSOR_PATIENCE = 5.0

Result = Callable[[HookEnded], events.Event]


class GpuRepair(Hook):
    """It has the driver to itself, unless that hangs. Afterwards the GPUs are discovered anew."""

    async def init(self) -> None:
        with contextlib.suppress(CallFailed):
            await self.call("gpus", Driver.LET_GO, SENSOR_PATIENCE)
        await super().init()

    def release(self) -> None:
        self.system.cast("gpus", Driver.TAKE_UP)
        super().release()


def plan(order: events.RunNodeHook, config: Config) -> tuple[Command, Result]:
    hooks, env = config.hooks, {**os.environb, b"ACTORSCHED_WORKER": to_os(config.name)}
    env.pop(b"ACTORSCHED_JOIN", None)  # What a hook prints goes into logs and notices.
    folder = hooks.folder if os.path.isdir(hooks.folder) else b"/"
    match order:
        case events.RunProbe(gpu):
            command = hook.cuda_probe(gpu.id, gpu.index, env, hooks.timeout)
            return command, lambda ended: events.Probed(
                gpu.id, ended.problem, isinstance(ended, hook.NotReady)
            )
        case events.RunCheck():
            title = "its health check" if hooks.health_check else "a process"  # After it has run short.
            argv = hook.shell(hooks.health_check or "")
            return Command(title, argv, env, folder, hooks.timeout), lambda ended: events.Checked(
                ended.problem
            )
        case events.RunRepair(fault):
            env[b"ACTORSCHED_FAULT_REASON"] = to_os(fault.reason.replace("\0", " "))
            env[b"ACTORSCHED_FAULT_CAUSE"] = fault.cause.encode()
            env[b"ACTORSCHED_FAULT_GPUS"] = to_os(",".join(fault.gpus))
            argv, timeout = hook.shell(hooks.on_fault or ""), REPAIR_TIMEOUTS * hooks.timeout
            command = Command("its --on-fault command", argv, env, folder, timeout)
            return command, lambda ended: events.Repaired(ended.problem)
