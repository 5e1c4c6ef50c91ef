"""The distributor process: become the folder's owner, and run the tree for as long as that lasts."""

import asyncio
import logging
import os
import signal
import sys
import time
from functools import partial
from typing import NoReturn

import uvloop

from actorsched.actors import System
from actorsched.nodes import daemon
from actorsched.nodes.distributor import ownership
from actorsched.nodes.distributor.config import DistributorConfig
from actorsched.nodes.distributor.store.database import Locked
from actorsched.nodes.distributor.tree import distributor_tree
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.transport.access import make_state_folder

log = logging.getLogger("actorsched.distributor")


def run(config: DistributorConfig) -> None:
    daemon.prepare_process()
    daemon.allow_descriptors(1 << 16)
    daemon.log_to(logging.StreamHandler())
    make_state_folder(config.folder)
    signals = daemon.stop_signals()
    while True:
        for number in signals:
            signal.signal(number, lambda *_: sys.exit(0))
        try:
            with ownership.claim(
                config.folder, config.pulse_period, config.standby, partial(_abandon, config)
            ) as owned:
                uvloop.run(_serve(config, owned, signals))
            log.info("stopped; running jobs go on, and the next distributor inherits them")
            return
        except Locked as error:
            if not config.standby:
                raise
            log.warning("%s", error)
            time.sleep(config.pulse_period)


def _abandon(config: DistributorConfig, why: ActorschedError) -> NoReturn:
    """There is no orderly end: closing the database would write stale pages over our successor's."""
    log.error("%s", why)
    if config.standby and os.path.isdir(config.folder):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    os._exit(why.exit_code)


async def _serve(
    config: DistributorConfig, owned: ownership.Ownership, signals: list[signal.Signals]
) -> None:
    system = System()
    end = system.loop.create_future()
    for number in signals:
        system.loop.add_signal_handler(number, daemon.settle, end)
    await daemon.run_tree(system, distributor_tree(config, owned), end)
    await asyncio.sleep(0)  # This lets the closed connections go.
