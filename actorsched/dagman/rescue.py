"""Rescue files, in DAGMan's format and numbering."""

import glob
import os
import time
from collections.abc import Iterable

from actorsched.dagman import text
from actorsched.dagman.dag_files import attributes
from actorsched.dagman.dag_files.commands import Files
from actorsched.dagman.progress import NodeProgress, NodeState
from actorsched.dagman.settings import DagRequest, Settings
from actorsched.dagman.text import Mistake
from actorsched.dagman.workflow import DagNode, Workflow

HIGHEST_NUMBER = 999


def _stem(request: DagRequest) -> str:
    return request.files[0] + ("_multi" if len(request.files) > 1 else "") + ".rescue"


def _existing(request: DagRequest) -> dict[int, str]:
    return {int(path[-3:]): path for path in sorted(glob.glob(glob.escape(_stem(request)) + "[0-9]" * 3))}


def choose(request: DagRequest, settings: Settings) -> tuple[str | None, list[str]]:
    """It gives the file to start from, and those that are to be put aside."""
    existing = _existing(request)
    if request.rescue_file or request.rescue_number:
        path = request.rescue_file or f"{_stem(request)}{request.rescue_number:03}"
        if not os.path.exists(path):
            raise Mistake(None, f"there is no rescue file {text.shown(path)}")
        number = next((at for at, file in existing.items() if os.path.samefile(file, path)), HIGHEST_NUMBER)
        return path, [file for at, file in existing.items() if at > number]
    if request.force:
        return None, list(existing.values())
    usable = [file for at, file in existing.items() if 0 < at <= settings.max_rescue_num]
    return usable[-1] if usable and settings.auto_rescue else None, []


def latest_since(request: DagRequest, moment: float) -> str | None:
    return max(
        (path for path in _existing(request).values() if os.path.getmtime(path) > moment), default=None
    )


def done_in(path: str) -> set[str]:
    commands = Files().commands(path, os.path.dirname(path), None)
    return {name for command in commands if command.keyword == "DONE" for name in command.words}


def apply(path: str, workflow: Workflow) -> list[str]:
    """It returns the names of the nodes that it marks as done."""
    nodes = {node.name: node for node in workflow.visible}
    done = []
    for command in Files().commands(path, os.path.dirname(path), None):
        if command.keyword not in ("DONE", "RETRY"):
            raise command.mistake("a rescue file has only DONE and RETRY lines; mend it, or give --force")
        name, setter = attributes.READERS[command.keyword](command)
        if (node := nodes.get(name)) is None:
            if "_condor_join_node" in name:  # These are DAGMan's own hidden nodes.
                continue
            raise command.mistake(f"the DAG has no node {name}; delete this line, or give --force")
        attributes.check_role(command, node)
        done += [name] if command.keyword == "DONE" and not node.done else []
        assert setter is not None
        setter(node)
    return done


def next_path(request: DagRequest, settings: Settings) -> str | None:
    """It gives none if the settings allow no rescue file."""
    if not (highest := min(settings.max_rescue_num, HIGHEST_NUMBER)):
        return None
    number = min(highest, max((at for at in _existing(request) if at <= highest), default=0) + 1)
    return f"{_stem(request)}{number:03}"


def write(
    path: str, request: DagRequest, settings: Settings, nodes: list[tuple[DagNode, NodeProgress]]
) -> None:
    with open(draft := f"{path}.tmp", "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(f"{line}\n" for line in _lines(request, settings, nodes))
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def _lines(
    request: DagRequest, settings: Settings, nodes: list[tuple[DagNode, NodeProgress]]
) -> Iterable[str]:
    now = time.gmtime()
    done = [node.name for node, progress in nodes if progress.state is NodeState.DONE and node.is_ordinary]
    failed = [node.name for node, progress in nodes if progress.state is NodeState.FAILED]
    yield "# Rescue DAG file, created after running"
    yield f"#   the {text.shown(request.files[0])} DAG file"
    yield f"# Created {now.tm_mon}/{now.tm_mday}/{now.tm_year} {time.strftime('%H:%M:%S', now)} UTC"
    yield "# Rescue DAG version: 2.1.0"
    yield "#"
    yield f"# Total number of Nodes: {len(nodes)}"
    yield f"# Nodes premarked DONE: {len(done)}"
    yield f"# Nodes that failed: {len(failed)}"
    yield f"#   {','.join([*failed, '<ENDLIST>'])}"
    yield ""
    yield from (f"DONE {name}" for name in done)
    for node, progress in () if settings.reset_retries_upon_rescue else nodes:
        if node.retries:
            left = max(0, node.retries - progress.attempt)
            yield f"# {progress.attempt} of {node.retries} retries already performed; {left} remaining"
            unless = "" if node.unless_exit is None else f" UNLESS-EXIT {node.unless_exit}"
            yield f"RETRY {node.name} {left}{unless}"
