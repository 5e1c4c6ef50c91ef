"""Tells how a run is going: in `dagman.out`, on the terminal, and to the distributor for its dashboard."""

import time
from itertools import islice

from actorsched.actors import Actor, codec
from actorsched.dagman import published, report
from actorsched.dagman.core.events import Save
from actorsched.dagman.core.node_table import NodeTable
from actorsched.dagman.progress import NodeState
from actorsched.dagman.running.messages import REMOTE
from actorsched.dagman.running.remote_calls import PublishAll
from actorsched.dagman.running.run import Run
from actorsched.dagman.workflow import Role
from actorsched.nodes.protocol.messages.cluster import LARGEST_PUBLICATION, Announce, Facts, Publish
from actorsched.nodes.protocol.os_text import printable

NODES_A_SECOND = 10_000  # A snapshot costs in proportion to the graph, so that of a large one is rarer.
TABLE_PAUSE = 5.0
NAMES_SHOWN = 20


class ProgressReporter:
    def __init__(self, run: Run, table: NodeTable, manager: Actor) -> None:
        """The manager gets the answer to each publication, and passes it to `on_published`."""
        self._run, self._table, self._manager = run, table, manager
        self._title = printable(report.title(run.request))
        self._running: dict[str, None] = {}
        self._has_graph = self._is_sending = False
        self._changes, self._published, self._tabled = 1, 0, 0
        self._publish_at = self._table_at = 0.0

    def on_begun(self) -> None:
        if not self._run.is_resumed:
            self._announce("workflow_started", f"workflow {self._title} started", {})

    def on_change(self, save: Save) -> None:
        run, progress, name = self._run, save.progress, save.progress.name
        full_name = "/".join((*run.path, name))
        self._changes += 1
        if progress.state is NodeState.RUNNING:
            self._running[name] = None
        else:
            self._running.pop(name, None)
        if progress.state is NodeState.DONE and not run.workflow.nodes[save.node].done:
            run.log.write(f"Node {name} succeeded")
            run.context.terminal.step(f"node {full_name} succeeded")
        elif progress.result is not None and progress.state in (NodeState.FAILED, NodeState.WAITING):
            retries = run.workflow.nodes[save.node].retries
            more = f"; retry {progress.attempt} of {retries}" if progress.state is NodeState.WAITING else ""
            run.log.write(f"Node {name} failed: {progress.result.reason}{more}")
            run.context.terminal.say(f"node {full_name} failed: {progress.result.reason}{more}")

    def on_tick(self) -> None:
        now = time.monotonic()
        if self._run.parent is None:
            self._run.context.terminal.show(self._table.counts, list(islice(self._running, NAMES_SHOWN)))
        if self._tabled != self._changes and now >= self._table_at:
            self._tabled, self._table_at = self._changes, now + TABLE_PAUSE
            self._run.log.write_counts(self._table.counts)
        if self._published != self._changes and now >= self._publish_at and not self._is_sending:
            self._publish_at = now + max(1.0, len(self._table.progress) / NODES_A_SECOND)
            self._publish(None)

    def on_finished(self, code: int) -> None:
        run, history = self._run, self._run.journal.history
        run.log.write_counts(self._table.counts)
        for line in *report.failures(history), report.verdict(history), report.next_step(history):
            if line:
                run.log.write(line)
        if code == 0:
            run.log.write("All jobs Completed!")
        self._publish(code)
        failed = [printable(node.name) for node in self._table.progress if node.state is NodeState.FAILED]
        rescue = history.rescued.path if history.rescued else None
        facts: Facts = {"exit_code": code, "failed": failed[:100], "rescue": rescue and printable(rescue)}
        kind = "workflow_failed" if code else "workflow_succeeded"
        if code and history.was_cancelled:
            kind = "workflow_cancelled"  # Whoever did that needs no alarm.
        self._announce(kind, f"workflow {printable(report.verdict(history))}", facts)

    def on_published(self, has_arrived: bool) -> None:
        self._is_sending = False
        if has_arrived:
            self._has_graph = True
        else:
            self._published = 0

    def _announce(self, kind: str, line: str, facts: Facts) -> None:
        if self._run.parent is None:
            news = Announce(kind, line[:10_000], {"file": printable(self._run.dag), **facts})
            self._manager.send(REMOTE, news)

    def _publish(self, code: int | None) -> None:
        run, nodes, jobs = self._run, self._run.workflow.nodes, self._run.journal.history.jobs
        progress, name = self._table.progress, printable(run.dag)
        failed = (
            (at, node.result.reason)
            for at, node in enumerate(progress)
            if node.state is NodeState.FAILED and node.result
        )
        parts: dict[str, object] = {}
        if not self._has_graph:
            subdags = {
                at: printable(str(node.source)) for at, node in enumerate(nodes) if node.role is Role.SUBDAG
            }
            names, children = [node.name for node in nodes], [node.children for node in nodes]
            parts[published.GRAPH_TOPIC] = published.Graph(run.began.run, names, children, subdags)
        parts[published.TOPIC] = published.RunState(
            run.began.run,
            self._title,
            run.began.at,
            bytes(node.state for node in progress),
            [(job.first or 0) if (job := jobs.get(node.name)) else 0 for node in nodes],
            dict(islice(failed, 100)),
            code,
            printable(run.parent.dag) if run.parent else None,
        )
        requests = [Publish(topic, name, codec.encode(part)) for topic, part in parts.items()]
        self._published = self._changes
        if all(len(request.data) <= LARGEST_PUBLICATION for request in requests):
            self._is_sending = True
            self._manager.ask(REMOTE, PublishAll(requests))
