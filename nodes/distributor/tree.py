"""The distributor's supervision tree."""

from actorsched.actors import Child, Strategy, Supervisor
from actorsched.actors.threads import Sampler, ThreadActor
from actorsched.nodes.distributor.allocators.registry import AllocatorRegistry
from actorsched.nodes.distributor.config import DistributorConfig
from actorsched.nodes.distributor.distributor import Distributor
from actorsched.nodes.distributor.notifier import Notifier
from actorsched.nodes.distributor.ownership import Ownership
from actorsched.nodes.distributor.pulser import Pulser
from actorsched.nodes.distributor.server.listener import Listener
from actorsched.nodes.distributor.store.store import Store
from actorsched.nodes.distributor.will_replayer import WillFinder, WillReplayer

WILL_PERIOD = 1.0  # This is well within the default lease, after which the jobs would run again.


def distributor_tree(config: DistributorConfig, ownership: Ownership) -> Supervisor:
    period, notify = config.pulse_period, config.notify or ""
    return Supervisor(
        Strategy.REST_FOR_ONE,  # Each needs those before it; a new distributor needs new greetings.
        [
            Child("store", lambda: ThreadActor(Store(config.folder, ownership.confirm)), shutdown=60),
            Child("distributor", lambda: Distributor(config, ownership.epoch)),
            # It waits for the queue to load: while the pulse stands still, workers renew their own leases.
            Child("pulse", lambda: Sampler(Pulser(ownership, period), period, to="distributor")),
            *([Child("notifier", lambda: Notifier(notify), backoff=True)] if notify else []),
            Child("will replayer", lambda: WillReplayer(config.folder)),  # It has a child for each will.
            Child("will finder", lambda: Sampler(WillFinder(config.folder), WILL_PERIOD, to="will replayer")),
            Child("listener", lambda: Listener(config)),  # It has a peer for each connection.
            # It has a dynamic supervisor with each allocator.
            Child("allocators", lambda: AllocatorRegistry(config.folder), backoff=True),
        ],
        intensity=10,
        period=30,
    )
