"""Runs on the worker, around a job that needs its input opened, files transferred or reruns.

    python -I -S starter.py PLAN PROGRAM ARGUMENTS...

It is run as a file and imports nothing of ours, so that it starts quickly. It ends as the job did. What
would put the job on hold in HTCondor is said on stderr, and in the file that the plan names as `held`.
"""

import contextlib
import json
import os
import resource
import shutil
import signal
import stat
import sys
from typing import Any

Plan = dict[str, Any]

STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


class JobHeld(Exception):
    pass


class Signals:
    """The job gets the same ones, and may need time. A job that tidies up with `kill 0` sends them too."""

    def __init__(self) -> None:
        self._is_stopped = False
        signal.pthread_sigmask(signal.SIG_BLOCK, {*STOPS, signal.SIGCHLD})

    def is_stopped(self) -> bool:
        """It tells whether the worker, or whoever else started us, has asked the job to stop."""
        while sent := signal.sigtimedwait(STOPS, 0):
            self._note(sent)
        return self._is_stopped

    def wait_for(self, child: int) -> int:
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            self._note(signal.sigwaitinfo({*STOPS, signal.SIGCHLD}))
        return os.waitstatus_to_exitcode(ended[1])

    def _note(self, sent: signal.struct_siginfo) -> None:
        self._is_stopped |= sent.si_signo in STOPS and sent.si_pid == os.getppid()


def main() -> None:
    with open(sys.argv[1]) as file:
        plan = json.load(file)
    signals = Signals()
    try:
        for left in range(plan.get("retries", 0), -1, -1):
            status = attempt(plan, sys.argv[2:], signals)
            if signals.is_stopped() or not left or status in plan["final"]:
                break
            start_output_anew()
    except (JobHeld, OSError) as error:
        reason = f"{error.filename}: {error.strerror}" if getattr(error, "filename", None) else str(error)  # type: ignore[union-attr]
        print(f"actorsched: {reason}", file=sys.stderr)
        with open(plan["held"], "w", errors="backslashreplace") as file:
            file.write(reason)
        sys.exit(1)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The job's own core file is the one to keep.
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
    sys.exit(status)


def attempt(plan: Plan, argv: list[str], signals: Signals) -> int:
    scratch, folder, transfer, stdin = plan["scratch"], plan["folder"], plan["transfer"], plan["input"]
    os.chdir(folder)
    remove(scratch)  # A lost attempt may have left its files.
    os.makedirs(scratch, 0o700, exist_ok=True)
    if stdin and not os.path.exists(stdin):
        raise JobHeld(f"its input {stdin} is not there")
    if transfer:
        for path in transfer["inputs"] + [stdin] * bool(stdin and os.path.isfile(stdin)):
            if not os.path.exists(path):
                raise JobHeld(f"its input file {path} is not there, in {folder}")
            copy(path, os.path.join(scratch, arrives_as(path, transfer)), leave_out=os.path.dirname(scratch))
        os.chdir(scratch)
    argv = [place_program(plan, argv[0]), *argv[1:]]
    before = top_level_files(scratch)
    status = -signal.SIGTERM if signals.is_stopped() else run(argv, stdin, signals)
    succeeded = status == plan.get("success", 0)
    # The files of a stopped job may be half done, and would replace the next run's inputs.
    if transfer and signals.is_stopped():
        return status % 255 + 1 if succeeded else status
    if transfer and (succeeded or transfer["after_failure"]):
        missing = copy_back(transfer, os.path.join(folder, transfer["destination"]), before)
        if missing and status == 0:  # Otherwise the job's own failure says more.
            raise JobHeld(f"it did not write {', '.join(missing)}, which transfer_output_files lists")
    return status


def place_program(plan: Plan, program: str) -> str:
    """It returns the path to run. As in HTCondor it comes after the inputs, which may have its name."""
    scratch, transfer = plan["scratch"], plan["transfer"]
    arrived = os.path.join(scratch, os.path.basename(program))
    if plan["copy_program"]:
        copy(program, arrived)
    elif (relative := transfer.get("relative_program")) and os.path.isfile(relative):
        arrived = os.path.join(scratch, relative)  # It was not to be transferred, and is among the inputs.
    elif os.path.exists(program) or not os.path.isfile(arrived):
        return program
    os.chmod(arrived, 0o755)
    return arrived


def run(argv: list[str], stdin: str | None, signals: Signals) -> int:
    with open("/proc/self/environ", "rb") as file:  # Python has added LC_CTYPE to its own.
        env = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry[:1] not in b"=")
    env[b"PWD"] = os.getcwdb()
    actions = [(os.POSIX_SPAWN_OPEN, 0, stdin, os.O_RDONLY, 0)] if stdin else []
    try:
        child = os.posix_spawn(
            argv[0],
            argv,
            env,
            file_actions=actions,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, *STOPS),
        )
    except OSError as error:
        is_script = isinstance(error, FileNotFoundError) and os.path.exists(argv[0])
        why = (
            "the interpreter on its #! line is missing, or the line ends in CRLF"
            if is_script
            else error.strerror
        )
        raise JobHeld(f"cannot run {os.path.basename(argv[0])}: {why}") from None
    return signals.wait_for(child)


def start_output_anew() -> None:
    for stream in 1, 2:
        if stat.S_ISREG(os.fstat(stream).st_mode):
            os.ftruncate(stream, 0)
            os.lseek(stream, 0, os.SEEK_SET)


def arrives_as(path: str, transfer: Plan) -> str:
    """A folder that is written with a final slash stands for what is in it."""
    if transfer["keep_paths"] and not os.path.normpath(path).startswith(("/", "../")):
        return os.path.normpath(path)
    return "" if path.endswith("/") else os.path.basename(os.path.abspath(path))


def top_level_files(folder: str) -> dict[str, tuple[int, int, int]]:
    with os.scandir(folder) as entries:
        found = {entry.name: entry.stat() for entry in entries if entry.is_file()}
    return {name: (facts.st_ino, facts.st_size, facts.st_mtime_ns) for name, facts in found.items()}


def copy_back(transfer: Plan, folder: str, before: dict[str, tuple[int, int, int]]) -> list[str]:
    """It copies from the current folder, and returns what is listed but not there."""
    paths, remaps = transfer["outputs"], transfer["remaps"]
    if paths is None:
        paths = [name for name, facts in top_level_files(".").items() if before.get(name) != facts]
    for path in filter(os.path.exists, paths):
        name = arrives_as(path, transfer)
        for source, own in (
            [(path, name)] if name else [(os.path.join(path, entry), entry) for entry in os.listdir(path)]
        ):
            target = os.path.join(folder, remaps.get(os.path.normpath(source)) or remapped(own, remaps))
            is_into = os.path.isfile(source) and (target.endswith("/") or os.path.isdir(target))
            copy(source, os.path.join(target, os.path.basename(source)) if is_into else target)
    return [path for path in paths if not os.path.exists(path)]


def remapped(name: str, remaps: dict[str, str]) -> str:
    """A remap of a folder also moves what is in it."""
    above, last = os.path.split(name)
    return remaps.get(name) or (os.path.join(remapped(above, remaps), last) if above else name)


def copy(source: str, target: str, leave_out: str = "") -> None:
    if os.path.isdir(source):
        if not (leave_out and os.path.samefile(source, leave_out)):
            os.makedirs(target, exist_ok=True)
            for name in os.listdir(source):
                copy(os.path.join(source, name), os.path.join(target, name), leave_out)
    elif not (os.path.exists(target) and os.path.samefile(source, target)):  # The job may have left a link.
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.isfile(target) and not os.access(target, os.W_OK):
            os.unlink(target)
        shutil.copyfile(source, target)
        # This spares /dev/null. With the time kept, any later write shows as a change.
        if os.path.isfile(target):
            with contextlib.suppress(PermissionError):
                shutil.copystat(source, target)


def remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder):  # Jobs leave read-only folders, as a Go module cache does.
        for above, folders, _ in os.walk(folder):
            for path in (os.path.join(above, name) for name in folders):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
