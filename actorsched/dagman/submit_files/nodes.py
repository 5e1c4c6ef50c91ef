"""A node's submit description, with the macros that DAGMan and HTCondor give it."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from functools import partial

from actorsched.dagman import graph, text
from actorsched.dagman.submit_files import description, items, job
from actorsched.dagman.submit_files.description import Statement
from actorsched.dagman.submit_files.expressions import Value
from actorsched.dagman.submit_files.macros import Macros
from actorsched.dagman.workflow import Inline, Workflow


class Descriptions:
    def __init__(self, workflow: Workflow, environment: Mapping[str, str], may_run: bool) -> None:
        """Without `may_run` it runs no command, and takes the files to stay as they are."""
        self._workflow, self._environment, self._may_run = workflow, environment, may_run
        self._parents = graph.Parents(workflow.nodes)
        self._contents: dict[str, str] = {}
        self._second, self._facts = 0, {"": ""}

    def read(self, at: int, given: Mapping[str, str]) -> tuple[Macros, Statement]:
        """`given` has `cluster`, and the macros that tell how the workflow is doing."""
        node = self._workflow.nodes[at]
        if isinstance(source := node.source, Inline):
            path, content, place = source.path, "", node.place
        else:
            path, content, place = source, self._content(source, node.place), text.Place(source)
        own = {
            "job": node.name,
            "node_name": node.name,
            "submit_file": path.removeprefix(f"{node.folder}/"),
            "clusterid": given["cluster"],
        }
        macros = Macros({**self._facts_now(), **given, **own}, self._environment, node.folder)
        macros.places["submit_file"] = place
        # A check needs no names, and they could cost the product of a many-to-many line.
        macros.costly["dag_parent_names"] = partial(self._parents.names, at) if self._may_run else str
        macros.placement = partial(_placement, macros)
        append = self._workflow.settings.default_append_vars
        return macros, description.read(node, macros, append, self._may_run, content)

    def processes(self, macros: Macros, queue: Statement, scratch: str) -> Iterator[int]:
        """While it yields a process's number, `macros` holds that one's values."""
        cluster = macros.table["clusterid"]
        for index, row in enumerate(items.rows(queue, macros, self._may_run)):
            own = {"process": str(index), "procid": str(index), "jobid": f"{cluster}.{index}"}
            macros.begin({**own, " scratch": os.path.join(scratch, own["jobid"]), **row})
            yield index

    def _content(self, path: str, named_at: text.Place) -> str:
        if self._may_run or path not in self._contents:
            self._contents = {} if len(self._contents) > 1000 else self._contents
            self._contents[path] = text.read(path, "submit file", named_at)
        return self._contents[path]

    def _facts_now(self) -> dict[str, str]:
        if (now := int(time.time())) != self._second:
            year, month, day = time.strftime("%Y %m %d").split()
            self._second = now
            self._facts = {"submit_time": str(now), "year": year, "month": month, "day": day}
            self._facts |= {"arch": os.uname().machine.upper(), "opsys": "LINUX"}
            self._facts |= {"islinux": "true", "iswindows": "false"}
        return self._facts


_FROM_MACROS = {"dagnodename": "node_name", "dagparentnodenames": "dag_parent_names", "arch": "arch"}
_FROM_MACROS |= {"opsys": "opsys", "condorscratchdir": " scratch"}  # With the blank, no user can name it.
_NUMBERS = {"clusterid": "clusterid", "procid": "procid", "dagmanjobid": "dagmanjobid"}
_NUMBERS |= {"dagmannoderetry": "retry"}
_RESOURCES = "cpus", "gpus", "memory", "disk"


def _placement(macros: Macros, name: str) -> Value:
    """It gives the attributes of the job and of its slot that `$$(...)` and expressions can use."""
    if name in _FROM_MACROS:
        return macros.get(_FROM_MACROS[name])
    if name in _NUMBERS:
        return macros.calculate(macros.get(_NUMBERS[name]))
    if (resource := name.removeprefix("request")) in _RESOURCES:
        return sizes(job.resources(macros, lambda *_: None, resource))[_RESOURCES.index(resource)]
    return None


def sizes(wanted: job.ResourceRequests) -> tuple[int, int, int, int]:
    """It gives CPUs, GPUs, memory and disk, in HTCondor's units and with its defaults."""
    return wanted.cpus, math.ceil(wanted.gpus), (wanted.memory or 128 << 20) >> 20, (wanted.disk or 0) >> 10
