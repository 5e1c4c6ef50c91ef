"""The entry point: it gathers the commands, and turns each error into a sentence and an exit code."""

import contextlib
import os
import signal
import sys
from typing import NoReturn

import click

from actorsched.cli import changing, inspecting, logs, nodes, submitting, waiting
from actorsched.cli.common import complain, folder_option
from actorsched.nodes.protocol.errors import ActorschedError, BadInput

SECTIONS = {
    "Run jobs": [submitting.run, submitting.submit, waiting.wait],
    "Look": [inspecting.status, inspecting.jobs, inspecting.show, logs.logs, inspecting.workers],
    "Change": [changing.cancel, changing.hold, changing.release, changing.update, changing.forget],
    "Run the cluster": [
        nodes.up,
        nodes.down,
        nodes.distributor,
        nodes.worker,
        nodes.join_string,
        nodes.salvage,
    ],
}


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{it.name:11}", it.get_short_help_str(64)) for it in commands])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.Abort from None
        except BrokenPipeError:  # As `| head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE


@click.group(
    cls=_Sections,
    commands=[command for commands in SECTIONS.values() for command in commands],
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
    try:
        code = cli.main(prog_name="actorsched", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = BadInput.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "actorsched"
        complain(f"{error.format_message()} See `{command} --help`.")
        code = BadInput.exit_code
    except ActorschedError as error:
        if str(error):
            complain(str(error))
        code = error.exit_code
    except click.Abort:
        code = 128 + signal.SIGINT
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
        sys.exit(code)
    os._exit(128 + signal.SIGPIPE)
