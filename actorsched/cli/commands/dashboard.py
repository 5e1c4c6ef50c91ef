"""`dashboard`."""

import socket
import sys

import click

from actorsched.cli.common import connect, folder_option


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="P", help="Listen here [a free one]."
)
@folder_option
def dashboard(port: int) -> None:
    """Serve a live page of the cluster to your browser.

    It prints the page's address, which works only on this machine, and runs until Ctrl-C. The key in the
    address is new each time, and whoever has it can read and cancel your jobs.

    \b
      actorsched dashboard
      actorsched dashboard --port 8700
    """
    remote = connect()
    remote.open()  # A missing distributor is then an error here, and not an empty page.
    remote.close()

    import asyncio

    from actorsched.dashboard import server

    page, listener = server.Dashboard(remote.locator), server.listen(port)
    port = listener.getsockname()[1]
    print(f"http://127.0.0.1:{port}/{page.key}/", flush=True)
    if sys.stderr.isatty():
        tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
        print(f"Ctrl-C stops it. If your browser is on another machine, run there: {tunnel}", file=sys.stderr)
    asyncio.run(page.serve(listener))
