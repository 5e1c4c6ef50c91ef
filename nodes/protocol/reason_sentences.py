"""Finds the kind of a reason that release 0.1.0 has left as a sentence, in a state file or a will.

Only the kinds that something acts on are told apart. The sentence is kept, and is still what users see.
"""

import re
import signal

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.reasons import JobReason

_JOB = r"\d{1,9}(?:\.\d{1,9})?"


def upgrade(sentence: str) -> JobReason:
    kind = "sentence"
    facts: dict[str, reasons.Fact] = {"words": sentence}
    if found := re.match(r"exited with code (\d{1,3})", sentence):
        kind, facts["status"] = reasons.exit_code.name, int(found[1])
    elif (found := re.match(r"killed by (\w+)($|;)", sentence)) and found[1] in signal.Signals.__members__:
        kind, facts["status"] = reasons.killed.name, -signal.Signals[found[1]].value
    elif found := re.match(f"it depends on job ({_JOB}),", sentence):
        kind, facts["job"] = reasons.dependency_failed.name, ids.parse(found[1])[1]
    elif "reached its time limit of" in sentence:
        kind = reasons.time_limit.name
    elif "past its memory limit of" in sentence:
        kind = reasons.memory_limit.name
    return JobReason(kind, facts)
