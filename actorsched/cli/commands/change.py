"""`cancel`, `hold`, `release`, `update`, `retry` and `forget`."""

from typing import Any

import click

from actorsched.cli.common import connect, folder_option, scheduling_options, selects_jobs
from actorsched.cli.terminal.display import counts, unfinished
from actorsched.client.submitting import keywords, parsing
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages.requests import Change, Changed, Selection, Verb
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.wording import plural

PROMPT_STOP = 1.0  # Most jobs end at the signal, and should read as cancelled when we return.


@click.command()
@selects_jobs()
@folder_option
def cancel(selection: Selection) -> None:
    """Cancel jobs, and stop those that are running.

    A running job's processes get SIGTERM, and SIGKILL after its --grace.

    \b
      actorsched cancel 12 14.3 20-25
      actorsched cancel --state queued --name 'test-*'
    """
    remote = connect()
    changed = remote.change(Change(Verb.CANCEL, selection))
    # With a state filter, the same selection would now pick other jobs.
    stopped = not changed.running if selection.states else remote.wait(selection, PROMPT_STOP)
    note = "" if stopped else "; those that run are killed when their grace time is over"
    print(f"cancelled {plural(changed.jobs, 'job')}{note}")


@click.command()
@selects_jobs()
@folder_option
def hold(selection: Selection) -> None:
    """Keep jobs from starting until they are released.

    \b
      actorsched hold 12
      actorsched hold --all
    """
    _report("held", connect().change(Change(Verb.HOLD, selection)))


@click.command()
@selects_jobs()
@folder_option
def release(selection: Selection) -> None:
    """Let held jobs start.

    \b
      actorsched release 12.1-10
      actorsched release --state held
    """
    print(f"released {plural(connect().change(Change(Verb.RELEASE, selection)).jobs, 'job')}")


class _KeepsTheCommand(click.Command):
    """It cannot change what a job runs, so for an option that would, it points to `clone`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if (flag := error.option_name) not in map(keywords.flag, keywords.JobOptions.__annotations__):
                raise
            raise BadInput(
                f"{self.name} cannot change {flag}; `actorsched clone` makes a new job with any option"
            ) from None


@click.command(cls=_KeepsTheCommand)
@selects_jobs()
@scheduling_options
@folder_option
def update(selection: Selection, **given: Any) -> None:
    """Change the options of jobs that have not started.

    It exits with 1 if there is none to change.

    \b
      actorsched update 12 --priority 10
      actorsched update --name 'sweep-*' --max-running 4 --time 3h
    """
    if not (options := keywords.changed_options(given)):
        raise BadInput("say what to change, as in `actorsched update 12 --priority 10`")
    changed = (remote := connect()).change(Change(Verb.UPDATE, selection, options))
    if changed.jobs:
        _report("updated", changed)
    elif changed.running:
        raise ActorschedError(
            f"nothing was updated: it came too late for {plural(changed.running, 'job')} that had started; "
            "`actorsched cancel` and then `actorsched retry` start a job again with other options"
        )
    else:
        jobs = remote.count(selection)
        why = f"none waits to start ({counts(jobs)})" if any(jobs.values()) else "no job matches"
        raise ActorschedError(
            f"nothing was updated: {why}; `actorsched retry` takes options for finished jobs"
        )


@click.command(cls=_KeepsTheCommand)
@selects_jobs()
@scheduling_options
@folder_option
def retry(selection: Selection, **given: Any) -> None:
    """Run failed, cancelled and skipped jobs again.

    They keep their ids, and the jobs that were skipped because of them come back too. Jobs that succeeded
    are taken only with --state succeeded.

    \b
      actorsched retry --state failed
      actorsched retry 12 --memory 16G --time 4h
    """
    options, remote = keywords.changed_options(given), connect()
    retried = remote.retry(selection, options)
    notes = [f"retried {plural(retried.jobs, 'job')}"]
    if retried.dependents:
        notes.append(f", and {retried.dependents:,} that had been skipped because of them")
    if blocked := retried.blocked - retried.stranded:
        notes.append(f"; left {blocked:,} as they are, since what they depend on has to be retried too")
    if retried.stranded:
        why = "what they depend on did not succeed and has been forgotten, or is lost"
        notes.append(f"; left {retried.stranded:,} as they are, since {why}")
    if not (retried.blocked or retried.jobs):
        notes.append(f"; {_why_none(remote.count(selection))}")
    print("".join(notes))


def _why_none(jobs: dict[State, int]) -> str:
    if not any(jobs.values()):
        return "no job matches"
    hint = " (add --state succeeded to run those again)" if jobs[State.SUCCEEDED] else ""
    return f"none is failed, cancelled or skipped: {counts(jobs)}{hint}"


@click.command()
@selects_jobs(required=False)
@click.option("--older-than", metavar="DURATION", help="Only jobs that finished longer ago than this.")
@folder_option
def forget(selection: Selection, older_than: str | None) -> None:
    """Delete finished jobs with their output, and free the space.

    \b
      actorsched forget --older-than 30d
      actorsched forget 12 --state succeeded
    """
    if (
        selection == Selection()
        and older_than is None
        and not click.get_current_context().params["everything"]
    ):
        raise BadInput("say which jobs: ids such as 12 or 10-20, --older-than, --state, --name or --all")
    remote, age = connect(), 0.0 if older_than is None else parsing.duration(older_than, "--older-than")
    kept = unfinished(remote.count(selection))
    note = f"; kept {kept:,} unfinished" if kept and older_than is None else ""
    print(f"forgot {plural(remote.forget(selection, age), 'job')}{note}")


def _report(done: str, changed: Changed) -> None:
    note = f"; left {changed.running:,} that had started" if changed.running else ""
    print(f"{done} {plural(changed.jobs, 'job')}{note}")
