"""`dag`: HTCondor DAGMan workflows. Each command imports what it needs, since every command loads this."""

from __future__ import annotations

import gc
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from actorsched.cli import dag_options
from actorsched.cli.common import complain, folder_option, given_folder, json_option, suggesting_local
from actorsched.cli.terminal import display
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.transport.access import Locator, state_folder
from actorsched.nodes.protocol.wording import plural

if TYPE_CHECKING:
    from actorsched.cli.views.dag_terminal import DagTerminal
    from actorsched.dagman.launch import WorkflowLauncher

FINDINGS_SHOWN = 20
NODES_SHOWN = 20


@click.group()
@folder_option
def dag() -> None:
    """Run HTCondor DAGMan workflows, with rescue files.

    \b
      actorsched dag check pipeline.dag
      actorsched dag run pipeline.dag --local
    """


@dag.command(cls=dag_options.CondorSpelling)
@dag_options.reading
@click.option("--local", is_flag=True, help="Bring a temporary distributor and worker on this machine.")
@click.option("--slots", type=click.IntRange(1), metavar="N", help="The slots of that worker [all CPUs].")
@click.option("--detach", is_flag=True, help="Go on in the background, with no terminal.")
@dag_options.running
@folder_option
def run(local: bool, slots: int | None, detach: bool, no_submit: bool, **options: Any) -> int:
    """Run a workflow; after a failure, the same command runs what is left.

    Ctrl-C stops its jobs and writes a rescue file. If it is killed instead, its jobs go on, and the same
    command takes them up. The flags of condor_submit_dag work in their own spelling too, such as -maxjobs.

    \b
      actorsched dag run pipeline.dag
      actorsched dag run pipeline.dag --detach --max-jobs 20
    """
    from actorsched.cli.views.dag_terminal import DagTerminal, detach_from_terminal
    from actorsched.dagman import report
    from actorsched.dagman.core.engine import BY_THE_USER

    if slots and not local:
        raise BadInput("--slots is for the worker of --local; --max-jobs limits a workflow on a cluster")
    if no_submit:
        return _check(options, dot=False, strict=False, as_json=False)
    request = dag_options.request(options, given_folder())
    with DagTerminal(detach_from_terminal(report.title(request)) if detach else None) as terminal:
        if local:
            ending = _launcher(None, terminal, slots).run(request)
        else:
            with suggesting_local():
                ending = _launcher(Locator.choose(given_folder()), terminal).run(request)
    terminal.conclude(ending.history)
    assert ending.history.finished is not None
    # A FINAL node can make a success of a cancelled run, but what follows `&&` must not start after Ctrl-C.
    return ending.history.finished.code or (BY_THE_USER.code if ending.signals else 0)


def _launcher(locator: Locator | None, terminal: DagTerminal, slots: int | None = None) -> WorkflowLauncher:
    from actorsched.dagman.launch import WorkflowLauncher

    return WorkflowLauncher(locator, state_folder(given_folder()), terminal, slots)


@dag.command(cls=dag_options.CondorSpelling)
@dag_options.reading
@click.option("--dot", is_flag=True, help="Print the graph, for Graphviz.")
@click.option("--strict", is_flag=True, help="Exit 2 for warnings too.")
@json_option
@folder_option
def check(dot: bool, strict: bool, as_json: bool, **options: Any) -> int:
    """Find cycles and mistakes in a workflow, without running anything.

    \b
      actorsched dag check pipeline.dag
      actorsched dag check pipeline.dag --dot | dot -Tsvg > pipeline.svg
    """
    if dot and as_json:
        raise BadInput("give only one of --dot and --json")
    return _check(options, dot, strict, as_json)


def _check(options: dict[str, Any], dot: bool, strict: bool, as_json: bool) -> int:
    from actorsched.dagman import check, graph, report
    from actorsched.dagman.dag_files import reader
    from actorsched.dagman.text import Absent

    gc.disable()  # Reading makes no garbage, and searching for some would take a third of the time.
    request = dag_options.request(options, None)
    absent: list[Absent] = []
    workflow = reader.read(request, os.environ, absent)
    found = check.inspect(workflow, request, os.environ)
    warnings = [*found.warnings, *map(str, absent), *found.absent]
    for lead, lines in ("", list(found.mistakes)), ("warning: ", warnings):
        for line in lines[:FINDINGS_SHOWN]:
            complain(lead + line)
        if len(lines) > FINDINGS_SHOWN:
            complain(f"{lead}and {len(lines) - FINDINGS_SHOWN:,} more; --json lists them all")
    if found.ignored and not found.mistakes:
        complain(found.ignored_note)
    if dot:
        sys.stdout.writelines(
            f"{printable(line)}\n" for line in graph.dot(workflow.nodes, report.title(request))
        )
    else:
        nodes, edges = len(workflow.visible), graph.count_edges(workflow.nodes)
        if as_json:
            findings = {
                "mistakes": list(found.mistakes),
                "warnings": warnings,
                "ignored": list(found.ignored),
            }
            display.as_json({"nodes": nodes, "edges": edges, **findings})
        elif not found.mistakes:
            size = f"{plural(nodes, 'node')}, {plural(edges, 'edge')}"
            print(printable(f"{report.title(request)}: {size}, no cycle"))
    return BadInput.exit_code if found.mistakes or (strict and warnings) else 0


@dag.command()
@click.argument("file")
@click.option("--all", "everything", is_flag=True, help="List every node, and not only those under way.")
@json_option
@folder_option
def status(file: str, everything: bool, as_json: bool) -> None:
    """How a workflow is doing, or how its last run ended.

    \b
      actorsched dag status pipeline.dag
    """
    from actorsched.dagman import journal, report
    from actorsched.dagman.progress import NodeState

    report.require_run(history := journal.read(path := os.path.abspath(file)), path)
    if as_json:
        display.as_json(report.as_json(history))
        return
    print(printable(report.verdict(history)))
    under_way = NodeState.RUNNING, NodeState.POST, NodeState.PRE, NodeState.QUEUED
    nodes = report.nodes(history)
    if not everything:
        nodes = [node for state in under_way for node in nodes if node.state is state][:NODES_SHOWN]
    if nodes:
        rows = (
            (node.name, report.word_for(node.state), node.attempt or None, report.jobs_of(history, node.name))
            for node in nodes
        )
        display.table(("NODE", "STATE", "RETRY", "JOBS"), rows)
    for line in filter(None, [*report.failures(history), report.next_step(history)]):
        print(printable(line))


@dag.command()
@click.argument("file")
@folder_option
def cancel(file: str) -> None:
    """Stop a workflow and its jobs, and write its rescue file.

    \b
      actorsched dag cancel pipeline.dag
    """
    from actorsched.cli.views.dag_terminal import DagTerminal
    from actorsched.dagman import journal, report

    report.require_run(history := journal.read(path := os.path.abspath(file)), path)
    if not history.is_unfinished:
        complain(f"there is nothing to cancel: {report.verdict(history)}")
        return
    try:
        with DagTerminal(None) as terminal:
            history = _launcher(Locator.choose(given_folder()), terminal).cancel(path).history
    except KeyboardInterrupt:
        complain("stopped waiting; `actorsched dag status` shows whether it has stopped")
        raise
    for line in filter(None, [report.verdict(history), report.next_step(history)]):
        print(printable(line))
