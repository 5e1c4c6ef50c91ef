"""The verdict, from the record alone. Nothing here reads the scheduler's state or logs."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from simulations.chaos.record import ACTIVITY, GIVEN_UP, TICK, UNKNOWN, Line

VIOLATIONS = {
    "lost": "acknowledged, and never completed",
    "overlapping": "an attempt was active after a newer one began",
    "stray": "processes that outlived their attempt",
    "changed": "an outcome changed, or the job ran on, after it was seen",
    "wrong": "the outcome is not what the job did",
    "doubled": "one submit made two jobs, or two got one id",
    "set back": "an attempt found an older checkpoint than it was due",
    "torn": "an attempt found a checkpoint that was never whole",
    "garbled": "a command, output or result came back as other bytes",
    "unexplained": "an error in place of a value named no damage",
}
_NAMES_DAMAGE = re.compile("is damaged|lost to damage")
_AFTER_SALVAGE = re.compile("there is no job|has been forgotten")  # It has said which it dropped.


@dataclass
class Run:
    """One start of a job."""

    name: str
    worker: str
    began: float
    last_active: float
    ended: bool = False
    orphan_ticks: int = 0  # Of its daemon, since the job itself last wrote.

    @property
    def attempt(self) -> int:
        return int(self.name.partition("-")[0])


@dataclass
class Verdict:
    violations: dict[str, dict[str, str]] = field(default_factory=lambda: {kind: {} for kind in VIOLATIONS})
    runs: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))  # By key, oldest first.
    acknowledged: int = 0
    unacknowledged: int = 0  # They ran, but their client was killed or gave up before it had the id.
    given_up: list[int] = field(default_factory=list)  # How often each had started.
    run_again: int = 0
    completed_again: int = 0
    checkpoints_found: int = 0
    due_the_last: int = 0  # Of those, the ones whose predecessor had renamed one, and was not cut off.
    values_read: int = 0
    damage_named: int = 0
    without_parameters: int = 0

    @property
    def passed(self) -> bool:
        return not any(self.violations.values())

    def blame(self, kind: str, subject: str, what: str) -> None:
        self.violations[kind].setdefault(subject, what)


def judge(lines: list[Line], orphan_seconds: float) -> Verdict:
    """A daemon may run for `orphan_seconds` after its job. Counted in its ticks, so frozen time is free."""
    verdict = Verdict()
    codes: dict[str, str] = {}  # Of the acknowledged jobs, by key.
    ids: dict[str, str] = {}
    keys: dict[str, str] = {}
    outcomes: dict[str, list[str]] = {}  # By id.
    for line in lines:
        if line.kind in ACTIVITY or line.kind == "ack":
            key, job = line.words[:2]
            if ids.setdefault(key, job) != job or keys.setdefault(job, key) != key:
                verdict.blame("doubled", f"job {job}", f"is {key}, which clashes with an earlier line")
        match line.kind, line.words:
            case "ack", [key, _, code]:
                codes[key] = code
            case "saw", [job, *outcome]:
                if (first := outcomes.setdefault(job, outcome))[:2] != outcome[:2]:
                    verdict.blame("changed", f"job {job}", f"was {_words(first)}, and then {_words(outcome)}")
            case "stray", [pid, *command]:
                verdict.blame("stray", f"process {pid}", " ".join(command))
            case kind, [_, job, name, _] if kind in ACTIVITY:
                _follow(verdict, line)
                if job in outcomes and kind != "child":
                    verdict.blame("changed", f"job {job}", f"ran as {name} after its outcome was seen")
    for key, runs in verdict.runs.items():  # Only now, since a job that writes again was not over.
        for run in runs:
            if run.orphan_ticks * TICK > orphan_seconds:
                verdict.blame("stray", f"job {ids[key]}", f"left the daemon of {run.name} running")
    for key, code in codes.items():
        _judge_outcome(verdict, ids[key], verdict.runs.get(key, []), code, outcomes.get(ids[key]))
    _judge_checkpoints(verdict, lines)
    _judge_values(verdict, lines)
    verdict.acknowledged, verdict.unacknowledged = len(codes), len(verdict.runs.keys() - codes.keys())
    verdict.run_again = sum(len(runs) > 1 for runs in verdict.runs.values())
    verdict.completed_again = sum(sum(run.ended for run in runs) > 1 for runs in verdict.runs.values())
    return verdict


def _follow(verdict: Verdict, line: Line) -> Run:
    key, job, name, worker = line.words
    runs = verdict.runs[key]
    if (run := next((it for it in runs if (it.name, it.worker) == (name, worker)), None)) is None:
        runs.append(run := Run(name, worker, line.time, line.time))
        runs.sort(key=lambda it: it.attempt)  # An old attempt may be late even with its first line.
    if run is not runs[-1]:
        what = f"wrote `{line.kind}` as {name} on {worker} at {line.time:.2f}, after {runs[-1].name} began"
        verdict.blame("overlapping", f"job {job}", what)
    if line.kind == "child":
        run.orphan_ticks += 1
    else:
        run.orphan_ticks, run.last_active, run.ended = 0, line.time, line.kind == "end"
    return run


def _judge_outcome(verdict: Verdict, job: str, runs: list[Run], code: str, outcome: list[str] | None) -> None:
    if outcome is None:
        verdict.blame("lost", f"job {job}", f"has no outcome, after {len(runs)} starts")
    elif outcome[0] == GIVEN_UP:
        verdict.given_up.append(len(runs))
    elif not any(run.ended for run in runs):
        verdict.blame("lost", f"job {job}", f"never ran to its end, and is {_words(outcome)}")
    elif outcome[:2] != ["succeeded" if code == "0" else "failed", code]:
        verdict.blame("wrong", f"job {job}", f"exited with {code}, and is {_words(outcome)}")
    elif not runs[-1].ended or outcome[2] not in (UNKNOWN, runs[-1].name):
        verdict.blame("wrong", f"job {job}", f"has an outcome that is not of its last run, {runs[-1].name}")


def _judge_checkpoints(verdict: Verdict, lines: list[Line]) -> None:
    """An attempt is due the last that was renamed, or after a lost machine the last that was stored."""
    silent = {tuple(it.words) for it in lines if it.kind == "silent"}
    reboots = [it for it in lines if it.kind == "fault" and it.words[1] == "reboot-worker"]
    allowed: dict[str, list[str]] = defaultdict(lambda: [UNKNOWN])  # By job, oldest first.
    whole: dict[str, set[str]] = defaultdict(lambda: {UNKNOWN})
    renamed: dict[str, Line] = {}

    def drop_those_before(job: str, version: str) -> None:
        if version in allowed[job]:
            del allowed[job][: allowed[job].index(version)]

    def was_cut_off(last: Line, until: float) -> bool:
        _, job, name, worker, _ = last.words
        return (job, name.partition("-")[0]) in silent or any(
            it.words[0] == worker and last.time <= it.time <= until + float(it.words[2]) + TICK
            for it in reboots
        )

    for line in lines:
        match line.kind, line.words:
            case "saving", [_, job, _, _, version]:
                allowed[job].append(version)
                whole[job].add(version)
            case "renamed", [_, job, *_]:
                renamed[job] = line
            case "stored", [_, job, _, _, version]:
                drop_those_before(job, version)
            case "found", [_, job, name, _, version]:
                if (last := renamed.pop(job, None)) and not was_cut_off(last, line.time):
                    drop_those_before(job, last.words[-1])
                    verdict.due_the_last += 1
                verdict.checkpoints_found += version != UNKNOWN
                if version not in allowed[job]:
                    what = f"found {version} as {name}, not {allowed[job][0]} or a later one"
                    verdict.blame("set back" if version in whole[job] else "torn", f"job {job}", what)
                allowed[job] = [version]


def _judge_values(verdict: Verdict, lines: list[Line]) -> None:
    put = {it.words[0]: {"command": it.words[1], "output": it.words[2]} for it in lines if it.kind == "put"}
    is_damaged = is_salvaged = False
    for line in lines:
        match line.kind, line.words:
            case "damage", _:
                is_damaged = True
            case "salvage", _:
                is_salvaged = True
            case "got", [_, "command", digest] if digest == UNKNOWN and is_salvaged:
                verdict.without_parameters += 1
            case "got", [job, what, digest] if job in put:
                verdict.values_read += 1
                if digest != put[job][what]:
                    verdict.blame("garbled", f"job {job}", f"had another {what} at {line.time:.2f}")
            case "error", [job, *words]:
                message, is_start = " ".join(words), job == "start"
                is_named = _NAMES_DAMAGE.search(message) or (is_salvaged and _AFTER_SALVAGE.search(message))
                if is_damaged and is_named and not (is_start and is_salvaged):
                    verdict.damage_named += 1
                else:
                    verdict.blame("unexplained", "the start" if is_start else f"job {job}", f"got: {message}")


def _words(outcome: list[str]) -> str:
    return f"{outcome[0]} with code {outcome[1]}"
