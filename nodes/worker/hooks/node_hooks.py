"""The hooks that concern no job: the health check, the probe at start-up, and the repair."""

import contextlib
import os
from typing import assert_never

from actorsched.actors import CallFailed
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.gpus.sensor import Driver
from actorsched.nodes.worker.hooks.hook import Hook, HookActor, HookEnded, cuda_probe, shell
from actorsched.nodes.worker.jobs.services import Services

REPAIR_TIMEOUTS = 10  # A repair may take so many times as long as any other hook.
SENSOR_PATIENCE = 5.0


class GpuRepair(HookActor):
    """It has the driver to itself, unless that hangs. Afterwards the GPUs are discovered anew."""

    async def init(self) -> None:
        with contextlib.suppress(CallFailed):
            await self.call("gpus", Driver.LET_GO, SENSOR_PATIENCE)

    def release(self) -> None:
        self.system.cast("gpus", Driver.TAKE_UP)


def actor_for(order: events.RunNodeHook, services: Services, has_gpu_driver: bool) -> HookActor:
    hooks, env = services.hooks, {**os.environb, b"ACTORSCHED_WORKER": to_os(services.worker_name)}
    env.pop(b"ACTORSCHED_JOIN", None)  # What a hook prints goes into logs and notices.
    match order:
        case events.RunProbe(gpu):
            return HookActor(cuda_probe(gpu.id, gpu.index, env, hooks.timeout), services)
        case events.RunCheck():
            # A worker that has run short runs an empty check, to see whether it can start anything.
            title, argv = (
                "its health check" if hooks.health_check else "a process",
                shell(hooks.health_check or ""),
            )
            return HookActor(Hook(title, argv, env, hooks.folder, hooks.timeout, hooks.timeout), services)
        case events.RunRepair(fault):
            env[b"ACTORSCHED_FAULT_REASON"] = to_os(fault.reason.replace("\0", " "))
            env[b"ACTORSCHED_FAULT_CAUSE"] = fault.cause.encode()
            env[b"ACTORSCHED_FAULT_GPUS"] = to_os(",".join(fault.gpus))
            argv, timeout = shell(hooks.on_fault or ""), REPAIR_TIMEOUTS * hooks.timeout
            hook = Hook("its --on-fault command", argv, env, hooks.folder, timeout, hooks.timeout)
            return (GpuRepair if has_gpu_driver else HookActor)(hook, services)
        case _:
            assert_never(order)


def event_for(
    order: events.RunNodeHook, ended: HookEnded
) -> events.Checked | events.Probed | events.Repaired:
    match order:
        case events.RunProbe(gpu):
            return events.Probed(gpu.id, ended.problem, ended.is_not_ready)
        case events.RunCheck():
            return events.Checked(ended.problem)
        case events.RunRepair():
            return events.Repaired(ended.problem)
        case _:
            assert_never(order)
