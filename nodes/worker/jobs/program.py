"""The step in which an attempt's own program runs: its start, its stop, and the end of all its processes."""

import contextlib
import signal
import time
from functools import partial
from typing import Any

from msgspec.structs import replace

from actorsched.actors import Actor, BasePort, Port, ProgramEnded, Subprocess
from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import Function, Outcome
from actorsched.nodes.worker import shutdown_signals
from actorsched.nodes.worker.core.events import Launch, ProcessStarted, RanShort, Stop
from actorsched.nodes.worker.functions.interpreter import NEVER_ANSWERED, CallEnded, Interpreter
from actorsched.nodes.worker.jobs import checkpoints, ending, in_place, missing_program, starting
from actorsched.nodes.worker.jobs.capture import OutputRelay
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.jobs.starting import Command
from actorsched.nodes.worker.launching.errors import (
    CannotStart,
    GateClosed,
    LaunchError,
    Withdrawn,
    explain,
    malformed,
)
from actorsched.nodes.worker.launching.launcher import Task
from actorsched.nodes.worker.processes.sweeper import sweep

LINGER = 0.5  # What a job leaves behind may take so long to end, as the `tee` of `cmd > >(tee log)` does.
BRIEF = 1.0  # A job that ran longer can afford a search for what it may have left behind.
_PAUSING = signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT


class JobProgram:
    """It belongs to the job actor, which awaits `run` and passes on each `Stop` meanwhile."""

    _exit: ProgramEnded

    def __init__(self, actor: Actor, launch: Launch, services: Services, command: Command | None) -> None:
        self.output: OutputRelay | None = None  # Many jobs print nothing.
        self.manifest: str | None = None  # This input lists the results of the jobs among a call's arguments.
        self._actor, self._launch, self._services, self._command = actor, launch, services, command
        self._port: BasePort | None = None
        self._task: Task[Any] | None = None
        self._process: Subprocess | None = None
        self._began = 0.0  # Its process started then, on the monotonic clock.
        self._must_report_start = False
        self._stop: Stop | None = None  # It is set if it decides the outcome.
        self._early_stop: Stop | None = None  # It came while there was no process to signal.
        self._stop_signal: in_place.StopSignal | None = None
        self._lack: str | None = None
        self._thaws_before = services.warden.thaws

    async def run(self) -> Ended:
        """Raises a LaunchError if nothing has run, and the attempt is to be given back."""
        try:
            await self._watch(port := await self._start(None))
            while type(port) is Interpreter and port.has_declined and not self._stop:
                with contextlib.suppress(Withdrawn):
                    await self._watch(port := await self._start(port))
        except CannotStart as error:
            self._services.trees.remove(self._launch.attempt)
            return error.as_ending(self._launch.attempt, time.time())
        if type(port) is Port:
            self._services.trees.remove(self._launch.attempt)
        return self._ending(port)

    def on_output(self, stream: int, data: bytes) -> None:
        if self.output is None:
            self.output = OutputRelay(self._actor, self._launch.attempt, self._services.worker)
        self.output.port = self._port
        self.output.add(stream, data)

    async def stop(self, stop: Stop) -> None:
        if (process := self._process) is None:
            self._stop, self._early_stop = self._stop or stop, stop
            if self._task is not None:
                self._task.withdraw()
            return
        # A shutdown signals job and worker together, so one that has just ended may have left half done.
        if process.port.running or stop.outcome is Outcome.EVICTED:
            self._stop = self._stop or stop
        if stop.is_final and isinstance(process.port, Interpreter):
            process.port.kill_for_good()
        if stop.grace:
            await self._warn(process, stop)
        else:
            await process.signal(signal.SIGKILL)

    def has_exited_by_itself(self) -> bool:
        """If so, a checkpoint that it wrote in place is whole."""
        status, stop = self._exit.status, self._stop_signal
        if isinstance(self._exit, CallEnded) and status == NEVER_ANSWERED:
            return False
        if in_place.exited_by_itself(status):
            return True
        return stop is not None and stop.has_saved(status, self._checkpoint(), self._was_killed)

    def close(self) -> None:
        """Ends the cycle of references with its actor, which the garbage collector would take long over."""
        del self._actor

    def report_start(self) -> None:
        """Tells the worker when the process started, now or as soon as it has."""
        self._must_report_start = not self._began
        if self._began:
            at = clock() - (time.monotonic() - self._began)
            self._actor.send(self._services.worker, ProcessStarted(self._launch.attempt, at, self._started))

    # The start

    async def _start(self, declined: Interpreter | None) -> BasePort:
        gate = self._services.warden.gate
        openings = gate.openings
        try:
            if (function := self._launch.start.spec.function) is None:
                return await self._start_command()
            return await self._start_call(function, declined)
        except (ValueError, LookupError) as error:  # It has a NUL byte, or what our clients would not submit.
            raise malformed(error) from None
        except CannotStart:
            if gate.has_been_open_since(openings):
                raise
            raise GateClosed from None

    async def _start_command(self) -> Port:
        launch, services = self._launch, self._services
        command = self._command or starting.prepare_command(launch, services)
        self._tree = services.trees.add(launch.attempt)
        self._tree.gpus = launch.start.gpus
        starting.account_for(self._tree, launch)
        path_key, (folder, temporaries, _), _, _, spec = command
        spawned_at: float | None = time.monotonic()
        if (started := services.launchers.start_at_once(path_key, folder, temporaries, spec)) is None:
            work = partial(starting.start_command, launch.start, command)
            self._task = task = services.launchers.submit(self._actor, path_key, work)
            started = await task.wait(launch.start.options.time, launch.attempt)
            spawned_at = task.spawned_at
        port = Port.adopt(self._actor, started)
        self._tree.leader = port.os_pid
        self._note_start(spawned_at)
        return port

    async def _start_call(self, function: Function, declined: Interpreter | None) -> Interpreter:
        actor, launch, services, pool = self._actor, self._launch, self._services, self._services.pool
        kind, spec = starting.kind_of_call(launch, function), launch.start.spec
        plan = None if declined is None else pool.take_back(declined)
        if spec.output or spec.error or (interpreter := pool.take_idle(kind)) is None:
            if isinstance(env := starting.prepare_call(actor, launch, services), Task):
                self._task = env
                env = await env.wait(launch.start.options.time, launch.attempt)
            if self._stop is not None:
                raise Withdrawn
            if (interpreter := pool.take_idle(kind)) is None:
                wanted = starting.new_process_for(launch, function, services, env)
                try:
                    interpreter = pool.fork(actor, kind, launch.start.gpus, wanted, plan)
                except OSError as error:
                    raise explain(error, "cannot start Python", services.worker_name) from None
        starting.begin_call(actor, launch, function, services, interpreter, self.manifest)
        self._tree = interpreter.tree
        self._note_start(None)
        return interpreter

    def _note_start(self, spawned_at: float | None) -> None:
        now = time.monotonic()
        self._began = spawned_at or now
        self._started = time.time() - (now - self._began)
        if self._must_report_start:
            self.report_start()

    # The run

    async def _watch(self, port: BasePort) -> None:
        """Returns when the program and all its descendants have ended."""
        self._port = port
        self._process = process = Subprocess(self._actor, port, descendants=self._signal_all, linger=LINGER)
        if self._early_stop is not None:
            await self.stop(self._early_stop)
        ended = await process.wait()
        assert ended is not None
        self._exit, self._run_time = ended, (now := time.monotonic()) - self._began
        if self._stop_signal is not None:
            self._stop_signal.at_exit = checkpoints.stamp(self._checkpoint())
        if now < shutdown_signals.doubt_until and not self._has_declined():  # A `Stop` may be on its way.
            await self._actor.until(lambda: self._stop, shutdown_signals.doubt_until - now)
        if ended.status in missing_program.STATUSES and isinstance(port, Port) and not self._stop:
            await self._look_for_missing_program()
        if self._may_have_left_processes():
            await process.finish()
        port.let_go()
        self._process, self._port, self._was_killed = None, None, process.is_killed
        if self.output is not None:
            self.output.port = None

    async def _warn(self, process: Subprocess, stop: Stop) -> None:
        port, warden = process.port, self._services.warden
        if self._stop is not None and self._stop_signal is None:
            leader = port.os_pid if port.running else None
            self._stop_signal = in_place.StopSignal(stop.signal, leader, self._checkpoint())
        await process.terminate(stop.signal, stop.grace)
        if stop.signal not in _PAUSING and warden.lets_jobs_run():  # A stopped process acts on no signal.
            await process.signal(signal.SIGCONT)
            if not warden.lets_jobs_run():  # The warden froze the job meanwhile, and we may have woken it.
                await self._signal_all(signal.SIGSTOP)

    async def _signal_all(self, number: int) -> int:
        """Signals the job's processes, and returns how many there are. Signal 0 only counts them."""
        port = self._port
        assert port is not None
        group_has_it = port.running and number not in (0, signal.SIGKILL, signal.SIGSTOP)
        port.pause()  # Otherwise its output would pile up in the mailbox while we wait.
        count = await sweep(self._actor, self._tree, number, spare_group=group_has_it)
        if not (self.output and self.output.is_full()):
            port.resume()
        return count

    def _may_have_left_processes(self) -> bool:
        """If we do not look, the sweeper's next round does: too late for a retry, or for a GPU's next job."""
        if self._stop or self._exit.left_something:
            return not self._has_declined()
        if isinstance(self._exit, CallEnded) and self._exit.lives_on:  # It knows that it has no children.
            return False
        start, was_frozen = self._launch.start, self._services.warden.thaws > self._thaws_before
        may_run_again = self._exit.status and (start.options.retries or was_frozen)
        return self._run_time > BRIEF or bool(start.gpus or may_run_again)

    def _has_declined(self) -> bool:
        return isinstance(self._port, Interpreter) and self._port.has_declined and not self._stop

    # The end

    async def _look_for_missing_program(self) -> None:
        if self._run_time <= missing_program.LONGEST_RUN:
            with contextlib.suppress(LaunchError):  # The failure then stands as it is.
                first_error = self.output.first_error if self.output else b""
                self._lack = await missing_program.look_for(
                    self._actor, self._launch, self._services, self._started, first_error
                )

    def _ending(self, port: BasePort) -> Ended:
        ended = ending.of_process(
            self._launch.attempt, self._exit, self._stop, self._started, self._run_time, self._tree
        )
        if self._stop is None:
            if self._lack is not None:
                ended = replace(ended, reason=reasons.cannot_start(self._lack), worker_lacks=True)
            elif not port.os_pid and ended.outcome is Outcome.EVICTED:  # It is a call that got no process.
                self._actor.send(self._services.worker, RanShort(str(ended.reason)))
        if self.output is None:
            return ended
        has_result = isinstance(self._exit, CallEnded) and self._exit.has_answered and not self._stop
        return self.output.finish(ended, keep_result=has_result)

    def _checkpoint(self) -> bytes:
        places, attempt = self._services.checkpoints, self._launch.attempt
        return places.of(attempt) if self._launch.start.spec.function is None else places.look_up(attempt)
