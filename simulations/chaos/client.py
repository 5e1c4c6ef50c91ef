"""A user of the cluster: `python -m simulations.chaos.client python|cli JOBS FROM FOR LEASE SEED`.

It submits its jobs evenly over that time, notes each id and outcome that it is told, and ends when it knows
them all. Started again after a kill, it picks up from its notes. `audit` notes all outcomes once more,
and reads all commands and output back. `read ID...` reads those of some jobs.
"""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import cycle
from pathlib import Path

from actorsched import Client, Job
from actorsched.nodes.protocol.errors import NoDistributor
from simulations.chaos import record, values
from simulations.chaos.cluster import ACTORSCHED

NO_DISTRIBUTOR = 3
LONG, WITH_DAEMON, FAILING = 0.03, 0.3, 0.02  # Shares of the jobs; daemons, of the long ones.
PRINTING = 0.02
TEXTS = "plain", 'it\'s "quoted"  twice', "$HOME `id` * ? ~ #;&|", "back\\slash\\n %s %d", "naïve\t日本語 🙂"


class Plan:
    def __init__(self, notes: record.Record, name: str, jobs: str, *schedule: str) -> None:
        self.notes, self._jobs = notes, int(jobs)
        self._began, self._seconds, self._lease, seed = map(float, schedule)
        lines = notes.read()
        mine = [it.words[1] for it in lines if it.kind == "ack" and it.words[0].startswith(name)]
        seen = {it.words[0] for it in lines if it.kind == "saw"}
        self.unfinished = [job for job in mine if job not in seen]
        self._count, self._prefix = len(mine), f"{name}-{record.now():.2f}"
        # A function whose child is stopped exits by itself, which would vouch for half a file.
        self._ways_to_save = ["renames", "renames", "renames-and-waits", *["in-place"] * 2 * (name == "cli")]
        self._random = random.Random(f"{seed} {name} {self._count}")

    @property
    def is_submitted(self) -> bool:
        return self._count >= self._jobs

    def due(self) -> list[str]:
        """The argument of each job whose time has come."""
        share = min(1.0, (record.now() - self._began) / self._seconds)
        numbers = range(self._count, int(share * self._jobs))
        self._count += len(numbers)
        return [self._job(number) for number in numbers]

    def note_id(self, argument: str, job: str) -> None:
        key, _, _, code, *_ = argument.split()
        values.note_put(self.notes, job, argument)
        self.notes.note("ack", key, job, code)

    def _job(self, number: int) -> str:
        draw = self._random.random
        # Only a job that outlasts a lease can overlap its replacement.
        ticks = int((0.25 + 3.75 * draw()) * self._lease / record.TICK) if draw() < LONG else 0
        daemon = draw() < (WITH_DAEMON if ticks else WITH_DAEMON * LONG)
        code, lines = 7 if draw() < FAILING else 0, int(100_000 * draw()) if draw() < PRINTING else 0
        saves, text = (
            self._random.choice(self._ways_to_save) if ticks else "never",
            self._random.choice(TEXTS),
        )
        return f"{self._prefix}-{number} {ticks} {daemon:d} {code} {saves} {lines} {text}"


def as_a_function(argv: list[str]) -> bytes:
    done = subprocess.run(argv, stdout=subprocess.PIPE)
    if done.returncode:
        sys.stdout.buffer.write(done.stdout)
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
    return done.stdout


def use_python(plan: Plan) -> None:
    note_outcome = partial(values.note_outcome, plan.notes)

    def pick_up(client: Client) -> None:
        jobs = []
        for job_id in plan.unfinished:
            jobs.append(job := client.job(job_id))
            job.add_done_callback(note_outcome)
        wait(jobs)

    with _connect() as client, ThreadPoolExecutor(1) as thread:
        inherited = thread.submit(pick_up, client)  # Meanwhile new jobs keep to their schedule.
        ways: Iterator[Callable[[list[str]], Job]] = cycle(
            [
                client.command,
                partial(client.submit, as_a_function),
                partial(client.options(reuse=True).submit, as_a_function),
            ]
        )
        while not plan.is_submitted:
            batch = {it: next(ways)(values.command(it)) for it in plan.due()}
            for argument, job in batch.items():
                plan.note_id(argument, job.id)
                job.add_done_callback(note_outcome)
            time.sleep(0.1)
        inherited.result()


def _connect() -> Client:
    while True:
        with contextlib.suppress(NoDistributor):
            return Client()
        time.sleep(0.2)


def use_cli(plan: Plan) -> None:
    unfinished = set(plan.unfinished)
    while not plan.is_submitted or unfinished:
        if arguments := plan.due():
            unfinished.update(_submit(plan, arguments))
        if unfinished:
            arrays = sorted({job.partition(".")[0] for job in unfinished})
            unfinished -= _note_outcomes(plan.notes, *arrays, only=unfinished)
        time.sleep(0.5)


def _submit(plan: Plan, arguments: list[str]) -> list[str]:
    words = "submit", "--each-line", "-", "--", *values.command("{line}")
    while (array := _cli(*words, stdin="\n".join(arguments))) is None:
        # New keys, since those may have been taken with no answer.
        arguments = [it.replace(" ", "+ ", 1) for it in arguments]
    jobs = [f"{array.strip()}.{index}" for index in range(1, len(arguments) + 1)]
    for argument, job in zip(arguments, jobs, strict=True):
        plan.note_id(argument, job)
    return jobs


def _note_outcomes(notes: record.Record, *selection: str, only: set[str] | None = None) -> set[str]:
    while (listing := _cli("jobs", "--json", *selection)) is None:
        pass
    finished = [job for job in json.loads(listing) if job["state"] not in ("queued", "running")]
    for job in finished:
        if only is None or job["id"] in only:
            notes.note_outcome(job["id"], job["state"], job["exit_code"], job["reason"])
    return {job["id"] for job in finished}


def _cli(*words: str, stdin: str = "") -> str | None:
    done = subprocess.run([*ACTORSCHED, *words], input=stdin, stdout=subprocess.PIPE, text=True)
    if done.returncode == NO_DISTRIBUTOR:
        time.sleep(0.3)
        return None
    done.check_returncode()
    return done.stdout


def main(name: str, *arguments: str) -> None:
    notes = record.Record(Path(os.environ[record.VARIABLE]))
    if name == "audit":
        subprocess.run([*ACTORSCHED, "wait", "--all", "--timeout", "1m"])
        _note_outcomes(notes, "--all")
        arguments = tuple(dict.fromkeys(it.words[1] for it in notes.read() if it.kind == "start"))
    if name in ("audit", "read"):
        values.read_back(notes, os.environ["ACTORSCHED_DIR"], arguments)
        return
    use = use_python if name == "python" else use_cli
    use(Plan(notes, name, *arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
