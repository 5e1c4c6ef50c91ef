"""The job actor lives for one attempt. `run` has its steps, and its result is the exit reason."""

import asyncio
import signal
import time
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from actorsched.actors import Data, Exit, Procedure, Shutdown
from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Exited, Launch, NotLaunched, RanShort, ResumeWriter, Stop
from actorsched.nodes.worker.hooks import job_hooks
from actorsched.nodes.worker.jobs import starting
from actorsched.nodes.worker.jobs.checkpoint_sender import Finish
from actorsched.nodes.worker.jobs.fetching import InputFetcher
from actorsched.nodes.worker.jobs.program import JobProgram
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.jobs.starting import Command
from actorsched.nodes.worker.launching.errors import CannotStart, LaunchError, Shortage
from actorsched.nodes.worker.processes.sweeper import sweep

POLL_EVERY = 0.005


class ReportStart(Struct, frozen=True):
    """The worker asks this of an attempt that is not over in a moment. The answer is `ProcessStarted`."""


_Message = Stop | ReportStart | Data | ResumeWriter | Exit


class JobActor(Procedure[_Message]):
    def __init__(
        self, launch: Launch, services: Services, command: Command | None, probed_gpus: dict[str, str]
    ) -> None:
        """`command` may have been prepared already. `probed_gpus` has the index of each GPU to probe."""
        self._launch, self._services, self._probed_gpus = launch, services, probed_gpus
        self._program = JobProgram(self, launch, services, command)
        self._inputs: InputFetcher | None = None
        self._has_reached_program = False
        self._ended: Ended | None = None
        self._stop: Stop | None = None

    async def run(self) -> Ended | NotLaunched:
        start, hooks, gate = self._launch.start, self._services.hooks, self._services.warden.gate
        try:
            if gate.problem is not None:
                raise self._lack_of_scratch_folder()
            if start.has_inputs:
                await self._fetch_inputs()
            if start.gpus:
                await self._clear_gpus()
            if hooks.prolog is not None:
                await self._run_prolog()
            self._has_reached_program = True
            self._ended = await self._program.run()
        except LaunchError as error:
            return self._without_a_run(error)
        if self._ended.outcome is not Outcome.SUCCEEDED:
            self._ended = await self._collect_checkpoint(self._ended)
        if self._ended.outcome is Outcome.FAILED and self._probed_gpus:
            self._ended = await self._probe_gpus(self._ended)
        if hooks.epilog is not None:
            self._ended = await self._run_epilog(self._ended)
        return self._ended

    async def handle(self, message: _Message) -> None:
        """This runs whenever a step waits."""
        match message:
            case Data(_, stream, data):
                self._program.on_output(stream, data)
            case ResumeWriter():
                assert self._program.output is not None
                self._program.output.resume()
            case Stop():
                await self._on_stop(message)
            case ReportStart():
                self._program.report_start()
            case Exit():  # It is a probe's, and the step that started the probe reads its result.
                pass
            case _:
                assert_never(message)

    async def terminate(self, reason: object) -> None:
        """After a crash there may be processes left, and the slots are not free until they are gone."""
        if isinstance(reason, Exception) and self._services.worker.alive:
            while await sweep(self, self._services.trees.add(self._launch.attempt), signal.SIGKILL):
                await asyncio.sleep(10 * POLL_EVERY)

    def release(self) -> None:
        self._services.trees.remove(self._launch.attempt)
        if self._inputs is not None:
            self._inputs.let_go()
        self._program.close()

    async def _on_stop(self, stop: Stop) -> None:
        """Before the program, a stop ends the step that is under way. After it, only a final stop does."""
        self._stop = stop
        if not self._has_reached_program:
            self.stop(Shutdown(NotLaunched(self._launch.attempt)))
        elif self._ended is None:
            await self._program.stop(stop)
        elif stop.is_final:
            self.stop(Shutdown(self._ended))

    # The steps

    async def _fetch_inputs(self) -> None:
        self._inputs = InputFetcher(self, self._launch.start, self._services)
        if not self._inputs.has_all():
            await self.wait_for(self._inputs.fetch())
        self._program.manifest = self._inputs.manifest

    async def _clear_gpus(self) -> None:
        """Idle Python processes may hold them. One that is to run this very call may stay."""
        gpus, function = self._launch.start.gpus, self._launch.start.spec.function
        kind = function and starting.kind_of_call(self._launch, function)
        while gpus and not self._services.pool.clear(gpus, but=kind):
            await self.sleep(POLL_EVERY)

    async def _run_prolog(self) -> None:
        await job_hooks.run_prolog(self, self._launch, self._services)
        await self._clear_gpus()  # A process on a shared GPU may have fallen idle meanwhile.

    async def _collect_checkpoint(self, ended: Ended) -> Ended:
        if ended.run_time is None:  # Its program never started.
            return ended
        finish = Finish(self._launch.attempt, self._program.has_exited_by_itself())
        if problem := await self.call(self._services.checkpoint_sender, finish, timeout=None):
            return replace(ended, reason=reasons.checkpoint_not_kept(ended.reason, problem))
        return ended

    async def _probe_gpus(self, ended: Ended) -> Ended:
        if ended.run_time is None or not await self._may_run_hooks(ended):
            return ended
        results = await job_hooks.probe_gpus(self, self._launch, self._services, self._probed_gpus)
        return job_hooks.with_probes(ended, results, is_stopped=self._stop is not None)

    async def _run_epilog(self, ended: Ended) -> Ended:
        if not await self._may_run_hooks(ended):
            return ended
        result = await job_hooks.run_epilog(self, self._launch, self._services, ended)
        return job_hooks.with_epilog(ended, result, is_stopped=self._stop is not None)

    async def _may_run_hooks(self, ended: Ended) -> bool:
        """If so, the worker is told that the job's own time is over."""
        await self.sleep(0)  # A stop may be waiting in the mailbox.
        if self._stop is not None and self._stop.is_final:
            return False
        self.send(self._services.worker, Exited(ended))
        return True

    def _lack_of_scratch_folder(self) -> CannotStart:
        worker, gate = self._services.worker_name, self._services.warden.gate
        return CannotStart(
            f"worker {worker} cannot write in {gate.folder}: {gate.problem}", worker_lacks=True
        )

    def _without_a_run(self, error: LaunchError) -> Ended | NotLaunched:
        if isinstance(error, CannotStart):
            return error.as_ending(self._launch.attempt, time.time())
        if isinstance(error, Shortage):
            self.send(self._services.worker, RanShort(str(error)))
        return NotLaunched(self._launch.attempt)
