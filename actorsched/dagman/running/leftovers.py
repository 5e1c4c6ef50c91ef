"""What an interrupted run has left running. Its DAG file may since have been edited, or deleted."""

from collections.abc import Iterator, Mapping

from actorsched.dagman import journal
from actorsched.dagman.dag_files import reader
from actorsched.dagman.journal import RunHistory
from actorsched.dagman.settings import DagRequest
from actorsched.dagman.text import DEEPEST, Mistake, Place
from actorsched.dagman.workflow import DagNode, Role, Workflow


def workflow_to_stop(request: DagRequest, environment: Mapping[str, str], history: RunHistory) -> Workflow:
    """If the files cannot be read, the journal's bare nodes are enough to stop it and write a rescue file."""
    assert history.attached is not None
    try:
        return reader.read(request, environment)
    except Mistake:
        place = Place(request.files[0])
        nodes = [
            DagNode(name, Role.SUBDAG, place, nested.dag, nested.folder)
            if (nested := history.nested.get(name))
            else DagNode(name, Role.JOB, place)
            for name in history.attached.names
        ]
        return Workflow(list(request.files), nodes)


def jobs_of(history: RunHistory, node: str, depth: int = 0) -> Iterator[int]:
    """It gives the node's jobs on the same cluster, also those of any sub-DAGs."""
    if job := history.jobs.get(node):
        yield from job.numbers
    if (nested := history.nested.get(node)) and depth < DEEPEST:
        inner = journal.read(nested.dag)
        is_ours = inner.attached and history.attached and inner.attached.cluster == history.attached.cluster
        for name in inner.nodes_out if is_ours and not inner.is_running else ():
            yield from jobs_of(inner, name, depth + 1)
