"""The distributor's supervision tree."""

from collections.abc import Callable

from actorsched.actors import Child, Strategy, Supervisor
from actorsched.actors.threads import Sampler, ThreadActor
from actorsched.nodes.distributor.config import Config
from actorsched.nodes.distributor.distributor import Distributor
from actorsched.nodes.distributor.listener import Listener
from actorsched.nodes.distributor.ownership import Pulser
from actorsched.nodes.distributor.store.store import Store


def distributor_tree(config: Config, epoch: int, on_deposed: Callable[[], None]) -> Supervisor:
    period = config.pulse_period
    return Supervisor(
        Strategy.REST_FOR_ONE,  # Each needs those before it; a new distributor needs new greetings.
        [
            Child("store", lambda: ThreadActor(Store(config.folder)), shutdown=60),
            # After the store: while the pulse stands still, workers know that nobody can act.
            Child("pulse", lambda: Sampler(Pulser(config.folder, epoch, period), period, to="distributor")),
            Child("distributor", lambda: Distributor(config, epoch, on_deposed)),
            Child("listener", lambda: Listener(config)),  # And a peer for each connection.
        ],
        intensity=10,
        period=30,
    )
