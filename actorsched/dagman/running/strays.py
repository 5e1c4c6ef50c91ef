"""Kills what a workflow's programs have left running on this host."""

import contextlib
import os
import time

import psutil

MARK = "ACTORSCHED_DAG_RUN"  # This variable marks them, so that what leaves its process group can be found.


def kill(mark: str) -> None:
    """It spares jobs, clusters and workflows that a script has started through actorsched."""
    for _ in range(100):  # It looks again, since one may have forked meanwhile.
        strays = [process for process in psutil.process_iter() if _is_stray(process, mark)]
        for process in strays:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if not strays:
            return
        time.sleep(0.01)


def _is_stray(process: psutil.Process, mark: str) -> bool:
    try:
        env = process.environ()
        is_another_job = env.get("ACTORSCHED_JOB_ID") not in (None, os.environ.get("ACTORSCHED_JOB_ID"))
        if env.get(MARK) != mark or is_another_job:
            return False
        return "actorsched" not in map(os.path.basename, process.cmdline()[:4])
    except (psutil.Error, OSError):
        return False
