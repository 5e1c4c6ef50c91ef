"""Why a job is in its state. A reason is a kind and its facts, and this file has the words for each kind.

`exit_code(3)` makes a reason, `reason.is_a(exit_code)` tests one, and `str(reason)` words it. The names of a
kind and of its facts are sent and stored, so they never change. Its words may.
"""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from typing import Any, Generic, ParamSpec

from msgspec import Struct

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.resources import WORDING
from actorsched.nodes.protocol.sizes import show_excess
from actorsched.nodes.protocol.wording import describe_end, describe_status

P = ParamSpec("P")
KINDS: dict[str, ReasonKind[...]] = {}


class JobReason(Struct, frozen=True, array_like=True):
    """Its kind is any text, so that the ending of a job on a worker of a later release is never refused."""

    kind: str
    facts: dict[str, Fact]

    def is_a(self, *kinds: ReasonKind[...]) -> bool:
        return any(self.kind == kind.name for kind in kinds)

    def parts(self) -> Iterator[JobReason]:
        """This reason, and those that it has as facts."""
        yield self
        for fact in self.facts.values():
            if isinstance(fact, JobReason):
                yield from fact.parts()

    def includes(self, *kinds: ReasonKind[...]) -> bool:
        return any(part.is_a(*kinds) for part in self.parts())

    def __str__(self) -> str:
        if "words" in self.facts:  # Release 0.1.0 kept only the sentence.
            return str(self.facts["words"])
        try:
            return KINDS[self.kind].words(**self.facts)
        except (LookupError, TypeError, ValueError, ArithmeticError):  # It comes from a later release.
            facts = ", ".join(f"{name} {fact}" for name, fact in self.facts.items())
            return self.kind.replace("_", " ") + (f" ({facts})" if facts else "")


Fact = str | int | float | bool | JobReason | None


class ReasonKind(Generic[P]):
    """It decorates the function that words a kind. That function's parameters are the kind's facts."""

    def __init__(self, words: Callable[P, str]) -> None:
        self.name = words.__name__
        self.words: Callable[..., str] = words
        self.facts = words.__code__.co_varnames[: words.__code__.co_argcount]
        KINDS[self.name] = self

    def __call__(self, *values: P.args, **named: P.kwargs) -> JobReason:
        facts: dict[str, Any] = dict(zip(self.facts, values, strict=False), **named)
        return JobReason(self.name, facts)


def in_words(reason: JobReason | None) -> str | None:
    return None if reason is None else str(reason)


# Before an attempt's program starts. A `problem` is the diagnosis of whoever ran into it.


@ReasonKind
def waits_for_filesystem(path: str) -> str:
    return f"waits for the filesystem of {path}, which does not answer"


@ReasonKind
def waits_for_room(folder: str) -> str:
    return f"waits for other jobs to make room for its inputs in {folder}"


@ReasonKind
def cannot_start(problem: str) -> str:
    return problem


# How the program has ended. A `status` is an exit code, or minus a signal.


@ReasonKind
def failed() -> str:
    return "it failed"


@ReasonKind
def exit_code(status: int) -> str:
    return f"{describe_status(status)}"


@ReasonKind
def killed(status: int) -> str:
    return f"{describe_status(status)}"


def of_status(status: int) -> JobReason | None:
    return None if status == 0 else exit_code(status) if status > 0 else killed(status)


@ReasonKind
def time_limit(seconds: float) -> str:
    return f"reached its time limit of {seconds:g} s"


@ReasonKind
def memory_limit(used: int, limit: int, is_reused: bool) -> str:
    who = "its reused process" if is_reused else "killed: it"
    return "{} used {}, past its memory limit of {}".format(who, *show_excess(used, limit))


@ReasonKind
def machine_out_of_memory() -> str:
    return "killed by the kernel, as the machine ran out of memory"


@ReasonKind
def call_failed(problem: str) -> str:
    return problem


@ReasonKind
def died_in_call(status: int) -> str:
    hint = " (perhaps for lack of memory)" if status == -signal.SIGKILL else ""
    return f"its process {describe_end(status) or 'exited with code 0'} in mid-call{hint}"


@ReasonKind
def died_with_open_files(status: int) -> str:
    return f"its process {describe_end(status)} before it had closed its files"


@ReasonKind
def no_python_process(problem: str) -> str:
    return problem


@ReasonKind
def checkpoint_not_kept(cause: JobReason | None, problem: str) -> str:
    return f"{cause}; its checkpoint was not kept, as {problem}"


# What has stopped an attempt from outside.


@ReasonKind
def cancelled() -> str:
    return "cancelled by the user"


@ReasonKind
def being_cancelled() -> str:
    return "being cancelled"


@ReasonKind
def moved(worker: str) -> str:
    return f"moved from worker {worker}"


@ReasonKind
def drained_now(place: str, problem: str) -> str:
    return f"{place} was drained: {problem}"


@ReasonKind
def node_fault(problem: str, cause: JobReason | None = None) -> str:
    return problem if cause is None else f"{cause}, and {problem}"


@ReasonKind
def worker_left(worker: str, how: str) -> str:
    return f"worker {worker} {how}"


@ReasonKind
def worker_lost(worker: str, how: str) -> str:
    return f"worker {worker} {how}"


@ReasonKind
def perhaps_unstarted(cause: JobReason) -> str:
    return f"{cause}, perhaps before the job started"


@ReasonKind
def after_freeze(cause: JobReason | None) -> str:
    return f"{cause} just after being frozen"


@ReasonKind
def replaced() -> str:
    return "it was given to another worker"


@ReasonKind
def actor_crashed(error: str) -> str:
    return f"its actor on the worker crashed: {error}"


# What the scheduler has made of an ending.


@ReasonKind
def requeued(cause: JobReason | None) -> str:
    return f"requeued: {cause}"


@ReasonKind
def retrying(retry: int, retries: int, cause: JobReason | None) -> str:
    return f"retry {retry} of {retries}: {cause}"


@ReasonKind
def refunded(worker: str, cause: JobReason | None) -> str:
    return f"requeued for free, as worker {worker} is at fault: {cause}"


@ReasonKind
def in_doubt(worker: str, cause: JobReason | None) -> str:
    return f"{cause} on {worker}, which may be at fault; checking"


@ReasonKind
def waits_for_another_worker(cause: JobReason | None) -> str:
    return f"waits for another worker: {cause}"


@ReasonKind
def only_once(cause: JobReason | None) -> str:
    return f"{cause}; a --once job is not started again"


@ReasonKind
def too_many_losses(losses: int, cause: JobReason | None) -> str:
    blame = f"its worker was lost {losses} times while it ran, so the job is the likely cause"
    return f"{blame}; the last time, {cause}"


@ReasonKind
def outlasts_workers() -> str:
    blame = "its workers reached their time limit again and again, and it left no new checkpoint"
    advice = "give it a --time, longer-lived workers, or have it write $ACTORSCHED_CHECKPOINT"
    return f"it can never finish: {blame}; {advice}"


@ReasonKind
def trips_checks(problem: str, places: str) -> str:
    return f"{problem} (on {places}, where other jobs pass, so the job is the cause)"


@ReasonKind
def trips_checks_again(problem: str) -> str:
    return f"{problem} (again: it fails where other jobs pass, so the job is the cause)"


@ReasonKind
def deadlock(lack: str | None, holder: int) -> str:
    return (
        f"it could run only with {lack} that is held by jobs which wait for it, such as job "
        f"{ids.show(holder)}; have the job that waits ask for none, or do that work itself"
    )


# Dependencies, and the state file.


@ReasonKind
def waits_for_job(job: int) -> str:
    return f"waits for job {ids.show(job)}"


@ReasonKind
def dependency_failed(job: int, state: str) -> str:
    return f"it depends on job {ids.show(job)}, which {'was cancelled' if state == 'cancelled' else state}"


@ReasonKind
def dependency_forgotten(job: int, last: int) -> str:
    return f"it depends on job {ids.show_interval((job, last))}, which did not succeed and has been forgotten"


@ReasonKind
def member_forgotten(job: int) -> str:
    return f"job {ids.show(job)} did not succeed, and has been forgotten"


@ReasonKind
def needs_were_lost() -> str:
    return "what it needs was lost when the state file was damaged; submit it again"


@ReasonKind
def state_was_lost() -> str:
    return "its state was lost when the state file was damaged; it may or may not have run"


# What no worker has. `among` stands for the workers that meet the job's other needs: "worker with a GPU".


@ReasonKind
def needs_python(version: str, theirs: str) -> str:
    return f"needs a worker with its client's Python, {version}, and the workers have {theirs}"


@ReasonKind
def needs_newer_release(capabilities: str) -> str:
    return f"needs a worker of a newer release, which knows {capabilities}"


@ReasonKind
def needs_label(label: str, among: str) -> str:
    return f"needs the label {label}, which no {among} has"


@ReasonKind
def needs_resource(resource: str, amount: int, most: int, among: str, hint: str = "") -> str:
    needed, had = WORDING[resource].needed_and_had(amount, most)
    if most or WORDING[resource].is_bytes:
        return f"needs {needed}, and the largest {among} has {had}"
    return f"needs {needed}, and no {among} has any{hint and f' ({hint})'}"


@ReasonKind
def needs_several_mig(resource: str, amount: int) -> str:
    return f"needs {WORDING[resource].amount(amount)}, and a job can use only one MIG instance"


@ReasonKind
def needs_time(seconds: float | None, most: float, among: str) -> str:
    wanted = "time to run and to stop" if seconds is None else f"{seconds:,.0f} s"
    return f"needs {wanted}, and no {among} has more than {most:,.0f} s left"


@ReasonKind
def needs_full_allocation() -> str:
    return "needs an allocation of full length, as it has no --time, and only shorter ones run"


UNMET_NEEDS: tuple[ReasonKind[...], ...] = (
    needs_python, needs_newer_release, needs_label, needs_resource, needs_several_mig, needs_time,
    needs_full_allocation,
)  # fmt: skip


def as_clause(reason: JobReason) -> str:
    """An unmet need is worded for a column of a table, where it has no subject."""
    return f"it {reason}" if reason.is_a(*UNMET_NEEDS) else str(reason)


def as_predicate(reason: JobReason | None) -> str:
    """How a job has failed, in words that follow its name."""
    if reason is not None and reason.is_a(killed, memory_limit, machine_out_of_memory):
        return f"was {reason}"
    return str(reason) if reason is not None and reason.is_a(exit_code) else f"failed: {reason or ''}"


# Why the workers that could run a job do not. A `place` is a worker, or some of its GPUs.


@ReasonKind
def drained(place: str, problem: str) -> str:
    return f"{place} is drained: {problem}"


@ReasonKind
def paused(place: str, problem: str) -> str:
    return f"{place} is paused: {problem}"


@ReasonKind
def passed_over(place: str, problem: str) -> str:
    return f"{place} is passed over: {problem}"


@ReasonKind
def others_too(cause: JobReason, count: int) -> str:
    return f"{cause}; {count} more that could run it {'is' if count == 1 else 'are'} out of use too"
