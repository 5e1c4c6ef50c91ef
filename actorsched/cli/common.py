"""The options that several commands share, and their way to the distributor."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import reduce, wraps
from typing import Any

import click

from actorsched.cli import completers
from actorsched.cli.terminal.last_line import last_line
from actorsched.client.remote import Remote
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import LARGEST_COUNT
from actorsched.nodes.protocol.transport.access import Locator

TIMED_OUT = 124

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Terminated(KeyboardInterrupt):
    """This is SIGTERM, in a command that cleans up after it as it does after Ctrl-C."""


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda done, decorator: decorator(done), reversed(decorators), command)


def _remember_folder(context: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder is not None:
        context.meta["folder"] = folder


folder_option = click.option(
    "--dir",
    metavar="FOLDER",
    expose_value=False,
    shell_complete=completers.files,
    callback=_remember_folder,
    help="The state folder [$ACTORSCHED_DIR, or ~/.local/state/actorsched].",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    callback=lambda context, option, limit: limit and min(limit, LARGEST_COUNT),
    metavar="N",
    help="At most N lines; 0 is all [a terminal gets 50].",
)
job_argument = click.argument("job", shell_complete=completers.jobs)

scheduling_options = together(
    click.option("--slots", type=int, metavar="N", help="Slots (CPUs) that the job takes [1]."),
    click.option("--gpus", metavar="N", help="GPUs that it takes, or a share of one such as 0.5 [0]."),
    click.option("--memory", metavar="SIZE", help="Reserve this much, such as 4G, and stop it past that."),
    click.option(
        "--on",
        multiple=True,
        metavar="LABEL",
        shell_complete=completers.labels,
        callback=lambda context, option, labels: labels or None,
        help="Only on a worker with this label; may be repeated.",
    ),
    click.option("--time", metavar="DURATION", help="Stop and fail the job after this long, such as 2h."),
    click.option("--priority", type=int, metavar="N", help="Higher runs first [0]."),
    click.option("--retries", type=int, metavar="N", help="Further tries after a failure [0]."),
    click.option("--once", is_flag=True, default=None, help="Never start it twice, even after a loss."),
    click.option("--max-running", type=int, metavar="N", help="Members of an array that may run at once."),
    click.option("--grace", metavar="DURATION", help="From the signal to the kill, when stopped [30s]."),
    click.option("--evict-signal", metavar="SIGNAL", help="Sent when its worker has to leave [TERM]."),
)


def given_folder() -> str | None:
    folder: str | None = click.get_current_context().meta.get("folder")
    return folder


def connect(locator: Locator | None = None, patience: float = 30.0) -> Remote:
    remote = Remote(
        locator or Locator.choose(given_folder()),
        patience,
        on_outage=lambda: complain("the distributor is away; waiting for it to come back"),
    )
    click.get_current_context().call_on_close(remote.close)
    return remote


@contextlib.contextmanager
def suggesting_local() -> Iterator[None]:
    """It is for a command that has `--local`, and was not given it."""
    try:
        yield
    except NoDistributor as error:
        raise NoDistributor(f"{error}, or add --local for a temporary one") from None


def selects_jobs(required: bool = True) -> Decorator:
    """It gives the command JOBS and the filters, as one argument `selection`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.argument("jobs", nargs=-1, metavar="[JOBS]", shell_complete=completers.jobs)
        @click.option(
            "--state",
            "states",
            metavar="S",
            shell_complete=completers.states,
            multiple=True,
            help="Only jobs in these states: S,S.",
        )
        @click.option(
            "--name",
            metavar="GLOB",
            shell_complete=completers.names,
            help="Only jobs whose name matches, as in 'train-*'.",
        )
        @click.option("--all", "everything", is_flag=True, help="Every job.")
        @wraps(command)
        def select(
            jobs: tuple[str, ...], states: tuple[str, ...], name: str | None, everything: bool, **rest: Any
        ) -> Any:
            if required and not (jobs or states or name is not None or everything):
                raise BadInput("say which jobs: ids such as 12 or 10-20, --state, --name or --all")
            if jobs and everything:
                raise BadInput("give either job ids or --all")
            intervals = tuple(ids.parse(part) for word in jobs for part in word.split(","))
            wanted = parsing.states(states)
            return command(selection=Selection(intervals or (ids.EVERYTHING,), wanted, name), **rest)

        return select

    return decorate


def one_submission(selection: Selection) -> ids.Interval | None:
    """It gives the interval, if the selection only names a job, an array, or some members of one."""
    match selection:
        case Selection([(first, last)], (), None) if first >> ids.BITS == last >> ids.BITS:
            return first, last
    return None


def complain(text: str) -> None:
    last_line.clear()
    print("actorsched:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)
