"""The two kinds of log that people and their tools read: `dagman.out`, and the job event log."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from actorsched.dagman import text
from actorsched.dagman.progress import NodeState
from actorsched.nodes.protocol.os_text import printable

_HEADER = re.compile(rb"^\d{3} \([\d.]+\)", re.MULTILINE)
_COLUMNS = {
    "Done": (NodeState.DONE,),
    "Pre": (NodeState.PRE,),
    "Queued": (NodeState.QUEUED, NodeState.RUNNING),
    "Post": (NodeState.POST,),
    "Ready": (NodeState.READY,),
    "Un-Ready": (NodeState.WAITING,),
    "Failed": (NodeState.FAILED, NodeState.CANCELLED),
    "Futile": (NodeState.FUTILE,),
}


class DagmanLog:
    """It writes `dagman.out`. A failed write stops nothing."""

    def __init__(self, path: str, on_failure: Callable[[str], None]) -> None:
        self.path, self._on_failure = path, on_failure
        self._lines: list[str] = []

    def write(self, line: str) -> None:
        self._lines.append(printable(line))

    def write_counts(self, counts: Mapping[NodeState, int]) -> None:
        self.write(f"Of {sum(counts.values())} nodes total:")
        figures = [sum(counts.get(state, 0) for state in states) for states in _COLUMNS.values()]
        for row in _COLUMNS, ["==="] * len(_COLUMNS), figures:
            self.write(" ".join(f"{cell:>8}" for cell in row))

    def exiting(self, code: int) -> None:
        self.write(f"**** actorsched dag (condor_DAGMAN) pid {os.getpid()} EXITING WITH STATUS {code}")
        self.flush()

    def flush(self) -> None:
        if self._lines:
            lines, self._lines, now = self._lines, [], time.strftime("%m/%d/%y %H:%M:%S")
            try:
                text.append(self.path, "".join(f"{now} {line}\n" for line in lines))
            except OSError as error:
                self._on_failure(f"cannot write {text.shown(self.path)}: {error.strerror}")


class EventLogs:
    """It writes the jobs' logs and `nodes.log`, which has every event. A failed write stops nothing.

    An event is logged just before the journal records it. So a kill loses none, and the only one that can
    come again when the run is taken up is the last of its file.
    """

    def __init__(self, nodes_log: str, is_resumed: bool, note: Callable[[str], None]) -> None:
        self._nodes_log, self._is_resumed, self._note = nodes_log, is_resumed, note
        self._last: dict[str, list[bytes]] = {}

    def write(self, events: Iterable[tuple[str | None, str]]) -> None:
        """Each is given with its job's log."""
        by_path = defaultdict(list)
        for own, event in events:
            for path in {own or self._nodes_log, self._nodes_log}:
                by_path[path].append(event)
        for path, texts in by_path.items():
            try:
                if not (self._is_resumed and self._was_last(path, texts[-1])):
                    text.append(path, "".join(texts))
            except OSError as error:
                self._note(f"cannot write the job log {text.shown(path)}: {error.strerror}")

    def _was_last(self, path: str, event: str) -> bool:
        if path not in self._last:
            self._last[path] = _HEADER.findall(text.tail(path, 8192))[-1:]
        return self._last[path] == _HEADER.findall(event.encode())[-1:]


def _event(code: int, job: tuple[int, int], at: float | None, *lines: str) -> str:
    moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
    return f"{code:03} ({job[0]:03}.{job[1]:03}.000) {moment} " + "".join(
        f"{line}\n" for line in (*lines, "...")
    )


def submitted(job: tuple[int, int], node: str) -> str:
    host = f"Job submitted from host: <{os.uname().nodename}>"
    return _event(0, job, None, host, f"    DAG Node: {printable(node)}")


def executing(job: tuple[int, int], worker: str | None, at: float | None) -> str:
    return _event(1, job, at, f"Job executing on host: <{printable(worker or 'unknown')}>")


def terminated(job: tuple[int, int], value: int, cpu_seconds: float) -> str:
    days, seconds = divmod(int(cpu_seconds), 86400)
    used = f"{days} {time.strftime('%H:%M:%S', time.gmtime(seconds))}"
    usage = [
        f"\t\tUsr {used if side == 'Remote' else '0 00:00:00'}, Sys 0 00:00:00  -  {span} {side} Usage"
        for span in ("Run", "Total")
        for side in ("Remote", "Local")
    ]
    traffic = [
        f"\t0  -  {span} Bytes {way} By Job" for span in ("Run", "Total") for way in ("Sent", "Received")
    ]
    core = ["\t(0) No core file"] * (value < 0)
    return _event(5, job, None, "Job terminated.", _termination(value), *core, *usage, *traffic)


def aborted(job: tuple[int, int], reason: str) -> str:
    return _event(9, job, None, "Job was aborted.", f"\t{printable(reason)}")


def held(job: tuple[int, int], reason: str) -> str:
    return _event(12, job, None, "Job was held.", f"\t{printable(reason)}", "\tCode 0 Subcode 0")


def post_ended(job: tuple[int, int], node: str, value: int) -> str:
    return _event(
        16, job, None, "POST Script terminated.", _termination(value), f"    DAG Node: {printable(node)}"
    )


def _termination(value: int) -> str:
    return (
        f"\t(1) Normal termination (return value {value})"
        if value >= 0
        else f"\t(0) Abnormal termination (signal {-value})"
    )
