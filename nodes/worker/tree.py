"""The worker's supervision tree. It runs in a process under the warden."""

from collections.abc import Callable

from actorsched.actors import Child, Strategy, Supervisor
from actorsched.actors.threads import Sampler, ThreadActor
from actorsched.nodes.worker.config import WorkerConfig
from actorsched.nodes.worker.gpus.sensor import SHORTEST_PERIOD, GpuSensor
from actorsched.nodes.worker.handover import WillSender
from actorsched.nodes.worker.job_listener import JobListener
from actorsched.nodes.worker.launching.launcher import Launchers
from actorsched.nodes.worker.processes.process_trees import ProcessTrees
from actorsched.nodes.worker.processes.sweeper import Sweeper
from actorsched.nodes.worker.sensors import FolderReader, LoadSensor
from actorsched.nodes.worker.uplink import Uplink
from actorsched.nodes.worker.warden.warden_link import WardenLink
from actorsched.nodes.worker.worker import Worker


def worker_tree(
    config: WorkerConfig, warden: WardenLink, quit: Callable[[Exception | None], None]
) -> Supervisor:
    trees, folder = ProcessTrees(), warden.gate.folder
    launchers = Launchers(config.name, config.slots, warden.gate)  # Its threads outlast any restart.
    gpus = Child(
        "gpus",
        lambda: Sampler(
            GpuSensor(config.gpus, config.busy_check, trees, warden.pid), SHORTEST_PERIOD, "worker"
        ),
        shutdown=0,
        backoff=True,
    )
    return Supervisor(
        Strategy.REST_FOR_ONE,
        [
            # These threads can block. Each is restarted alone, so that no job dies with one.
            Child("sweeper", lambda: Sampler(Sweeper(trees, warden.pid), 0.5, "worker"), backoff=True),
            Child("folder", lambda: ThreadActor(FolderReader(config.locator)), shutdown=0.5, backoff=True),
            Child(
                "will sender",
                lambda: ThreadActor(WillSender(config.locator, folder)),
                shutdown=0.5,
                backoff=True,
            ),
            Child("worker", lambda: Worker(config, trees, launchers, warden, quit)),
            Child("job line", lambda: JobListener(trees.worker_id), backoff=True),
            *([] if config.gpus.is_nothing else [gpus]),
            Child("uplink", lambda: Uplink(config.locator)),  # It starts the peer.
            Child("sensors", lambda: Sampler(LoadSensor(), 2.0, "worker"), shutdown=0.5, backoff=True),
        ],
        intensity=5,
        period=30,
    )
