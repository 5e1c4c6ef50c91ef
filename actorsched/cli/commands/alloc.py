"""`alloc`, with `add`, `remove` and `list`."""

import math
import os
import re
import shlex
import sys
import time
from typing import Any

import click
from msgspec.structs import replace

from actorsched.cli.commands import nodes
from actorsched.cli.common import complain, connect, folder_option, given_folder, json_option, together
from actorsched.cli.terminal import display
from actorsched.cli.worker_options import arguments_for, worker_config, worker_options
from actorsched.client.submitting import parsing
from actorsched.client.submitting.environment import current_folder
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import (
    LONGEST_TEXT,
    MOST_ALLOCATIONS,
    AddAllocator,
    Allocation,
    AllocatorAdded,
    AllocatorInfo,
    Allocators,
    Offer,
    Phase,
    Plan,
    Progress,
    Removal,
    RemoveAllocator,
)
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import LARGEST_COUNT, LONGEST_TIME
from actorsched.nodes.protocol.transport.access import Locator, state_folder

IDLE_TIMEOUT = "1m"
# The workers of one allocation leave together, when the allocator says. Their own timeout is a spare.
SPARE_IDLE_TIMEOUTS = 10
_HOST = re.compile(r"[\w\[][\w.@:%/\[\]-]{0,299}")
SHOWN_WHEN_OVER = 5


@click.group()
def alloc() -> None:
    """Start and stop workers on Slurm or ssh hosts, as jobs need.

    \b
      actorsched alloc add slurm --time 4h --max 10 --slots 16 -- --partition=cpu
      actorsched alloc add ssh box1 box2
      actorsched alloc list
    """


@alloc.group()
def add() -> None:
    """Add an allocator, and print its id.

    Its workers take the options of `worker`, and leave after a minute without a job.

    \b
      actorsched alloc add slurm --time 1h --max 4 --gpus 1
      actorsched alloc add ssh box1 box2 --slots 8
    """


_plan_options = together(
    click.option("--setup", multiple=True, metavar="CMD", help="Shell code to run before the worker starts."),
    click.option("--program", metavar="CMD", help="How to run actorsched there [as here, or from the PATH]."),
    click.option("--dry-run", is_flag=True, help="Print the script that starts a worker, and add nothing."),
    worker_options,
    folder_option,
)
_most = click.IntRange(1, MOST_ALLOCATIONS)


class _EndsWithArguments(click.Command):
    """What follows `--` is for the batch system's own command, and is passed as `arguments`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        try:
            rest = super().parse_args(ctx, args[:at])
        except click.NoSuchOption as error:
            hint = f"Those for {self.name} itself go after a `--`."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None
        ctx.params["arguments"] = tuple(args[at + 1 :])
        return rest


@add.command(cls=_EndsWithArguments, options_metavar="[OPTIONS] [-- SBATCH_ARGS]")
@click.option("--time", "longest", default="1h", metavar="DURATION", help="The longest allocation [1h].")
@click.option("--max", "most", default=1, type=_most, metavar="N", help="Allocations at once [1].")
@_plan_options
def slurm(longest: str, most: int, arguments: tuple[str, ...], **given: Any) -> None:
    """Submit workers to Slurm while jobs wait for them.

    --slots, --memory and --gpus are also asked of Slurm. A worker leaves after an --idle-timeout of 1m.

    \b
      actorsched alloc add slurm --time 4h --max 10 --slots 16 -- --partition=cpu
      actorsched alloc add slurm --time 1d --max 8 --gpus 1 --retire-after 1 --setup 'module load cuda'
      actorsched alloc add slurm --time 2h --max 2 -- --nodes=4 --exclusive
    """
    from actorsched.nodes.distributor.allocators.backends.sbatch_options import SbatchOptions

    if (seconds := parsing.duration(longest, "--time")) <= 0:
        raise BadInput(f"--time takes a duration such as 30m, 4h or 1:30:00, not {longest!r}")
    if longest.isdecimal():
        complain(f"--time {longest} is in seconds here; for Slurm's minutes, write {longest}m")
    sbatch = SbatchOptions(arguments)
    time = 60.0 * min(math.ceil(seconds / 60), LONGEST_TIME // 60)
    plan = _with_workers(Plan("slurm", most, Offer(), (), arguments, time=time, nodes=sbatch.nodes), given)
    gpus = sbatch.gpus if plan.offer.gpus is None else plan.offer.gpus
    offer = replace(plan.offer, slots=plan.offer.slots or sbatch.slots, gpus=gpus)
    _add(replace(plan, offer=offer), given["dry_run"])


@add.command(cls=_EndsWithArguments)
@click.option("--max", "most", type=_most, metavar="N", help="Hosts in use at once [all].")
@_plan_options
@click.argument("hosts", nargs=-1, required=True, metavar="HOST... [-- SSH_ARGS]")
def ssh(most: int | None, hosts: tuple[str, ...], arguments: tuple[str, ...], **given: Any) -> None:
    """Start a worker on each of these hosts while jobs wait for one.

    The distributor runs ssh, which must need no password. A worker leaves after an --idle-timeout of 1m.

    \b
      actorsched alloc add ssh box1 box2 me@box3
      actorsched alloc add ssh gpu1 gpu2 --setup 'source ~/venv/bin/activate' -- -p 2222
    """
    names = tuple(dict.fromkeys(name for word in hosts for name in word.replace(",", " ").split()))
    if (wrong := next((name for name in names or hosts if not _HOST.fullmatch(name)), None)) is not None:
        raise BadInput(f"{wrong!r} is no host; give names such as box1, me@box1 or ssh://box1:2222")
    if len(names) > MOST_ALLOCATIONS:
        raise BadInput(f"an allocator takes at most {MOST_ALLOCATIONS:,} hosts; add another for the rest")
    if arguments and not arguments[0].startswith("-"):
        raise BadInput(f"after the -- come options for ssh, such as -p 2222, not {arguments[0]!r}")
    plan = Plan("ssh", min(most or len(names), len(names)), Offer(), (), arguments, hosts=names)
    _add(_with_workers(plan, given), given["dry_run"])


def _with_workers(plan: Plan, given: dict[str, Any]) -> Plan:
    if given["idle_timeout"] is None:
        given["idle_timeout"] = IDLE_TIMEOUT
    config = worker_config(Locator(), given)
    together_after = config.idle_timeout if plan.nodes > 1 else None
    if together_after is not None:
        given["idle_timeout"] = display.duration(min(LONGEST_TIME, SPARE_IDLE_TIMEOUTS * together_after))
    offer = Offer(
        slots=given["slots"],
        memory=None if given["memory"] is None else config.memory,
        gpus=given["gpus"] if given["gpu_ids"] is None else len(given["gpu_ids"].split(",")),
        labels=config.labels,
        time_limit=config.time_limit,
        retire_after=config.starts_left,
        name=given["name"],
    )
    options = tuple(arguments_for(nodes.worker, given))
    setup = tuple(script.replace("\r\n", "\n").strip("\ufeff\r") for script in given["setup"])
    if (program := given["program"]) is not None and not program.strip():
        raise BadInput("--program takes a command, such as ~/venv/bin/actorsched, and it is empty")
    if max(map(len, [*options, *plan.arguments, *setup, program or ""])) > LONGEST_TEXT:
        raise BadInput(f"an option takes at most {LONGEST_TEXT:,} characters; put a long script in a file")
    start = {
        "worker_options": options,
        "setup": setup,
        "program": program,
        "cwd": os.fsdecode(current_folder()),
    }
    return replace(plan, offer=offer, idle_timeout=together_after, **start)


def _add(plan: Plan, dry_run: bool) -> None:
    if dry_run:
        from actorsched.nodes.distributor.allocators.backends import systems

        allocator = AllocatorInfo(0, "00000000", plan, None, Progress())
        allocation = Allocation(f"{allocator.key}-1", plan.hosts[0] if plan.hosts else "", plan.time, 0.0)
        script = systems.batch_system(allocator, state_folder(given_folder())).script(allocation)
        sys.stdout.buffer.write(os.fsencode(script))
        return
    added = connect().ask(AddAllocator(plan), AllocatorAdded)
    print(added.id)
    if not added.is_new:
        complain(f"allocator {added.id} is just like that, so no other was added")


@alloc.command()
@click.argument("allocators", nargs=-1, type=click.IntRange(1, LARGEST_COUNT), metavar="[IDS]")
@click.option("--all", "everything", is_flag=True, help="Every allocator.")
@click.option("--now", is_flag=True, help="Also evict the jobs on its workers; they are requeued for free.")
@folder_option
def remove(allocators: tuple[int, ...], everything: bool, now: bool) -> None:
    """Remove allocators, and give their allocations back.

    A busy worker first finishes what it runs. With only one allocator, its id may be left out.

    \b
      actorsched alloc remove 2
      actorsched alloc remove --all --now
    """
    remote = connect()
    known = [allocator.id for allocator in remote.allocators()]
    if allocators and everything:
        raise BadInput("give either ids or --all")
    if not (allocators or everything or len(known) == 1):
        raise BadInput("say which allocators: their ids from `actorsched alloc list`, or --all")
    if unknown := [number for number in allocators if number not in known]:
        raise BadInput(f"there is no allocator {unknown[0]}; `actorsched alloc list` shows them")
    for number in dict.fromkeys(allocators or known):
        request = RemoveAllocator(number, Removal.NOW if now else Removal.WHEN_IDLE)
        live = remote.ask(request, Allocators).allocators[0].live
        when = "now" if now else "now, or if busy, once their jobs have ended"
        print(f"removed allocator {number}" + (f"; its allocations are given back {when}" if live else ""))


@alloc.command("list")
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
