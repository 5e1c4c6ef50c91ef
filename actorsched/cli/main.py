"""The entry point: it gathers the commands, and turns each error into a sentence and an exit code."""

import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from itertools import chain
from typing import NoReturn

import click

from actorsched.cli.common import Terminated, complain, folder_option
from actorsched.nodes.protocol.errors import ActorschedError, BadInput

SECTIONS = {
    "Run jobs": ["run.run", "submit.submit", "submit.clone", "wait.wait", "dag.dag"],
    "Look": [
        "status.status",
        "jobs.jobs",
        "show.show",
        "logs.logs",
        "why.why",
        "workers.workers",
        "top.top",
        "events.events",
        "dashboard.dashboard",
    ],
    "Change": [
        "change.cancel",
        "change.hold",
        "change.release",
        "change.update",
        "change.retry",
        "change.forget",
    ],
    "From inside a job": ["inside.checkpoint", "inside.fault"],
    "Steer workers": ["workers.drain", "workers.resume", "workers.retire", "workers.move"],
    "Run the cluster": [
        "nodes.up",
        "nodes.down",
        "nodes.distributor",
        "nodes.worker",
        "alloc.alloc",
        "nodes.join_string",
        "nodes.salvage",
        "completion.completion",
    ],
}


class _LazyCommands(Mapping[str, click.Command]):
    """It loads each when it is asked for, so that no command waits for the modules of the others."""

    def __init__(self, places: Iterable[str]) -> None:
        self._places = {place.partition(".")[2].replace("_", "-"): place for place in places}

    def __getitem__(self, name: str) -> click.Command:
        module, function = self._places[name].split(".")
        command: click.Command = getattr(import_module(f"actorsched.cli.commands.{module}"), function)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, places in SECTIONS.items():
            commands = _LazyCommands(places).values()
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{command.name:11}", command.get_short_help_str(64)) for command in commands]
                )

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            _die_by(_signal_of(interrupt))
        except BrokenPipeError:  # The reader has left, as `| head` does.
            _die_by(signal.SIGPIPE)


@click.group(
    cls=_Sections,
    commands=_LazyCommands(chain(*SECTIONS.values())),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@folder_option
@click.version_option(package_name="actorsched", message="actorsched %(version)s")
def cli() -> None:
    """A job scheduler that never loses a job.

    \b
      actorsched run --local --array 1-4 -- echo hello {index}
      actorsched up --slots 4
      actorsched submit -- python train.py
    """


def main() -> NoReturn:
    _prepare_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If a parent left it ignored, exit codes would be lost.
    sys.unraisablehook = _repeat_lost_interrupt
    try:
        code = _run()
        sys.stdout.flush()
    except (click.Abort, KeyboardInterrupt):
        _die_by(signal.SIGINT)
    except BrokenPipeError:
        _die_by(signal.SIGPIPE)
    except OSError as error:  # The disk may be full under `> file`.
        with contextlib.suppress(OSError):
            complain(f"{error.filename or 'cannot write the output'}: {error.strerror or error}")
        os._exit(1)  # A normal exit would try to write the rest again.
    gc.freeze()  # It spares the exit a tenth of a quick command's time.
    sys.exit(code)


def _run() -> int:
    try:
        return cli.main(prog_name="actorsched", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BadInput.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "actorsched"
        message = error.format_message()
        complain(f"{message}{'.' * (not message.endswith(('.', '?', '?)')))} See `{command} --help`.")
        return BadInput.exit_code
    except ActorschedError as error:
        if str(error):
            complain(str(error))
        return error.exit_code


def _prepare_streams() -> None:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # It was closed, and a socket must not get its number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    if isinstance(sys.stderr, io.TextIOWrapper):
        # Under $PYTHONUNBUFFERED a line would go out in pieces, which mix in the log that nodes share.
        sys.stderr.reconfigure(line_buffering=True, write_through=False)


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what is raised in a finalizer, which any import or abandoned generator may be running."""
    if not isinstance(lost.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
        return
    import threading

    # The signal is delayed, or it would be raised here and dropped again.
    threading.Timer(0.05, os.kill, (os.getpid(), _signal_of(lost.exc_value))).start()


def _signal_of(interrupt: KeyboardInterrupt) -> signal.Signals:
    return signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT


def _die_by(number: signal.Signals) -> NoReturn:
    """A shell breaks out of its loop or script only if the signal killed us, not if we exit with 130."""
    signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    signal.raise_signal(number)
    os._exit(128 + number)  # It is blocked, or we are a container's first process.
