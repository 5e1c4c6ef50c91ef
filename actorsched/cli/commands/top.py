"""`top`."""

import sys

import click

from actorsched.cli.common import connect, folder_option, json_option
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, takes_codes
from actorsched.client.remote import Remote
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol.errors import BadInput


@click.command()
@click.option("--interval", default="1s", metavar="DURATION", help="Between updates [1s].")
@click.option("--once", is_flag=True, help="Print one frame and exit, as it does in a pipe.")
@json_option
@folder_option
def top(interval: str, once: bool, as_json: bool) -> None:
    """Watch workers, GPUs, the queue, failures and events.

    Press w, g, j, f or e to give one of them the whole screen, the arrows to scroll it, and q to quit.

    \b
      actorsched top
      actorsched top --interval 10s
    """
    from actorsched.cli.views import top_panels, top_terminal, top_view

    if (pause := parsing.duration(interval, "--interval")) < 0.1:
        raise BadInput("--interval takes 100ms or more")
    remote = connect()
    data = top_panels.TopData.take(remote)
    if as_json:
        display.as_json(data.as_json())
    elif once or not takes_codes(sys.stdout):
        display.write(top_view.still(Screen.of(sys.stdout), data))
    else:
        top_terminal.watch(Remote(remote.locator, patience=0), data, pause)
