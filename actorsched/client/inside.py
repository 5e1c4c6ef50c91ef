"""What a job can learn about itself."""

import os
from pathlib import Path
from typing import NamedTuple


class CurrentJob(NamedTuple):
    id: str
    attempt: int  # From 1.
    worker: str
    slots: int
    checkpoint: Path  # What a failed or evicted attempt leaves in this file, the next one finds there.


def current_job() -> CurrentJob | None:
    """In a function or in a Python command that runs as a job; None elsewhere."""
    try:
        job, attempt, worker, slots, checkpoint = (
            os.environ[f"ACTORSCHED_{name}"]
            for name in ("JOB_ID", "ATTEMPT", "WORKER", "SLOTS", "CHECKPOINT")
        )
    except KeyError:
        return None
    return CurrentJob(job, int(attempt), worker, int(slots), Path(checkpoint))
