"""`run`."""

import contextlib
import math
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import click

from actorsched.cli.commands.submit import COMMAND_FOLLOWS, IN_DOUBT, with_snapshot
from actorsched.cli.common import Terminated, complain, connect, suggesting_local
from actorsched.cli.job_options import as_keywords, job_options
from actorsched.cli.views import job_output
from actorsched.cli.views.progress import REDRAW_EVERY, ProgressLine
from actorsched.client.remote import Remote
from actorsched.client.submitting import keywords, submission
from actorsched.client.submitting.environment import packed_environment
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput, NoDistributor
from actorsched.nodes.protocol.messages.requests import Change, Cursor, ReadOutput, Selection, Verb
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT
from actorsched.nodes.protocol.specs import Options, Submission

_WORKER_POLL = 0.02


@click.command(context_settings=COMMAND_FOLLOWS)
@click.option("--local", is_flag=True, help="Bring a temporary distributor and worker on this machine.")
@job_options
def run(local: bool, command: tuple[str, ...], **options: Any) -> int:
    """Run a command as a job: print its output, exit with its code.

    An array's output is printed member by member, in order. Ctrl-C cancels the job.

    \b
      actorsched run --slots 4 -- make -j4
      actorsched run --local --array 1-4 -- echo hello {index}
    """
    new = submission.build(command, given := as_keywords(command, options))
    signal.signal(signal.SIGTERM, _interrupt)
    if not local:
        with suggesting_local():
            return _run(connect(patience=math.inf), new, given)
    from actorsched.client.local import TemporaryCluster

    with contextlib.closing(TemporaryCluster(_local_worker_for(new), fork=True)) as cluster:
        remote = connect(cluster.locator)
        if new.options.gpus or new.options.labels:
            _refuse_misfit(remote, new.options)
        return _run(remote, new, given, is_local=True)


def _refuse_misfit(remote: Remote, options: Options) -> None:
    """Only the local worker knows its GPUs, once it has probed them. No other worker will come."""
    while not (workers := [candidate for candidate in remote.workers() if candidate.state != "starting"]):
        time.sleep(_WORKER_POLL)
    worker = workers[0]
    if missing := [label for label in options.labels if label not in worker.labels]:
        raise BadInput(f"the worker of a --local cluster has no label {missing[0]!r}; leave out --on")
    if (usable := sum(gpu.state != "drained" for gpu in worker.gpus)) < options.gpus:
        fault = next((f" ({gpu.reason})" for gpu in worker.gpus if gpu.state == "drained"), "")
        raise BadInput(
            f"--gpus {options.gpus:g} is more than the {usable} that can be used here{fault}; ask for fewer"
        )


def _local_worker_for(new: Submission) -> list[str]:
    """It returns its options. It refuses a job that it could never start."""
    from actorsched.nodes.worker.capacity import usable_cpus, usable_memory

    if new.hold:
        raise BadInput("nobody could release a job that is held in a --local cluster; leave out --hold")
    if new.after or new.after_any:
        raise BadInput("a --local cluster has no other job to wait for; leave out --local, or the --after")
    if (new.options.memory or 0) > (memory := usable_memory()):
        raise BadInput(f"--memory is more than the {memory >> 20}M that may be used here; ask for less")
    return ["--slots", str(max(usable_cpus(), new.options.slots))]


def _run(remote: Remote, new: Submission, given: keywords.JobOptions, is_local: bool = False) -> int:
    remote.open()
    interval = None
    try:
        # Ctrl-C is put off, or we might have a job and no id to cancel it by.
        with with_snapshot(new, packed_environment(), given) as prepared, _ctrl_c_put_off():
            interval = remote.submit(*prepared)
        selection = Selection((interval,))
        with ProgressLine(remote, selection, prints_output=True, is_local=is_local) as progress:
            pause = REDRAW_EVERY if progress.is_drawn else 2.5
            first, last = interval
            request = ReadOutput(Cursor(first), last, (STDOUT, STDERR), follow=True, timeout=pause)
            chunks = remote.output(request, on_page=progress.tick)
            whole = job_output.copy(chunks, {STDOUT: sys.stdout.buffer, STDERR: sys.stderr.buffer})
    except ActorschedError:
        raise
    except (KeyboardInterrupt, OSError) as error:  # An OSError means that nobody takes the output any more.
        if interval is not None:
            _cancel(remote, interval, quietly=isinstance(error, BrokenPipeError), and_wait=not is_local)
        raise
    if not progress.conclude(remote.count(selection)):
        return 0 if whole else 1
    status = remote.show(interval).info.status if new.members is None else None
    return 1 if not status else status if status > 0 else 128 - status


def _cancel(remote: Remote, interval: ids.Interval, quietly: bool, and_wait: bool) -> None:
    job, selection = ids.show_interval(interval), Selection((interval,))
    try:
        remote.change(Change(Verb.CANCEL, selection))
    except (KeyboardInterrupt, NoDistributor):
        complain(f"job {job} may go on; `actorsched cancel {job}` stops it")
        raise
    if not quietly:
        complain(f"cancelled job {job}")
    if not remote.wait(selection, 1.0) and and_wait and not quietly:
        complain(
            "waiting for it to stop; after another Ctrl-C it is still killed when its grace time is over"
        )
        remote.wait(selection)


def _interrupt(number: int, _: object = None) -> NoReturn:
    raise Terminated if number == signal.SIGTERM else KeyboardInterrupt


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """The first Ctrl-C takes effect at the end of the block; a second one at once."""
    pressed = 0

    def put_off(number: int, _: object) -> None:
        nonlocal pressed
        if pressed:
            complain(IN_DOUBT)
            _interrupt(number)
        pressed = number

    heeded = [
        number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) is not signal.SIG_IGN
    ]
    handlers = {number: signal.signal(number, put_off) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if pressed:
        _interrupt(pressed)
