"""What all the attempts on a worker share."""

from dataclasses import dataclass

from actorsched.actors import Pid
from actorsched.nodes.worker.config import Hooks
from actorsched.nodes.worker.jobs.checkpoints import Tracker
from actorsched.nodes.worker.jobs.launcher import Launcher
from actorsched.nodes.worker.processes.process_trees import Trees
from actorsched.nodes.worker.warden.warden_link import WardenLink


@dataclass(frozen=True)
class Site:
    name: str  # The worker's.
    hooks: Hooks
    launcher: Launcher
    trees: Trees
    warden: WardenLink
    worker: Pid
    checkpoints: Tracker
    checkpoint_sender: Pid
