"""The hooks that are steps of an attempt: its prolog, the CUDA probe after a failure, and its epilog."""

import asyncio
import logging
import os

from msgspec.structs import replace

from actorsched.actors import Actor, Reason
from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Cause, Fault
from actorsched.nodes.protocol.messages.work import Attempt, Ended
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.hooks.hook import (
    Hook,
    HookActor,
    HookEnded,
    cuda_probe,
    result_of,
    run_hook,
    shell,
)
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.jobs.starting import JobPaths
from actorsched.nodes.worker.launching.errors import CannotStart, GateClosed, LaunchError

log = logging.getLogger("actorsched.worker")


class PrologFailed(CannotStart):
    def as_ending(self, attempt: Attempt, wall_time: float) -> Ended:
        fault = Fault(Cause.PROLOG, str(self))
        return Ended(*attempt, Outcome.EVICTED, reasons.node_fault(fault.reason), fault=fault)


async def run_prolog(actor: Actor, launch: Launch, services: Services) -> None:
    """Raises a LaunchError unless the job may start."""
    gate, script = services.warden.gate, services.hooks.prolog or ""
    hook = _hook("its prolog", script, launch, services, {}, gate.stdin, launch.start.options.time)
    openings = gate.openings
    try:
        result = await run_hook(actor, hook, services)
    except CannotStart:
        if gate.has_been_open_since(openings):
            raise
        raise GateClosed from None
    if result.problem is not None:
        raise PrologFailed(result.problem)


async def probe_gpus(
    actor: Actor, launch: Launch, services: Services, gpus: dict[str, str]
) -> dict[str, HookEnded]:
    """Probes them all at once. `gpus` has the index of each."""
    env, timeout = services.variables.environment(launch), services.hooks.timeout
    probes = {
        gpu: actor.spawn_link(HookActor(cuda_probe(gpu, index, env, timeout), services))
        for gpu, index in gpus.items()
    }
    try:
        await actor.until(lambda: not any(probe.alive for probe in probes.values()))
    finally:  # A stop may have come, and the GPUs are not free until the probes are gone.
        for probe in probes.values():
            actor.exit(probe, Reason.SHUTDOWN)
        await asyncio.gather(*(probe.exited() for probe in probes.values()))
    return {gpu: result_of(probe.reason) for gpu, probe in probes.items()}


async def run_epilog(actor: Actor, launch: Launch, services: Services, ended: Ended) -> HookEnded:
    status, script = ended.status, services.hooks.epilog or ""
    code = b"" if status is None else b"%d" % (status if status >= 0 else 128 - status)
    facts = {b"ACTORSCHED_OUTCOME": ended.outcome.encode(), b"ACTORSCHED_EXIT_CODE": code}
    try:
        hook = _hook("its epilog", script, launch, services, facts, os.devnull, services.hooks.timeout)
        return await run_hook(actor, hook, services)
    except LaunchError as error:  # In any other folder than the job's it could do harm.
        log.warning("the epilog is left out: %s", error)
        return HookEnded(str(error), has_run=False)


def with_probes(ended: Ended, results: dict[str, HookEnded], is_stopped: bool) -> Ended:
    bad = {gpu: problem for gpu, result in results.items() if (problem := _fault_in(result, is_stopped))}
    if not bad:
        return ended
    return replace(ended, fault=Fault(Cause.PROBE, "; ".join(bad.values())[:LONGEST_REASON], tuple(bad)))


def with_epilog(ended: Ended, result: HookEnded, is_stopped: bool) -> Ended:
    problem = _fault_in(result, is_stopped)
    return ended if problem is None else replace(ended, fault=Fault(Cause.EPILOG, problem))


def _fault_in(result: HookEnded, is_stopped: bool) -> str | None:
    """A hook that a shutdown has killed along with the job says nothing about the node."""
    return result.problem if result.has_run and not (result.was_killed and is_stopped) else None


def _hook(
    title: str,
    script: str,
    launch: Launch,
    services: Services,
    facts: dict[bytes, bytes],
    stdin: str,
    patience: float | None,
) -> Hook:
    """It has the job's folder, environment and GPUs. Raises CannotStart."""
    env = services.variables.environment(launch) | facts
    folder, temporaries, _ = JobPaths.of(launch, with_outputs=False)
    return Hook(
        title, shell(script), env, folder, services.hooks.timeout, patience,
        attempt=launch.attempt, temporaries=temporaries, stdin=stdin, gpus=launch.start.gpus,
    )  # fmt: skip
