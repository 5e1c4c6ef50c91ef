"""`show`."""

import shlex
import signal
import sys
import time
from typing import Any

import click
import msgspec

from actorsched.cli.common import connect, folder_option, job_argument, json_option
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.views import failure_causes
from actorsched.client.explaining import call_text, describing, forgotten_failures
from actorsched.client.remote import Remote
from actorsched.client.submitting import keywords
from actorsched.client.submitting.environment import SNAPSHOT
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.requests import AttemptInfo, JobDetail, Selection
from actorsched.nodes.protocol.reasons import in_words
from actorsched.nodes.protocol.sizes import show_size
from actorsched.nodes.protocol.specs import SHARE_A_REASON, Function, Options


@click.command()
@job_argument
@json_option
@folder_option
def show(job: str, as_json: bool) -> None:
    """Show one job, with every attempt.

    \b
      actorsched show 12
      actorsched show 12.7 --json
    """
    remote, interval = connect(), ids.parse_one(job)
    detail = remote.show(interval, with_call=True)
    if describing.is_array(interval, detail):
        fields, attempts = _of_array(remote, job, interval, detail), []
    else:
        fields, attempts = _of_one(remote, detail), detail.attempts
    if as_json:
        display.as_json(fields | _spec_fields(detail) | {"attempts": [*map(_attempt_fields, attempts)]})
        return
    screen, members = Screen.of(sys.stdout), fields.get("members")
    display.facts([("job", fields["id"]), ("name", fields["name"]), ("state", screen.state(fields["state"]))])
    display.facts([("reason", fields["reason"]), ("members", members and display.counts(members, screen))])
    if parameters := fields["parameters"]:
        each = f"{', '.join(parameters)}; `actorsched jobs {job}` lists each member's"
        display.facts([("parameters", each if members else describing.parameters(parameters.items()))])
    elif detail.spec.columns and not (detail.values or detail.spec.function or members):
        display.facts([("parameters", "lost to damage of the state file")])
    _print_spec(detail, fields["command"], fields["call"], fields["cwd"])
    if members:
        display.write(
            failure_causes.section(
                screen, failure_causes.of(remote, Selection((interval,)), members), members
            )
        )
    if attempts:
        print()
        header = "#", "WORKER", "SLURM JOB", "GPUS", "STARTED", "TIME", "CPU", "MEMORY", "OUTCOME"
        display.table(header, (_attempt_row(attempt, screen) for attempt in attempts))


def _of_one(remote: Remote, job: JobDetail) -> dict[str, Any]:
    parameters = dict(zip(placeholders.parameters(job.spec), job.values, strict=False))
    return display.job_fields(job.info, job.info.first, parameters) | {
        "command": describing.command(job),
        "call": call_text.of(remote, job.spec),
        "cwd": placeholders.folder_of(job.spec, job.info.first, job.values),
    }


def _of_array(remote: Remote, name: str, interval: ids.Interval, first: JobDetail) -> dict[str, Any]:
    """It gives the fields of a job, with None where its members differ."""
    counts = forgotten_failures.count(remote, Selection((interval,)))
    members = forgotten_failures.included(counts)
    state = describing.array_state(members)
    alike = remote.jobs(Selection((interval,), (state,))) if state in SHARE_A_REASON else ()
    return dict.fromkeys(display.job_fields(first.info, first.info.first, {})) | {
        "id": name,
        "name": first.spec.name,
        "state": state,
        "reason": next((in_words(info.reason) for info in alike), None)
        or forgotten_failures.in_words(counts),
        "members": members,
        "parameters": dict.fromkeys(placeholders.parameters(first.spec)),
        "command": list(first.spec.argv),
        "call": None,
        "cwd": placeholders.plain(first.spec.cwd),
    }


def _spec_fields(detail: JobDetail) -> dict[str, object]:
    spec = detail.spec
    return {
        "output": spec.output and placeholders.plain(spec.output),
        "error": spec.error and placeholders.plain(spec.error),
        "snapshot": dict(spec.env).get(SNAPSHOT),
        "python": spec.function and spec.function.python,
        **msgspec.structs.asdict(detail.options),
        "after": _ids(detail.after),
        "after_any": _ids(detail.after_any),
        "submitted": detail.submitted,
    }


def _print_spec(detail: JobDetail, command: list[str], call: str | None, folder: str) -> None:
    options = [
        _as_typed(name, value)
        for name, value in msgspec.structs.asdict(detail.options).items()
        if value != getattr(Options(), name)
    ]
    display.facts(
        [
            ("command", shlex.join(command) or None),
            ("call", call),
            ("function", detail.spec.function and _describe(detail.spec.function)),
            ("after", " ".join(_ids(detail.after)) or None),
            ("after any", " ".join(_ids(detail.after_any)) or None),
            ("folder", folder),
            ("snapshot", dict(detail.spec.env).get(SNAPSHOT)),
            ("options", " ".join(options) or None),
            ("stdout", detail.spec.output and placeholders.plain(detail.spec.output)),
            ("stderr", detail.spec.error and placeholders.plain(detail.spec.error)),
            ("submitted", display.moment(detail.submitted)),
        ]
    )


def _describe(function: Function) -> str:
    processes = {1: "a fresh process", 0: "a reused process"}
    process = processes.get(function.reuse, f"a process that serves {function.reuse:,} calls")
    return f"Python {function.python}, in {process}"


def _ids(intervals: tuple[ids.Interval, ...]) -> list[str]:
    return [ids.show_interval(interval) for interval in intervals]


def _as_typed(option: str, value: object) -> str:
    if isinstance(value, tuple):
        return shlex.join(word for label in value for word in ("--on", label))
    flag = keywords.flag(option)
    if option == "evict_signal":
        value = next((number.name.removeprefix("SIG") for number in signal.Signals if number == value), value)
    elif option in ("time", "grace") and isinstance(value, float):
        value = display.duration(value)
    elif option == "memory" and isinstance(value, int):
        value = display.size(value)
    elif option == "gpus":
        value = f"{value:g}"
    return flag if value is True else f"{flag} {value}"


def _attempt_fields(attempt: AttemptInfo) -> dict[str, object]:
    fields = msgspec.structs.asdict(attempt) | display.status_fields(attempt.status)
    del fields["job"], fields["status"]
    return fields | {"reason": in_words(attempt.reason)}


def _attempt_row(attempt: AttemptInfo, screen: Screen) -> tuple[object, ...]:
    memory = show_size(attempt.peak_memory) if attempt.peak_memory else None
    if attempt.peak_memory_below:
        memory = f"< {show_size(attempt.peak_memory_below)}"
    outcome = joined(": ", [screen.state(attempt.outcome or "running"), attempt.reason])
    taken = (
        attempt.run_time
        if attempt.outcome or not attempt.started
        else max(0.0, time.time() - attempt.started)
    )
    times = display.recent_moment(attempt.started), display.seconds(taken), display.seconds(attempt.cpu_time)
    return attempt.attempt, attempt.worker, attempt.allocation, attempt.gpus, *times, memory, outcome
