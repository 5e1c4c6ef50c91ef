"""What the allocators will do for a job that lacks a worker."""

from collections.abc import Sequence

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.allocations import Allocation, AllocatorInfo, Offer, Phase
from actorsched.nodes.protocol.messages.cluster import Standing
from actorsched.nodes.protocol.messages.requests import JobDetail
from actorsched.nodes.protocol.resources import WORDING
from actorsched.nodes.protocol.specs import Options

LIST = "alloc list"
USABLE_TIME = 0.8  # Jobs can use this share of an allocation. The rest is for starting and stopping.


def with_outlook(standing: Standing, job: JobDetail, found: Sequence[AllocatorInfo]) -> Standing:
    """It is for a job that wants a worker or room. If a worker is on its way, it wants only time."""
    if not (active := [allocator for allocator in found if not allocator.removal]):
        return standing
    lacks_worker = standing.wants == "worker"

    def adding(text: str, command: str = LIST, is_helped: bool = False) -> Standing:
        is_better = standing.command.split()[0] in ("worker", "workers") or (is_helped and lacks_worker)
        command = command if is_better else standing.command
        wants = "time" if is_helped else standing.wants
        return replace(standing, text=f"{standing.text}; {text}", command=command, wants=wants)

    if not (
        fitting := [
            allocator for allocator in active if not all(_misfit(offer, job) for offer in _offers(allocator))
        ]
    ):
        offer = _offers(active[0])[0]
        text = f"allocator {active[0].id} asks for nothing for jobs that {_misfit(offer, job)}"
        smaller = _within(offer, job.options)
        update = f"update {standing.job >> ids.BITS} {smaller}" if smaller else LIST
        return adding(text, update) if lacks_worker else standing
    if coming := [
        allocation
        for each in fitting
        for allocation in each.live
        if not (allocation.workers or allocation.given_up)
    ]:
        others = f", with {len(coming) - 1:,} more to follow" if len(coming) > 1 else ""
        return adding(_on_its_way(coming[0]) + others, is_helped=True)
    if not (sound := [allocator for allocator in fitting if allocator.state != "failing"]):
        return adding(failing(fitting[0]))
    if not (free := [allocator for allocator in sound if len(allocator.live) < allocator.plan.most]):
        is_temporary = standing.command.startswith("worker")  # Those workers will leave, and others come.
        return adding(
            f"allocator {sound[0].id} is at its --max of {sound[0].plan.most}", is_helped=is_temporary
        )
    if lacks_worker:
        return adding(f"allocator {free[0].id} is about to ask for one", is_helped=True)
    return standing


def failing(allocator: AllocatorInfo) -> str:
    return f"allocator {allocator.id} is failing: {allocator.progress.problem}"


def _on_its_way(allocation: Allocation) -> str:
    if allocation.host:
        return f"a worker is being started on {allocation.host}"
    if allocation.state is Phase.SUBMITTING:
        return "an allocation is being submitted to Slurm"
    if allocation.state is Phase.RUNNING:
        return f"Slurm job {allocation.id} has begun, and its worker is starting"
    return f"Slurm job {allocation.id} is pending" + (f" ({allocation.reason})" if allocation.reason else "")


def _offers(allocator: AllocatorInfo) -> list[Offer]:
    from actorsched.nodes.distributor.allocators.core.expected_workers import expected

    return [
        expected(allocator.plan, allocator.progress.shapes.get(host), allocator.plan.time)
        for host in allocator.plan.hosts or [""]
    ]


def _misfit(offer: Offer, job: JobDetail) -> str | None:
    return offer.misfit(job.options, job.spec.function.python if job.spec.function else None)


def _within(offer: Offer, options: Options) -> str:
    """It gives the options with which the job would fit."""
    changes = ["--on ''"] if set(options.labels) - set(offer.labels) else []
    for shortfall in offer.shortfalls(options):
        changes.append(WORDING[shortfall.need.resource].asking_for(shortfall.available))
    if offer.time_limit is not None and (options.time or 0) > USABLE_TIME * offer.time_limit:
        changes.append(f"--time {max(1, USABLE_TIME * offer.time_limit // 60):.0f}m")
    return " ".join(changes)
