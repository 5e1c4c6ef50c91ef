"""`workers`, `drain`, `resume`, `retire` and `move`."""

import math
import sys
import time

import click

from actorsched.cli import completers
from actorsched.cli.common import (
    TIMED_OUT,
    complain,
    connect,
    folder_option,
    job_argument,
    json_option,
    limit_option,
)
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import PLAIN, Screen, joined
from actorsched.cli.terminal.tables import Row
from actorsched.cli.views import worker_rows
from actorsched.client.remote import Remote
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.messages.cluster import Affected, Drain, Move, Resume, RetireWorker, WorkerInfo
from actorsched.nodes.protocol.messages.health import LONGEST_REASON
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.wording import plural


@click.command()
@click.option("--wait", "wanted", type=click.IntRange(0), metavar="N", help="First wait until N are ready.")
@click.option("--timeout", metavar="DURATION", help="Give up waiting after this long, and exit 124.")
@limit_option
@json_option
@folder_option
def workers(wanted: int | None, timeout: str | None, limit: int | None, as_json: bool) -> int:
    """List the workers, their GPUs and their load.

    \b
      actorsched workers
      actorsched workers --wait 4 --timeout 10m
    """
    if timeout is not None and wanted is None:
        raise BadInput("--timeout goes with --wait, as in `actorsched workers --wait 4 --timeout 10m`")
    patience = math.inf if timeout is None else parsing.duration(timeout, "--timeout")
    found = connect().workers() if wanted is None else _await_workers(connect(patience=0), wanted, patience)
    if found is None:
        missing = plural(wanted or 0, "ready worker")
        complain(f"still waiting for {missing} after {display.duration(patience)}")
        return TIMED_OUT
    if as_json:
        display.as_json_list(map(worker_rows.fields, sorted(found, key=worker_rows.by_name)[: limit or None]))
    elif found:
        _print_workers(found, limit)
    elif connect().allocators():
        complain("no workers at present; `actorsched alloc list` shows what the allocators are doing")
    else:
        complain("no workers; start one with `actorsched worker`")
    return 0


def _await_workers(remote: Remote, wanted: int, patience: float) -> list[WorkerInfo] | None:
    """It also waits for the distributor, which a script has often started just before."""
    began, complained = time.monotonic(), False
    remote.deadline = began + patience
    while True:
        try:
            found = remote.workers()
            if sum(worker.state == "ready" for worker in found) >= wanted:
                return found
        except NoDistributor as error:
            if time.monotonic() - began >= (patience if remote.was_there else min(patience, 10.0)):
                raise
            if not complained and time.monotonic() - began > 2:
                complained = True
                complain(f"waiting: {error}")
        if (waited := time.monotonic() - began) >= patience:
            return None
        time.sleep(min(1.0, 0.02 + waited / 20))


def _print_workers(found: list[WorkerInfo], limit: int | None) -> None:
    """If there are too many, those that need a look are chosen."""
    screen, urgent = Screen.of(sys.stdout), worker_rows.by_urgency(found)
    limit = (display.usual_limit(screen) if limit is None else limit) or None
    shown = sorted(urgent[:limit], key=worker_rows.by_name)
    header = "NAME", "STATE", "SLOTS", "GPUS", "CPU", "MEMORY", "RESERVED", "LEFT", "DETAILS", "REASON"
    display.table(header, (_worker_row(worker, screen) for worker in shown), prose=2, optional=("RESERVED",))
    gpus = [(worker, gpu) for worker in sorted(found, key=worker_rows.by_name) for gpu in worker.gpus]
    chosen = sorted(sorted(range(len(gpus)), key=lambda at: gpus[at][1].state == "ready")[:limit])
    if gpus:
        print()
        display.table(
            worker_rows.GPU_HEADER,
            (worker_rows.gpu_row(screen, gpus[at]) for at in chosen),
            optional=("MODEL",),
        )
    rest = [f"{worker_rows.states(urgent[limit:], PLAIN)}"] if len(shown) < len(found) else []
    rest += [plural(len(gpus) - len(chosen), "GPU")] if len(chosen) < len(gpus) else []
    if rest:
        sys.stdout.flush()
        complain(f"not listed: {', and '.join(rest)}; -n 0 lists all")


def _worker_row(worker: WorkerInfo, screen: Screen) -> Row:
    host = None if worker.host.partition(".")[0] in worker.name else f"on {worker.host}"
    labels = f"label{'s' * (len(worker.labels) > 1)} {','.join(worker.labels)}" if worker.labels else None
    details = joined(", ", [host, worker.allocation and f"Slurm job {worker.allocation}", labels])
    reserved = display.share(worker.memory_reserved or None, worker.memory)
    use = (
        worker_rows.slots(worker),
        worker_rows.gpus(worker),
        *worker_rows.load(worker),
        reserved,
        worker_rows.time_left(worker),
    )
    return worker.name, screen.state(worker.state), *use, details, worker.reason


_worker_argument = click.argument("worker", shell_complete=completers.workers)
_gpu_option = click.option("--gpu", metavar="I", help="Only this GPU, by its index or UUID.")


@click.command()
@_worker_argument
@_gpu_option
@click.option("--now", is_flag=True, help="Also evict what runs there; it is requeued for free.")
@click.option("--reason", metavar="TEXT", help="Why, for whoever looks at `workers`.")
@folder_option
def drain(worker: str, gpu: str | None, now: bool, reason: str | None) -> None:
    """Place no more jobs on a worker, or on one GPU, until `resume`.

    It holds through restarts and reboots, for every worker of that name on that host.

    \b
      actorsched drain node7 --reason 'new disk'
      actorsched drain node7 --gpu 2 --now
    """
    if reason is not None and len(reason) > LONGEST_REASON:
        raise BadInput(f"--reason takes at most {LONGEST_REASON:,} characters")
    running = connect().ask(Drain(_name(worker), gpu, now, reason), Affected).running
    jobs = plural(running, "running job")
    note = "" if not running else f"; evicting {jobs}" if now else f"; {jobs} may finish"
    print(f"drained {_place(worker, gpu)}{note}")


@click.command()
@_worker_argument
@_gpu_option
@folder_option
def resume(worker: str, gpu: str | None) -> None:
    """Put a drained worker, with its GPUs, back in use.

    \b
      actorsched resume node7
      actorsched resume node7 --gpu 2
    """
    changed = connect().ask(Resume(_name(worker), gpu), Affected).changed
    print(f"resumed {_place(worker, gpu)}" if changed else f"{_place(worker, gpu)} was not drained")


@click.command()
@_worker_argument
@folder_option
def retire(worker: str) -> None:
    """Have a worker finish what it runs, and exit.

    \b
      actorsched retire node7
    """
    running = connect().ask(RetireWorker(_name(worker)), Affected).running
    when = f"after its {plural(running, 'running job')}" if running else "now"
    print(f"{_place(worker, None)} leaves {when}")


@click.command()
@job_argument
@click.option(
    "--to", metavar="WORKER", shell_complete=completers.workers, help="Where to [any other worker]."
)
@folder_option
def move(job: str, to: str | None) -> None:
    """Evict a running job, and start it again on another worker.

    It gets its --evict-signal and --grace, uses no retry, and finds its checkpoint there.

    \b
      actorsched move 12
      actorsched move 12.7 --to node3
    """
    first, last = ids.parse(job)
    if first != last and (first, last) != ids.whole(first >> ids.BITS):
        raise BadInput(f"give one job, not a range; `actorsched jobs {job} --state running` lists those")
    connect().ask(Move(last, None if to is None else _name(to)), Affected)
    print(f"moving job {job}" + ("" if to is None else f" to {_place(to, None)}"))


def _name(worker: str) -> str:
    if not 0 < len(worker) <= 256:
        raise BadInput(f"there is no worker {worker[:40]!r}; `actorsched workers` lists them")
    return worker


def _place(worker: str, gpu: str | None) -> str:
    return printable(f"worker {worker}" if gpu is None else f"GPU {gpu} of worker {worker}")
