"""The parts of a worker that its job actors and hooks use."""

from dataclasses import dataclass

from actorsched.actors import Pid
from actorsched.nodes.worker.config import Hooks
from actorsched.nodes.worker.functions.pool import Pool
from actorsched.nodes.worker.jobs.checkpoints import Places
from actorsched.nodes.worker.jobs.inputs import Inputs
from actorsched.nodes.worker.jobs.variables import OwnVariables
from actorsched.nodes.worker.launching.launcher import Launchers
from actorsched.nodes.worker.processes.process_trees import ProcessTrees
from actorsched.nodes.worker.warden.warden_link import WardenLink


@dataclass(frozen=True)
class Services:
    worker_name: str
    worker: Pid
    hooks: Hooks
    variables: OwnVariables
    launchers: Launchers
    trees: ProcessTrees
    warden: WardenLink
    inputs: Inputs
    pool: Pool
    checkpoints: Places
    checkpoint_sender: Pid
