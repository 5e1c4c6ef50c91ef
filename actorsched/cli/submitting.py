"""`submit` and `run`."""

import contextlib
import math
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from actorsched.cli import logs, waiting
from actorsched.cli.common import complain, connect, folder_option, scheduling_options, together
from actorsched.client import submission
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.requests import Change, Cursor, ReadOutput, Selection, Verb
from actorsched.nodes.protocol.specs import Submission
from actorsched.nodes.protocol.work import STDERR, STDOUT

_COMMAND_FOLLOWS = {"allow_interspersed_args": False}

job_options = together(
    click.option("--name", help="A label for lists and filters [the program's name]."),
    scheduling_options,
    click.option("--hold", is_flag=True, help="Do not start it until it is released."),
    click.option("--cwd", metavar="FOLDER", help="Where it runs [here]."),
    click.option("--env", multiple=True, metavar="K=V", help="Set a variable, on top of yours."),
    click.option("--output", metavar="PATH", help="Write stdout there; takes {id} and {attempt} too."),
    click.option("--error", metavar="PATH", help="The same for stderr."),
    click.option("--shell", is_flag=True, help="Run the command as a script of /bin/sh."),
    click.option("--array", metavar="INDICES", help="A job for each {index} of 1-100, 1,5,9 or 0-99:10."),
    click.option("--each-line", metavar="FILE", help="A job for each {line} of the file; - is stdin."),
    click.option("--commands", metavar="FILE", help="A job for each shell command in the file."),
    folder_option,
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
)


@click.command(context_settings=_COMMAND_FOLLOWS)
@job_options
def submit(command: tuple[str, ...], **options: Any) -> None:
    """Queue a command, and print its id once it is safe on disk.

    \b
      actorsched submit -- python train.py --lr 0.1
      actorsched submit --array 1-100 --retries 2 -- ./simulate --seed {index}
      ls *.wav | actorsched submit --each-line - -- flac {line}
    """
    new, remote = _build(command, options), connect()
    remote.open()
    try:
        print(ids.show_interval(remote.submit(new)))
    except KeyboardInterrupt:
        complain("interrupted; the job may have been submitted, which `actorsched jobs` would show")
        raise
    if not os.path.isdir(new.spec.cwd):
        complain(f"there is no folder {new.spec.cwd} here; the job fails unless its worker has one")


@click.command(context_settings=_COMMAND_FOLLOWS)
@click.option("--local", is_flag=True, help="Bring a temporary distributor and worker on this machine.")
@job_options
def run(local: bool, command: tuple[str, ...], **options: Any) -> int:
    """Run a command as a job: print its output, exit with its code.

    An array's output is printed member by member, in order. Ctrl-C cancels the job.

    \b
      actorsched run --slots 4 -- make -j4
      actorsched run --local --array 1-4 -- echo hello {index}
    """
    new = _build(command, options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not local:
        return _run(connect(patience=math.inf), new)
    if new.hold:
        raise BadInput("nobody could release a job that is held in a --local cluster; leave out --hold")
    from actorsched.client.local import TemporaryCluster
    from actorsched.nodes.worker.config import usable_cpus

    with contextlib.closing(
        TemporaryCluster(["--slots", str(max(usable_cpus(), new.options.slots))])
    ) as cluster:
        return _run(connect(cluster.locator), new, is_local=True)


def _build(command: tuple[str, ...], options: dict[str, Any]) -> Submission:
    for pair in options["env"]:
        if "=" not in pair:
            raise BadInput(f"--env takes NAME=VALUE, not {pair!r}")
    given: Any = options | {"env": dict(pair.split("=", 1) for pair in options["env"])}
    return submission.build(command, given)


def _run(remote: Remote, new: Submission, is_local: bool = False) -> int:
    remote.open()
    interval = None
    try:
        with _ctrl_c_put_off():  # Or we might have a job and no id to cancel it by.
            interval = remote.submit(new)
        selection = Selection((interval,))
        request = ReadOutput(Cursor(interval[0]), interval[1], (1, 2), follow=True, timeout=2.5)
        chunks = remote.output(request, on_quiet=waiting.mention_obstacle(remote, selection))
        whole = logs.copy(chunks, {STDOUT: sys.stdout.buffer, STDERR: sys.stderr.buffer})
    except (KeyboardInterrupt, BrokenPipeError) as error:
        if interval is not None:
            _cancel(remote, interval, quietly=isinstance(error, BrokenPipeError), and_wait=not is_local)
        raise
    if not waiting.report_failures(remote, selection, remote.count(selection), can_list=not is_local):
        return 0 if whole else 1
    status = remote.show(interval).info.status if new.members is None else None
    return 1 if not status else status if status > 0 else 128 - status


def _cancel(remote: Remote, interval: ids.Interval, quietly: bool, and_wait: bool) -> None:
    job, selection = ids.show_interval(interval), Selection((interval,))
    try:
        remote.change(Change(Verb.CANCEL, selection))
    except KeyboardInterrupt:
        complain(f"job {job} may go on; `actorsched cancel {job}` stops it")
        raise
    if not quietly:
        complain(f"cancelled job {job}")
    if not remote.wait(selection, 1.0) and and_wait and not quietly:
        complain(
            "waiting for it to stop; after another Ctrl-C it is still killed when its grace time is over"
        )
        remote.wait(selection)


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """The first Ctrl-C takes effect at the end of the block; a second one at once."""
    pressed = False

    def put_off(*_: object) -> None:
        nonlocal pressed
        if pressed:
            complain("interrupted; the job may have been submitted, which `actorsched jobs` would show")
            raise KeyboardInterrupt
        pressed = True

    handlers = {number: signal.signal(number, put_off) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if pressed:
        raise KeyboardInterrupt
