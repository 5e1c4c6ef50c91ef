"""Starting and stopping a local supervisor, with its distributor and worker, on this machine."""

import contextlib
import math
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable

from actorsched.actors import codec
from actorsched.client.remote import Remote
from actorsched.nodes import programs
from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.protocol import forks
from actorsched.nodes.protocol.errors import ActorschedError, BadInput, NoDistributor
from actorsched.nodes.protocol.messages.cluster import WorkerInfo
from actorsched.nodes.protocol.processes import is_alive
from actorsched.nodes.protocol.transport.access import ACCESS_FILE, Locator, make_state_folder
from actorsched.nodes.protocol.up_files import LOG_FILE, WORKER_HAS_LEFT, is_up, recorded_supervisor

POLL = 0.01
FILE_POLL = 0.002
NOTICEABLE = 2.0
STARTING = 30.0
NO_WORKER = "--no-worker"
# It says how `up` was last given, so that after a reboot a bare `up` drops no `--host`, `--gpu-ids` or hook.
OPTIONS_FILE = "up.options"


class LocalSupervisor:
    """It runs in a session of its own, so that neither Ctrl-C nor a closed terminal reaches it."""

    def __init__(self, folder: str, arguments: list[str], temporary: bool, fork: bool) -> None:
        make_state_folder(folder)
        self.folder, self.log = folder, os.path.join(folder, LOG_FILE)
        try:
            # The log is kept open, since a temporary local supervisor takes the folder with it when it fails.
            self._log = open(os.open(self.log, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "rb")  # noqa: SIM115
        except OSError as error:
            raise BadInput(f"cannot write {self.log}: {error.strerror}; give another --dir") from None
        self._log_start = self._log.seek(0, os.SEEK_END)
        self.process = programs.start(
            ["up", "--foreground", "--dir", folder, *arguments, *["--temporary"] * temporary],
            stdin=subprocess.PIPE if temporary else subprocess.DEVNULL,
            output=self._log.fileno(),
            fork=fork,
        )

    def wait_for_address(self) -> None:
        """It is only for a new folder, where the address cannot be an earlier distributor's."""
        self._wait_until(lambda: os.path.exists(os.path.join(self.folder, ACCESS_FILE)), FILE_POLL)

    def wait_for_distributor(self) -> None:
        self._wait_until(lambda: _answers(self.folder), POLL)

    def wait_for_worker(self) -> None:
        with contextlib.closing(Remote(Locator(self.folder), patience=0)) as remote:
            self._wait_until(
                lambda: any(map(self._is_own_and_ready, remote.workers())) or WORKER_HAS_LEFT in self._said(),
                POLL,
            )

    def _wait_until(self, is_ready: Callable[[], bool], pause: float) -> None:
        """Meanwhile it makes the certificate, which would hold up the distributor."""
        with self._log:
            # If this fails, the distributor tries again, and says what is wrong.
            with forks.guard(), contextlib.suppress(ActorschedError):
                from actorsched.nodes.distributor.server import credentials

                credentials.provide(self.folder)
            while self.process.poll() is None:
                with contextlib.suppress(NoDistributor):
                    if is_ready():
                        return
                time.sleep(pause)
            said = self._said().splitlines()
        reasons = [line.removeprefix("actorsched: ") for line in said if line.startswith("actorsched: ")]
        if not reasons and _is_full(self.folder):  # The log had no room for the reason.
            reasons = [f"could not start, and the disk of {self.folder} is full; free a little space first"]
        error = ActorschedError(reasons[0] if reasons else "could not start:\n" + "\n".join(said[-20:]))
        error.exit_code = max(1, self.process.returncode)
        raise error

    def _said(self) -> str:
        self._log.seek(self._log_start)
        return self._log.read().decode(errors="replace")

    def _is_own_and_ready(self, worker: WorkerInfo) -> bool:
        """The list may also hold other workers, and the one from before a reboot."""
        import psutil

        with contextlib.suppress(psutil.Error):
            if worker.state not in ("starting", "lost") and worker.pid and worker.host == os.uname().nodename:
                return any(parent.pid == self.process.pid for parent in psutil.Process(worker.pid).parents())
        return False


class TemporaryCluster:
    """It ends, and its folder goes, when it is closed or this process dies. For `fork`, see `programs`."""

    def __init__(
        self, arguments: list[str], fork: bool = False, meanwhile: Callable[[], object] = lambda: None
    ) -> None:
        folder = tempfile.mkdtemp(prefix="actorsched-local-")
        self.locator = Locator(folder)
        self._supervisor = LocalSupervisor(
            folder, ["--host", "127.0.0.1", *arguments], temporary=True, fork=fork
        )
        try:
            with forks.guard():
                meanwhile()
            self._supervisor.wait_for_address()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._supervisor.process.terminate()
        self._supervisor.process.communicate()
        shutil.rmtree(self._supervisor.folder, ignore_errors=True)


def bring_up(folder: str, arguments: list[str]) -> bool:
    """It returns when all is ready, with False if all was up already."""
    if not is_up(folder):
        try:
            if _answers(folder):
                raise BadInput(f"a distributor is already running in {folder}; `actorsched worker` joins it")
            supervisor = LocalSupervisor(folder, arguments, temporary=False, fork=True)
            supervisor.wait_for_distributor() if NO_WORKER in arguments else supervisor.wait_for_worker()
            supervisor.process.returncode = 0  # It is meant to outlive us, which Popen would warn of.
            return True
        except ActorschedError:
            if not is_up(folder):  # Otherwise another `up` was quicker.
                raise
    deadline = time.monotonic() + STARTING
    while not _answers(folder):
        if time.monotonic() > deadline or not is_up(folder):
            log = os.path.join(folder, LOG_FILE)
            raise NoDistributor(f"{folder} was brought up, but its distributor does not answer; see {log}")
        time.sleep(POLL)
    return False


def _is_full(folder: str) -> bool:
    with contextlib.suppress(OSError):
        return not shutil.disk_usage(folder).free
    return False


def _answers(folder: str) -> bool:
    with contextlib.suppress(NoDistributor), contextlib.closing(Remote(Locator(folder))) as remote:
        remote.open()
        return True
    return False


def bring_down(folder: str, on_delay: Callable[[], None]) -> bool:
    """It returns when all has stopped, with False if nothing was up."""
    if (supervisor := recorded_supervisor(folder)) is None or (alive := is_alive(supervisor)) is False:
        return False
    if alive is None:
        raise BadInput(f"{folder} was brought up on {supervisor.host}; run `actorsched down` there")
    with contextlib.suppress(ProcessLookupError):
        os.kill(supervisor.pid, signal.SIGTERM)
        os.kill(supervisor.pid, signal.SIGCONT)
    delayed_at = time.monotonic() + NOTICEABLE
    while is_alive(supervisor):
        if time.monotonic() > delayed_at:
            delayed_at = math.inf
            on_delay()
        time.sleep(POLL)
    return True


def remember_options(folder: str, arguments: list[str]) -> None:
    try:
        here = os.getcwd()
    except FileNotFoundError:
        here = "/"
    atomic_files.write(os.path.join(folder, OPTIONS_FILE), codec.encode((here, arguments)))


def recall_options(folder: str) -> list[str]:
    """It gives the arguments of the last `up`, and changes to the folder that their paths start from."""
    try:
        with open(os.path.join(folder, OPTIONS_FILE), "rb") as file:
            there, arguments = codec.decode(file.read(), tuple[str, list[str]])
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, codec.Malformed):
        raise BadInput(
            f"cannot read {os.path.join(folder, OPTIONS_FILE)}; give `up` its options again"
        ) from None
    try:
        if arguments:
            os.chdir(there)
    except OSError as error:
        raise BadInput(
            f"the last `up` ran in {there} ({error.strerror}); give it its options again"
        ) from None
    return list(arguments)


def forget_options(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.remove(os.path.join(folder, OPTIONS_FILE))
