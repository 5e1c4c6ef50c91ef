"""Telling whether a process that was once recorded is still the same live process."""

import os

from actorsched.nodes.protocol.messages.work import ProcessId


def this_process() -> ProcessId:
    pid = os.getpid()
    return ProcessId(
        host=os.uname().nodename,
        machine=_read("/etc/machine-id"),
        boot=_read("/proc/sys/kernel/random/boot_id"),
        pid_namespace=os.stat("/proc/self/ns/pid").st_ino,
        pid=pid,
        start_ticks=_start_ticks(pid) or 0,
    )


def is_alive(process: ProcessId) -> bool | None:
    """None if it is on another machine or in another container, where we cannot see."""
    here = this_process()
    if (process.host, process.machine) != (here.host, here.machine):
        return None
    if process.boot != here.boot:
        return False
    if process.pid_namespace != here.pid_namespace:
        return None
    return _start_ticks(process.pid) == process.start_ticks


def stat_fields(pid: int) -> list[str]:
    """Those of /proc/PID/stat that follow the name; none if there is no such process."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _start_ticks(pid: int) -> int | None:
    # Not psutil's start time, which moves when the wall clock is set.
    fields = stat_fields(pid)
    if not fields or (fields[0] in "ZX" and fields[17] == "1"):  # A zombie whose other threads have ended.
        return None
    return int(fields[19])


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read().strip()
    except (FileNotFoundError, ProcessLookupError):
        return ""
