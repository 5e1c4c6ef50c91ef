"""The faults. To add one, write a function and mark it with `@fault`; each seed draws its own mix."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from actorsched.nodes.protocol.messages.work import CHECKPOINT
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.worker.core.running import JUDGE_AFTER, SIGTERM
from simulations.seeded.distributor import Distributor
from simulations.seeded.loop import Host, Process
from simulations.seeded.machine import Machine, Warden
from simulations.seeded.programs import Sickness
from simulations.seeded.state_file import OnDisk

if TYPE_CHECKING:
    from simulations.seeded.world import World

Fault = Callable[["World"], None]
FAULTS: list[Fault] = []


def fault(function: Fault) -> Fault:
    FAULTS.append(function)
    return function


def _a_while(world: World) -> float:
    """From a blip to three leases, and most often near one, where the races are."""
    loop = world.loop
    return world.period * (loop.between(0.02, 5) if loop.chance(0.3) else loop.random.uniform(5, 24))


def _strike(world: World, process: Process, blow: Callable[[], None]) -> None:
    """Now, or in the middle of whatever the process does next."""
    if world.loop.chance(0.5):
        blow()
    else:
        process.ambush(lambda: None if world.calm else blow())


def _any_host(world: World) -> Host:
    if world.loop.chance(0.2 / world.scenario.scale):
        for machine in world.machines:
            machine.host.troubled = True
        return _distributor(world).host
    host = world.loop.random.choice(world.machines).host
    host.troubled = True
    return host


# The distributor


def _distributor(world: World) -> Distributor:
    owner = world.folder.owner
    return world.distributors[owner.host] if owner else next(iter(world.distributors.values()))


def _head_fault(function: Callable[[World, Distributor], None]) -> Fault:
    def strike(world: World) -> None:
        if world.loop.chance(1 / world.scenario.scale):  # A large cluster has no more distributors.
            distributor = _distributor(world)
            _strike(world, distributor, lambda: function(world, distributor))

    return fault(strike)


@_head_fault
def kill_distributor(world: World, distributor: Distributor) -> None:
    distributor.note("is killed")
    distributor.kill(back_after=_a_while(world))


@_head_fault
def cut_power_of_distributor(world: World, distributor: Distributor) -> None:
    distributor.note("loses power")
    distributor.kill(back_after=(seconds := _a_while(world)), noticed_after=seconds)


@_head_fault
def crash_distributor_actor(world: World, distributor: Distributor) -> None:
    distributor.rebuild(keep_pulse=world.loop.chance(0.5))


@_head_fault
def stall_distributor(world: World, distributor: Distributor) -> None:
    distributor.stall(_a_while(world))


@_head_fault
def fill_disk(world: World, distributor: Distributor) -> None:
    world.folder.full_until = world.loop.now + (seconds := _a_while(world))
    distributor.note(f"has a full disk for {seconds:.2f} s")


@_head_fault
def slow_disk(world: World, distributor: Distributor) -> None:
    world.folder.slow_until = world.loop.now + (seconds := _a_while(world))
    distributor.note(f"has a slow disk for {seconds:.2f} s")


def damage_state_file(world: World) -> None:
    """Mostly in a value that is yet to be read. It is not in the mix: few seeds have a real file."""
    distributor, store, random = _distributor(world), world.folder.store, world.loop.random
    assert isinstance(world.folder.state_file, OnDisk)
    distributor.note("is stopped")
    distributor.kill(back_after=_a_while(world))
    streams = {place: next(iter(chunks.values())) for place, chunks in store.output.items() if chunks}
    resting = {job for job, row in store.jobs.items() if row.state is not State.RUNNING}
    values = [
        [data for ((job, _), stream), data in streams.items() if stream >= CHECKPOINT and job in resting],
        [data for (_, stream), data in streams.items() if stream < CHECKPOINT],
        [it.spec.argv[0].encode() for it in store.submissions.values()],
        [page[1:] for it in store.submissions.values() for page in it.pages],
        list(store.environments.values()),
        [b""],
    ]
    world.folder.state_file.damage(random.choice(random.choice([it for it in values if it]))[:20])


# Workers


def _node_fault(function: Callable[[World, Machine, Warden], None]) -> Fault:
    """Worker and warden are never both out of action: the promises exclude that."""

    def strike(world: World) -> None:
        machine = world.loop.random.choice(world.machines)

        def blow() -> None:
            warden = machine.warden
            if warden and warden.back_after is None and _is_awake(warden) and _is_awake(warden.worker):
                machine.host.troubled = True
                function(world, machine, warden)

        if machine.warden:
            _strike(world, machine.warden.worker, blow)

    return fault(strike)


def _is_awake(process: Process) -> bool:
    return process.alive and not process.stalled


def _back_after(world: World, machine: Machine, forever: float) -> float:
    return math.inf if machine is not world.machines[0] and world.loop.chance(forever) else _a_while(world)


@_node_fault
def kill_worker(world: World, machine: Machine, warden: Warden) -> None:
    warden.worker.die()


@_node_fault
def kill_warden(world: World, machine: Machine, warden: Warden) -> None:
    warden.die(back_after=_a_while(world))


@_node_fault
def stall_worker(world: World, machine: Machine, warden: Warden) -> None:
    warden.worker.stall(_a_while(world))


@_node_fault
def stall_warden(world: World, machine: Machine, warden: Warden) -> None:
    warden.stall(_a_while(world))


@_node_fault
def press_ctrl_z(world: World, machine: Machine, warden: Warden) -> None:
    warden.worker.stall(seconds := _a_while(world))
    warden.freeze()
    warden.stall(seconds)


@_node_fault
def cut_power(world: World, machine: Machine, warden: Warden) -> None:
    if len(machine.neighbours) > 1:  # Each has its own clock and boots in the model.
        return
    # A machine that never returns is awaited for an hour, which takes few steps only if leases are long.
    back_after = _back_after(world, machine, forever=0.3 if world.period >= 10 else 0.0)
    world.loop.note(machine.host.name, f"loses power for {back_after:.2f} s")
    world.vanished |= back_after == math.inf
    machine.cut_power(back_after)


def fall_sick(world: World) -> None:
    """Or get well. It is not in the mix: the scenario says which seeds have it."""
    machine = world.loop.random.choice(world.machines)
    machine.sickness = world.loop.random.choice([*Sickness, Sickness.BLACK_HOLE, None])
    world.loop.note(machine.host.name, f"has the sickness {machine.sickness}")


@_node_fault
def shut_down(world: World, machine: Machine, warden: Warden) -> None:
    loop = world.loop
    warden.back_after = back_after = _back_after(world, machine, forever=0.3 if world.period >= 10 else 0.0)
    loop.note(machine.host.name, f"shuts down for {back_after:.2f} s")
    world.vanished |= back_after == math.inf
    warden.later(loop.between(1e-3, JUDGE_AFTER / 2), warden.leave, back_after, loop.chance(0.2))
    if loop.chance(0.5):  # As init and Slurm do it: jobs get the signal too, and perhaps first.
        for program in list(machine.programs):
            if not program.plan.polite:  # An exit with 0 before the worker knows is a success.
                program.signal(SIGTERM)


# The network, and clocks


@fault
def partition(world: World) -> None:
    host, seconds = _any_host(world), _a_while(world)
    how = world.loop.random.choice(["deaf", "mute", "deaf and mute", "deaf and mute"])
    world.loop.note(host.name, f"is {how} for {seconds:.2f} s")
    if "deaf" in how:
        host.deaf_until = world.loop.now + seconds
    if "mute" in how:
        host.mute_until = world.loop.now + seconds


@fault
def delay_messages(world: World) -> None:
    host, seconds = _any_host(world), _a_while(world)
    world.loop.note(host.name, f"has a slow network for {seconds:.2f} s")
    host.slow_until = world.loop.now + seconds


@fault
def narrow_link(world: World) -> None:
    host, seconds = _any_host(world), 3 * _a_while(world)
    host.bandwidth, host.narrow_until = world.loop.between(1e3, 1e6), world.loop.now + seconds
    world.loop.note(host.name, f"sends only {host.bandwidth:.0f} bytes a second for {seconds:.2f} s")


@fault
def reset_connection(world: World) -> None:
    distributor = _distributor(world)

    def blow() -> None:
        if ends := distributor.connections():
            end = world.loop.random.choice([ends[-1], world.loop.random.choice(ends)])
            end.other.process.note("has its connection reset")
            end.other.process.host.troubled = True
            end.reset()

    _strike(world, distributor, blow)


@fault
def step_wall_clock(world: World) -> None:
    host = world.loop.random.choice([_distributor(world).host, world.loop.random.choice(world.machines).host])
    host.wall_offset += (step := world.loop.random.choice([-3600, 3600]))
    world.loop.note(host.name, f"has its wall clock stepped by {step} s")
