"""The distributor process: become the folder's owner, and run the tree for as long as that lasts."""

import asyncio
import logging
import signal
import sys
import time

import uvloop

from actorsched.actors import System
from actorsched.nodes import daemon
from actorsched.nodes.distributor import ownership
from actorsched.nodes.distributor.config import Config
from actorsched.nodes.distributor.store.database import Locked
from actorsched.nodes.distributor.tree import distributor_tree
from actorsched.nodes.protocol.access import make_state_folder

log = logging.getLogger("actorsched.distributor")


def run(config: Config) -> None:
    daemon.prepare_process()
    daemon.allow_descriptors(1 << 16)
    daemon.log_to(logging.StreamHandler())
    make_state_folder(config.folder)
    signals = daemon.stop_signals()
    while True:
        for number in signals:
            signal.signal(number, lambda *_: sys.exit(0))
        epoch = ownership.claim(config.folder, config.pulse_period, config.standby)
        try:
            uvloop.run(_serve(config, epoch, signals))
            log.info("stopped; running jobs go on, and the next distributor inherits them")
            return
        except (ownership.Deposed, Locked) as error:
            if not config.standby:
                raise
            log.warning("%s", error)
            time.sleep(config.pulse_period)
        finally:
            ownership.resign(config.folder, epoch)


async def _serve(config: Config, epoch: int, signals: list[signal.Signals]) -> None:
    system = System()
    end = system.loop.create_future()
    for number in signals:
        system.loop.add_signal_handler(number, daemon.settle, end)
    deposed = ownership.Deposed(f"another distributor has taken over {config.folder}")
    await daemon.run_tree(system, distributor_tree(config, epoch, lambda: daemon.settle(end, deposed)), end)
    await asyncio.sleep(0)  # Lets the closed connections go.
