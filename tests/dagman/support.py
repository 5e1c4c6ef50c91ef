import os
import textwrap
from pathlib import Path

from actorsched.dagman.dag_files import reader
from actorsched.dagman.settings import DagRequest


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content := textwrap.dedent(content).lstrip("\n"))
    if content.startswith("#!"):
        path.chmod(0o755)
    return path


def script(name, body):
    return write(name, "#!/bin/sh\n" + textwrap.dedent(body))


def job(name, body, more=""):
    """The lines of a node that runs this shell code."""
    return f"JOB {name} {{\nshell = {body}\n{more}\n}}\n"


def lines(name):
    return Path(name).read_text().splitlines()


def done_in(name):
    return {line.split()[1] for line in lines(name) if line.startswith("DONE ")}


def request(*files, **fields):
    return DagRequest(tuple(map(os.path.abspath, files or ["w.dag"])), os.getcwd(), **fields)


def read(dag, **fields):
    write("w.dag", dag)
    return reader.read(request(**fields), {})


def by_name(workflow):
    return {node.name: node for node in workflow.visible}


def edges(workflow):
    """Written out, the slow and plain way."""

    def below(node):
        for child in (workflow.nodes[at] for at in node.children):
            yield from [child.name] if child.name else below(child)

    return {(node.name, child) for node in workflow.visible for child in below(node)}
