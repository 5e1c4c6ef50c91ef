"""The job actor: it lives for one attempt, linked to its process, and exits with how that ended."""

import contextlib
import signal
import time
from enum import Enum, auto

from msgspec.structs import replace

from actorsched.actors import Actor, BasePort, Data, Exit, ProgramEnded, Shutdown
from actorsched.nodes.protocol.messages.work import STDERR, Ended
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker import shutdown_signals
from actorsched.nodes.worker.core.events import Launch, NotLaunched, RanShort, Resume, Stop, Supplied, Wrote
from actorsched.nodes.worker.functions.interpreter import CallEnded, Interpreter
from actorsched.nodes.worker.jobs import checkpoints, ending, in_place, missing_program
from actorsched.nodes.worker.jobs.capture import Capture
from actorsched.nodes.worker.jobs.checkpoint_sender import Finish
from actorsched.nodes.worker.jobs.input_supplier import Supplier, Supplies
from actorsched.nodes.worker.jobs.launch_errors import CannotStart, GateClosed, Shortage
from actorsched.nodes.worker.jobs.scout import Answered, Scout
from actorsched.nodes.worker.jobs.site import Site
from actorsched.nodes.worker.processes.process_trees import Trees
from actorsched.nodes.worker.processes.sweeper import sweep

CHUNK = 256 << 10
SEND_AFTER, SEND_TAIL_AFTER = 0.02, 1.0
LINGER = 0.5  # For what a job leaves behind to end by itself, as the `tee` of `cmd > >(tee log)` does.
BRIEF = 1.0  # A job that ran longer can afford a search for what it may have left behind.
_PAUSING = signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT
_NEVER_ANSWERED = 126  # A call's exit code.


class _Alarm(Enum):
    SEND = auto()
    SETTLE = auto()
    KILL = auto()
    SWEEP = auto()
    END_SEARCH = auto()


class Job(Actor):
    trap_exits = True

    def __init__(self, launch: Launch, site: Site) -> None:
        self._launch, self._site = launch, site
        self._launcher, self._trees, self._worker = site.launcher, site.trees, site.worker
        self._attempt = launch.start.job, launch.start.attempt
        self._port: BasePort | None = None
        self._supplies: Supplies | None = None
        self._capture: Capture | None = None
        self._first_error = b""  # Only if its output begins on stderr.
        self._search: missing_program.Search | None = None
        self._is_searching = False
        self._send_due = self._sending = False
        self._stop: Stop | None = None  # If it decides the outcome.
        self._killing = False
        self._stop_signal: in_place.StopSignal | None = None
        self._sweep_pause, self._thaws_before = 0.005, site.warden.thaws

    async def init(self) -> None:
        if self._launch.start.has_inputs:
            self._supplies = Supplies(self._launcher.inputs, self._launch.start)
            if not self._supplies.are_complete:
                self.spawn_link(Supplier(self._supplies, self._site.checkpoints, self._site.name))
                return
        self._scout_and_start()

    def release(self) -> None:
        if self._supplies is not None:
            self._supplies.let_go()

    async def handle(self, message: object) -> None:
        match message:
            case Exit() if isinstance(ended := message.reason, ProgramEnded):
                if isinstance(self._port, Interpreter) and self._port.has_declined and not self._stop:
                    self._start(declined=self._port)
                    return
                now = time.monotonic()
                self._ended, self._run_time = ended, now - self._began
                if self._stop_signal is not None:
                    self._stop_signal.at_exit = checkpoints.stamp(self._checkpoint())
                if now < shutdown_signals.doubt_until and not self._stop:  # Its `Stop` may be about to come.
                    self.send_after(shutdown_signals.doubt_until - now, _Alarm.SETTLE)
                else:
                    await self._settle()
            case Exit(reason=reason) if self._port is None:
                self._on_prepared(reason)
            case Data(_, stream, data):
                if self._capture is None:
                    self._capture = Capture(self._attempt)
                    self._first_error = data[:64] if stream == STDERR else b""
                self._capture.add(stream, data)
                self._send_output(now=self._capture.pending >= CHUNK)
            case Stop():
                await self._on_stop(message)
            case Resume():
                assert self._port is not None and self._capture is not None
                self._sending = False
                self._port.resume()
                self._send_output(now=self._capture.pending >= CHUNK)
            case _Alarm.SEND:
                self._send_due = False
                self._send_output(now=True)
            case _Alarm.SETTLE:
                await self._settle()
            case _Alarm.KILL:
                await self._kill()
            case _Alarm.SWEEP:
                await self._sweep()
            case Answered() | _Alarm.END_SEARCH if self._is_searching:
                self._is_searching = False
                await self._settle()
            case ProgramEnded():  # We sent it ourselves, behind the last of the output.
                await self._finish()

    def _on_prepared(self, reason: object) -> None:
        """Its supplier or its scout has ended."""
        match reason:
            case Shutdown(None):
                self._scout_and_start()
            case Shutdown(Answered()):
                self._start()
            case Shutdown(CannotStart() | Shortage() as error):
                self._cannot_start(error)
            case _:
                self.stop(reason)

    def _scout_and_start(self) -> None:
        launch, launcher = self._launch, self._launcher
        if not launch.is_delayed or launcher.is_trusted(launch):
            self._start()
        else:
            place, paths = launcher.place_of(launch), launcher.paths_of(launch)
            self.spawn_link(Scout(launcher.places, place, paths, self._attempt, launch.start.options.time))

    def _start(self, declined: Interpreter | None = None) -> None:
        self._started, self._began, is_first = time.time(), time.monotonic(), self._port is None
        try:
            self._port, self._tree = self._launcher.launch(self, self._launch, self._supplies, declined)
        except GateClosed:
            self._exit(NotLaunched(self._attempt))
        except (CannotStart, Shortage) as error:
            self._cannot_start(error)
        else:
            if self._launch.is_delayed and is_first:
                self.send(self._worker, Supplied(self._attempt, self._started))

    def _cannot_start(self, error: CannotStart | Shortage) -> None:
        if isinstance(error, Shortage):
            self.send(self._worker, RanShort(str(error)))
            self._exit(NotLaunched(self._attempt))
        else:
            self._exit(error.as_ending(self._attempt, time.time()))

    async def _settle(self) -> None:
        if self._ended.status in missing_program.STATUSES and self._search is None and self._begin_search():
            return
        if self._ended.left_something or self._stop or self._must_look_for_strays():
            if not self._stop:
                self.send_after(LINGER, _Alarm.KILL)
            self.send(self.pid, _Alarm.SWEEP)
        else:
            await self._finish()

    def _begin_search(self) -> bool:
        """For the program that a shell may not have found. Returns whether there is one to look for."""
        if isinstance(self._port, Interpreter) or self._stop or self._run_time > missing_program.LONGEST_RUN:
            return False
        with contextlib.suppress(CannotStart, Shortage):
            variables = self._launcher.variables(self._launch)
            if search := missing_program.Search.of(self._launch, variables, self._started, self._first_error):
                self._launcher.places.visit(search, search.paths()).scouts.add(self.pid)
                self._search, self._is_searching = search, True
                self.send_after(missing_program.PATIENCE, _Alarm.END_SEARCH)
        return self._is_searching

    def _must_look_for_strays(self) -> bool:
        """Otherwise the sweeper's next round finds them: too late for a retry, or for a GPU's next job."""
        if isinstance(self._ended, CallEnded) and self._ended.lives_on:  # It knows that it has no children.
            return False
        start, was_frozen = self._launch.start, self._site.warden.thaws > self._thaws_before
        may_run_again = self._ended.status and (start.options.retries or was_frozen)
        return self._run_time > BRIEF or bool(start.gpus or may_run_again)

    async def _on_stop(self, stop: Stop) -> None:
        if self._port is None:
            self._exit(NotLaunched(self._attempt))
            return
        # A shutdown signals job and worker together, so one that has just ended may have left half done.
        if self._port.running or stop.outcome is Outcome.EVICTED:
            self._stop = self._stop or stop
        if stop.is_final and isinstance(self._port, Interpreter):
            self._port.kill_for_good()
        if stop.grace:
            self.send_after(stop.grace, _Alarm.KILL)
            await self._warn(stop.signal)
        else:
            await self._kill()

    async def _warn(self, number: int) -> None:
        assert self._port is not None
        port, warden = self._port, self._site.warden
        if self._stop is not None and self._stop_signal is None:
            leader = port.os_pid if port.running else None
            self._stop_signal = in_place.StopSignal(number, leader, self._checkpoint())
        spare_group = port.running
        port.kill(number)
        await self._signal_all(number, spare_group)
        if number not in _PAUSING and warden.lets_jobs_run():  # A stopped process acts on no other signal.
            port.kill(signal.SIGCONT)
            await self._signal_all(signal.SIGCONT, spare_group=port.running)
            if not warden.lets_jobs_run():  # A freeze has crossed that.
                await self._signal_all(signal.SIGSTOP)

    async def _kill(self) -> None:
        assert self._port is not None
        self._killing = True
        self._port.kill()
        await self._signal_all(signal.SIGKILL)

    async def _sweep(self) -> None:
        """The program has ended; the attempt has not until all its descendants have."""
        assert self._port is not None
        if await self._signal_all(signal.SIGKILL if self._killing else 0):
            self._sweep_pause = min(0.1, 2 * self._sweep_pause)
            self.send_after(self._sweep_pause, _Alarm.SWEEP)
        else:
            self._port.drain()
            self.send(self.pid, self._ended)

    async def _signal_all(self, number: int, spare_group: bool = False) -> int:
        assert self._port is not None
        self._port.pause()  # Or its output would pile up in the mailbox while we wait.
        count = await sweep(self, self._tree, number, spare_group)
        if not (self._capture and self._capture.pending >= CHUNK):
            self._port.resume()
        return count

    def _send_output(self, now: bool) -> None:
        assert self._port is not None and self._capture is not None
        if self._sending:
            if self._capture.pending >= CHUNK:
                self._port.pause()
        elif now:
            if chunks := self._capture.take():
                self._sending = True
                self.send(self._worker, Wrote(chunks, self.pid))
        elif not self._send_due:
            self._send_due = True
            self.send_after(SEND_AFTER if self._capture.room else SEND_TAIL_AFTER, _Alarm.SEND)

    async def _finish(self) -> None:
        self._launcher.places.trust(self._launcher.place_of(self._launch), self._began)
        ended = ending.of_process(
            self._attempt, self._ended, self._stop, self._started, self._run_time, self._tree
        )
        if self._search is not None and not self._stop and (lack := self._search.reason(self._site.name)):
            ended = replace(ended, reason=lack, worker_lacks=True)
        if self._capture is not None:
            is_whole = isinstance(self._ended, CallEnded) and self._ended.has_answered and not self._stop
            ended, chunks = ending.with_output(ended, self._capture, keep_result=is_whole)
            if chunks:
                self.send(self._worker, Wrote(chunks, self.pid))
        if ended.outcome is not Outcome.SUCCEEDED:
            if ended.outcome is Outcome.EVICTED and not self._stop and not (self._port and self._port.os_pid):
                # A call that got no process.
                self.send(self._worker, RanShort(ended.reason or ""))
            finish = Finish(self._attempt, self._has_exited_by_itself())
            if problem := await self.call(self._site.checkpoint_sender, finish, timeout=None):
                ended = replace(ended, reason=f"{ended.reason}; its checkpoint was not kept, as {problem}")
        self._exit(ended)

    def _has_exited_by_itself(self) -> bool:
        """Then a checkpoint that it wrote in place is whole."""
        status = self._ended.status
        if isinstance(self._ended, CallEnded) and status == _NEVER_ANSWERED:
            return False
        if in_place.exited_by_itself(status):
            return True
        stop = self._stop_signal
        return stop is not None and stop.has_saved(status, self._checkpoint(), self._killing)

    def _checkpoint(self) -> bytes:
        places, is_call = self._launcher.checkpoints, isinstance(self._port, Interpreter)
        return places.look_up(self._attempt) if is_call else places.of(self._attempt)

    def _exit(self, how: Ended | NotLaunched) -> None:
        self._trees.remove(self._attempt)
        self.stop(Shutdown(how))


class Refusal(Actor):
    """Takes the place of a job actor that cannot be started."""

    def __init__(self, ending: Ended) -> None:
        self._ending = ending

    async def init(self) -> None:
        self.stop(Shutdown(self._ending))


class Remains(Actor):
    """Takes the place of a job actor that crashed, until nothing is left of its processes."""

    def __init__(self, trees: Trees, ending: Ended) -> None:
        self._trees, self._ending = trees, ending

    async def init(self) -> None:
        self.send(self.pid, _Alarm.SWEEP)

    async def handle(self, message: object) -> None:
        if message is _Alarm.SWEEP:
            attempt = self._ending.job, self._ending.attempt
            if await sweep(self, self._trees.add(attempt), signal.SIGKILL):
                self.send_after(0.05, message)
            else:
                self._trees.remove(attempt)
                self.stop(Shutdown(self._ending))
