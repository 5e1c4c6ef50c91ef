"""The one file that jobs, clients and faults append to. The order of its lines is the order of events.

    TIME start|tick|child|end KEY ID RUN WORKER    a job; RUN is ATTEMPT-PID, and `child` is its daemon
    TIME found|saving|renamed|stored KEY ID RUN WORKER VERSION
                                                   its checkpoint, which may count from `saving` on
    TIME ack KEY ID CODE                           a client was given the id; the job is to exit with CODE
    TIME saw ID STATE CODE RUN                     a client was told the outcome; RUN is the job's output
    TIME put ID COMMAND OUTPUT                     digests of what it is to run and to print
    TIME got ID command|output DIGEST              a client has read that; "-" if its parameters were missing
    TIME error ID|start MESSAGE                    in place of that, or of the distributor's start
    TIME silent ID ATTEMPT                         a client was told that this attempt's lease ran out
    TIME damage BYTES, TIME salvage                of the state file
    TIME fault HOST KIND SECONDS                   written when it is over
    TIME stray PID COMMAND                         found by a scan of /proc

The client makes up the KEY, so it names a job even if the scheduler gets the ids wrong.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

VARIABLE = "CHAOS_RECORD"
JOB_SCRIPT = str(Path(__file__).with_name("job.sh"))
TICK = 0.1
ACTIVITY = {"start", "tick", "child", "end"}
UNKNOWN = "-"
GIVEN_UP = "given-up"  # In place of the state `failed`, for a job that reached the limit on losses.


class Line(NamedTuple):
    time: float
    kind: str
    words: list[str]


def now() -> float:
    """The clock of /proc/uptime, which a shell can read without starting a program."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def is_given_up(reason: str | None) -> bool:
    return "the job is the likely cause" in (reason or "")


def parse(text: str) -> list[Line]:
    whole_lines = text.split("\n")[:-1]
    return [Line(float(at), kind, words) for at, kind, *words in map(str.split, whole_lines)]


class Record:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def note(self, kind: str, *words: object) -> None:
        descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, f"{now():.2f} {kind} {' '.join(map(str, words))}\n".encode())
        finally:
            os.close(descriptor)

    def note_outcome(self, job: str, state: str, code: int | None, reason: str | None, run: str = "") -> None:
        if is_given_up(reason):
            state, code, run = GIVEN_UP, None, ""
        self.note("saw", job, state, UNKNOWN if code is None else code, run.strip() or UNKNOWN)

    def read(self) -> list[Line]:
        return parse(self.path.read_text())
