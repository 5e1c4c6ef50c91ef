"""How a run stands, in words and as JSON, from its journal."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

from actorsched.dagman import text
from actorsched.dagman.journal import RunHistory
from actorsched.dagman.progress import NodeProgress, NodeState
from actorsched.dagman.settings import DagRequest
from actorsched.nodes.protocol.errors import BadInput

FAILURES_SHOWN = 10
_WORDS = {NodeState.PRE: "in PRE", NodeState.POST: "in POST", NodeState.FUTILE: "skipped"}
_ORDER = sorted(NodeState, key=lambda state: (state < NodeState.DONE, abs(state - NodeState.DONE)))

_PHRASES = {
    "running": "is running",
    "interrupted": "was interrupted",
    "succeeded": "succeeded",
    "failed": "failed",
}
_STOPPED_PHRASES = _PHRASES | {"running": "is stopping", "failed": "was stopped", "cancelled": "was stopped"}


def word_for(state: NodeState) -> str:
    return _WORDS.get(state, state.word)


def counts(by_state: Mapping[NodeState, int]) -> str:
    return ", ".join(f"{by_state[state]:,} {word_for(state)}" for state in _ORDER if by_state.get(state))


def nodes(history: RunHistory) -> list[NodeProgress]:
    assert history.attached is not None
    return [
        history.nodes.get(name) or NodeProgress(name, NodeState.WAITING) for name in history.attached.names
    ]


def title(request: DagRequest) -> str:
    return text.shown(request.files[0])


def jobs_of(history: RunHistory, node: str) -> str | None:
    """It gives the ids as the other commands take them."""
    if (job := history.jobs.get(node)) is None or not (numbers := job.numbers):
        return None
    return str(numbers[0]) if len(numbers) == 1 else f"{numbers[0]}-{numbers[-1]}"


def failures(history: RunHistory) -> list[str]:
    failed = [node for node in nodes(history) if node.state is NodeState.FAILED and node.result]
    lines = []
    for node in failed[:FAILURES_SHOWN]:
        assert node.result is not None
        tries = f" after {node.attempt + 1} tries" if node.attempt else ""
        lines.append(f"node {node.name} failed{tries}: {node.result.reason}")
        lines += (f"    {line}" for line in node.result.words.splitlines())
    if rest := [node.name for node in failed[FAILURES_SHOWN:]]:
        lines.append(f"these failed too: {text.some(rest)}")
    return lines


def state_of(history: RunHistory) -> str:
    if history.finished is None:
        return "running" if history.is_running else "interrupted"
    return "succeeded" if history.finished.code == 0 else "cancelled" if history.was_cancelled else "failed"


def verdict(history: RunHistory) -> str:
    assert history.attached is not None
    state, counted = state_of(history), Counter(node.state for node in nodes(history))
    phrase = (_STOPPED_PHRASES if history.stopped else _PHRASES)[state]
    if history.stopped:
        phrase += f" ({history.stopped.reason})"
    elif state == "succeeded" and counted[NodeState.FAILED]:
        phrase += " (its FINAL node decides that)"
    return f"{title(history.attached.request)} {phrase}: {counts(counted) or 'it has no nodes'}"


def command(history: RunHistory) -> str:
    """It gives the command that takes the run up."""
    assert history.attached is not None
    request, cluster = history.attached.request, history.attached.cluster
    return shlex.join(
        ["actorsched", "dag", "run", *map(text.shown, request.files), *request.flags]
        + ["--local"] * cluster.is_temporary
    )


def next_step(history: RunHistory) -> str | None:
    if history.finished is None:
        return None if history.is_running else f"`{command(history)}` takes it up where it was"
    if history.rescued is None or history.rescued.path is None:
        return None
    written = f"wrote {text.shown(history.rescued.path)}"
    return f"{written}; to run only what is left: {command(history)}"


def as_json(history: RunHistory) -> dict[str, Any]:
    assert history.attached is not None and history.began is not None
    state, finished, progress = state_of(history), history.finished, nodes(history)
    counted = Counter(node.state for node in progress)
    return {
        "file": history.attached.request.files[0],
        "state": state,
        "exit_code": finished and finished.code,
        "pid": history.attached.process.pid if state == "running" else None,
        "host": history.attached.process.host,
        "started": history.began.at,
        "ended": finished and finished.at,
        "rescue": history.rescued and history.rescued.path,
        "counts": {state.word: counted[state] for state in NodeState},
        "nodes": [
            {
                "name": node.name,
                "state": node.state.word,
                "retries": node.attempt,
                "jobs": jobs_of(history, node.name),
                "reason": node.result.reason if node.result and node.state is NodeState.FAILED else None,
            }
            for node in progress
        ],
    }


def require_run(history: RunHistory, dag: str) -> None:
    if history.attached is None:
        name = text.shown(dag)
        raise BadInput(f"{name} has not been run; `actorsched dag run {shlex.quote(name)}` starts it")
