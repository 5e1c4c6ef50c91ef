"""`distributor`, `worker`, `up`, `down`, `join-string` and `salvage`."""

import contextlib
import gc
import os
import shlex
from collections.abc import Iterator
from typing import Any

import click

from actorsched.cli.common import complain, folder_option, given_folder, together
from actorsched.cli.worker_options import arguments_for, worker_config, worker_options
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.work import LONGEST_LEASE, SHORTEST_LEASE
from actorsched.nodes.protocol.transport.access import Locator, state_folder
from actorsched.nodes.protocol.up_files import LOG_FILE, is_up

distributor_options = together(
    click.option("--host", metavar="H", help="The address to listen on [all]."),
    click.option(
        "--port", type=click.IntRange(0, 65535), metavar="P", help="Its port [the last, or a free one]."
    ),
    click.option(
        "--order", metavar="ORDER", help="Within a priority: fifo, shortest or module:function [fifo]."
    ),
    click.option(
        "--lease", metavar="DURATION", help="The least wait before a silent worker's jobs move [8s]."
    ),
    click.option(
        "--notify", metavar="CMD", help="Gets each drain, loss and failed workflow as JSON on stdin."
    ),
)


@click.command()
@distributor_options
@click.option("--standby", is_flag=True, help="Wait, and take over when the folder's distributor stops.")
@folder_option
def distributor(
    host: str | None,
    port: int | None,
    order: str | None,
    lease: str | None,
    notify: str | None,
    standby: bool,
) -> None:
    """Hold the queue, in the foreground.

    \b
      actorsched distributor
      actorsched distributor --port 7600 --order shortest
    """
    with _loading_a_node():
        from actorsched.nodes.distributor import main, sort_keys
        from actorsched.nodes.distributor.config import DistributorConfig

    seconds = DistributorConfig.lease if lease is None else parsing.duration(lease, "--lease")
    if not SHORTEST_LEASE <= seconds <= LONGEST_LEASE:
        raise BadInput(f"--lease is from 1s to 5m, not {lease}")
    folder, sort_key = state_folder(given_folder()), sort_keys.load(order or "fifo")
    main.run(DistributorConfig(folder, host, port, sort_key, seconds, standby, notify=notify))


@contextlib.contextmanager
def _loading_a_node() -> Iterator[None]:
    gc.disable()  # Loading makes no garbage.
    from actorsched.nodes import daemon

    daemon.load_aiohttp()
    yield
    gc.freeze()
    gc.enable()


@click.command()
@worker_options
@folder_option
def worker(**given: Any) -> int:
    """Run jobs on this machine, in the foreground.

    Ctrl-C or SIGTERM stops its jobs, which are requeued, and leaves.

    \b
      actorsched worker --slots 3
      actorsched worker --gpu-ids 0,1 --label a100 --health-check ./check.sh
      ACTORSCHED_JOIN=... actorsched worker --name gpu-box
    """
    with _loading_a_node():
        from actorsched.nodes.worker.warden import warden

    return warden.run(worker_config(Locator.choose(given_folder()), given))


@click.command()
@worker_options
@distributor_options
@click.option("--no-worker", is_flag=True, help="Only a distributor, as on a login node.")
@click.option("--foreground", is_flag=True, help="Stay here and log to stderr, as systemd wants.")
@click.option("--temporary", is_flag=True, hidden=True)
@folder_option
def up(no_worker: bool, foreground: bool, temporary: bool, **given: Any) -> None:
    """Start a distributor and a worker here, in the background.

    Either is restarted if it dies. After a reboot, a bare `up` carries on with the same queue and options.

    \b
      actorsched up --slots 4
      actorsched up --host 127.0.0.1
      actorsched up --no-worker
    """
    folder = state_folder(given_folder())
    for_worker = arguments_for(worker, given)
    for_distributor = arguments_for(distributor, given)
    if no_worker and for_worker:
        raise BadInput(f"{for_worker[0].partition('=')[0]} is for a worker; leave out that or --no-worker")
    if foreground:
        with _loading_a_node():  # The nodes that it forks then have their modules too.
            from actorsched.nodes import local_supervisor

        its_worker = None if no_worker else ["worker", *for_worker]
        local_supervisor.run(folder, ["distributor", *for_distributor], its_worker, temporary)
        return
    from actorsched.client import local

    arguments = [*for_worker, *for_distributor, *[local.NO_WORKER] * no_worker]
    was_up = is_up(folder)
    if not arguments and not was_up and (arguments := local.recall_options(folder)):
        complain(f"using the options of the last `up`: {shlex.join(arguments)}")
    stop = f"`actorsched down{'' if folder == state_folder(None) else f' --dir {shlex.quote(folder)}'}`"
    try:
        is_new = local.bring_up(folder, arguments)
    except KeyboardInterrupt:
        if not was_up:
            local.remember_options(folder, arguments)
        complain(f"stopped waiting; it goes on starting, and {stop} stops it")
        raise
    if is_new:
        local.remember_options(folder, arguments)
        print(f"up, with its log in {os.path.join(folder, LOG_FILE)}; {stop} stops it")
    else:
        complain(f"{folder} is up already; to change its options, first run {stop}")


@click.command()
@folder_option
def down() -> None:
    """Stop what `up` started. Running jobs are requeued.

    \b
      actorsched down
    """
    from actorsched.client import local

    folder = state_folder(given_folder())
    try:
        was_up = local.bring_down(
            folder, on_delay=lambda: complain("waiting for jobs to stop, at most for their --grace")
        )
    except KeyboardInterrupt:
        complain("stopped waiting; it still goes down")
        raise
    local.forget_options(folder)
    print("down" if was_up else f"nothing that `actorsched up` started is running in {folder}")


@click.command()
@folder_option
def join_string() -> None:
    """Print the word that admits a machine without the state folder.

    It holds the token: whoever has it can run commands as you.

    \b
      export ACTORSCHED_JOIN=$(ssh head actorsched join-string)
    """
    print(Locator.choose(given_folder()).read().join_string())


@click.command()
@folder_option
def salvage() -> None:
    """Rebuild a damaged state file from what can still be read.

    The damaged file is kept beside the new one.

    \b
      actorsched salvage
    """
    from actorsched.nodes.distributor.store.damage import salvage

    print(salvage.run(state_folder(given_folder())))
