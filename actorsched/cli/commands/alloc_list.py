"""`alloc list`."""

import shlex
import time

import click

from actorsched.cli.common import complain, connect, folder_option, json_option
from actorsched.cli.terminal import display
from actorsched.nodes.protocol.messages.allocations import Allocation, AllocatorInfo, Phase
from actorsched.nodes.protocol.os_text import printable

SHOWN_WHEN_OVER = 5


@click.command("list")
@click.option("--all", "everything", is_flag=True, help="More of the allocations that are over [5].")
@json_option
@folder_option
def list_(everything: bool, as_json: bool) -> None:
    """List the allocators, their allocations, and what holds them up.

    \b
      actorsched alloc list
      actorsched alloc list --json
    """
    found = connect().allocators()
    if as_json:
        display.as_json_list(map(fields, found))
    elif not found:
        complain("no allocators; `actorsched alloc add --help` shows how to add one")
    for at, allocator in enumerate(() if as_json else found):
        print("\n" * bool(at) + printable(_headline(allocator)))
        _print_troubles(allocator)
        over = [each for each in allocator.progress.allocations if each.state.is_over]
        if shown := [*(over if everything else over[-SHOWN_WHEN_OVER:]), *allocator.live]:
            _print_allocations(allocator, shown)


def _headline(allocator: AllocatorInfo) -> str:
    plan = allocator.plan
    where = " ".join(plan.hosts) if plan.time is None else f"--time {display.duration(plan.time)}"
    words = [*plan.worker_options, *(["--", *plan.arguments] if plan.arguments else [])]
    command = f"{plan.system} {where} --max {plan.most} {shlex.join(words)}"
    return f"allocator {allocator.id} ({allocator.state}): {command}"


def _print_troubles(allocator: AllocatorInfo) -> None:
    progress = allocator.progress
    if progress.problem is not None:
        wait = (progress.retry_at or 0) - time.time()
        again = f" (next try in {display.duration(round(wait))})" if wait >= 1 else ""
        print(printable(f"last failure{again}: {progress.problem}"))
    if progress.misfit is not None:
        print(printable(f"it asks for nothing for the queued jobs that {progress.misfit}"))


def _print_allocations(allocator: AllocatorInfo, allocations: list[Allocation]) -> None:
    is_slurm = not allocator.plan.hosts
    header = ("SLURM JOB", "TIME") if is_slurm else ("HOST", "PID")
    rows = [
        (
            *(
                (allocation.id, allocation.time and display.duration(allocation.time))
                if is_slurm
                else (allocation.host, allocation.id)
            ),
            allocation.state,
            display.moment(allocation.submitted),
            ",".join(allocation.workers),
            _reason(allocation),
        )
        for allocation in allocations
    ]
    display.table((*header, "STATE", "SUBMITTED", "WORKERS", "REASON"), rows)
    for allocation in allocations:
        if allocation.state is Phase.FAILED and allocation.log is not None:
            print(printable(f"the log of {allocation.id} is {allocation.log}"))


def _reason(allocation: Allocation) -> str | None:
    return (
        "; ".join(
            filter(None, [allocation.given_up and f"given up, as {allocation.given_up}", allocation.reason])
        )
        or None
    )


def fields(allocator: AllocatorInfo) -> dict[str, object]:
    plan, progress = allocator.plan, allocator.progress
    allocations = [
        {"id": each.id, "state": each.state, "reason": _reason(each), "log": each.log}
        | {"host": each.host or None, "cluster": each.cluster, "time": each.time}
        | {"submitted": each.submitted, "workers": each.workers}
        for each in progress.allocations
    ]
    return (
        {
            "id": str(allocator.id),
            "kind": plan.system,
            "state": allocator.state,
            "max": plan.most,
            "time": plan.time,
        }
        | {"hosts": plan.hosts, "worker_options": plan.worker_options, "arguments": plan.arguments}
        | {"setup": plan.setup, "problem": progress.problem, "retry_at": progress.retry_at}
        | {"misfit": progress.misfit, "allocations": allocations}
    )
