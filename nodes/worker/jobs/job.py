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
from actorsched.nodes.worker.launching.errors import CannotStart, GateClosed, LaunchError, Shortage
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
        self._result: Ended | NotLaunched | None = None  # It is set once the program's step is over.
        self._stop: Stop | None = None

    async def run(self) -> Ended | NotLaunched:
        """Before the program, any stop ends the step that is under way. After it, only a final stop does."""
        start, hooks, gate = self._launch.start, self._services.hooks, self._services.warden.gate
        try:  # A LaunchError says that nothing of the job has run, so no later step may raise one.
            if gate.problem is not None:
                raise self._lack_of_scratch_folder()
            if start.has_inputs:
                await self._fetch_inputs()
            if start.gpus:
                await self._clear_gpus()
            if hooks.prolog is not None:
                await self._run_prolog()
            self._has_reached_program = True
            self._result = ended = await self._program.run()
        except LaunchError as error:
            return await self._without_a_run(error)
        if ended.outcome is not Outcome.SUCCEEDED:
            self._result = ended = await self._collect_checkpoint(ended)
        must_probe = self._probed_gpus and ended.outcome is Outcome.FAILED and ended.run_time is not None
        if (must_probe or hooks.epilog is not None) and await self._may_run_hooks():
            self.send(self._services.worker, Exited(ended))  # Its --time ends here, and a success is final.
            if must_probe:
                self._result = ended = await self._probe_gpus(ended)
            if hooks.epilog is not None:
                self._result = ended = await self._run_epilog(ended)
        return ended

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
        self._stop = stop
        if not self._has_reached_program:
            self.stop(Shutdown(NotLaunched(self._launch.attempt)))
        elif self._result is None:
            await self._program.stop(stop)
        elif stop.is_final:
            self.stop(Shutdown(self._result))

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
        results = await job_hooks.probe_gpus(self, self._launch, self._services, self._probed_gpus)
        return job_hooks.with_probes(ended, results, is_stopped=self._stop is not None)

    async def _run_epilog(self, ended: Ended) -> Ended:
        result = await job_hooks.run_epilog(self, self._launch, self._services, ended)
        return job_hooks.with_epilog(ended, result, is_stopped=self._stop is not None)

    async def _may_run_hooks(self) -> bool:
        await self.sleep(0)  # A stop may be waiting in the mailbox.
        return self._stop is None or not self._stop.is_final

    def _lack_of_scratch_folder(self) -> CannotStart:
        worker, gate = self._services.worker_name, self._services.warden.gate
        return CannotStart(
            f"worker {worker} cannot write in {gate.folder}: {gate.problem}", worker_lacks=True
        )

    async def _without_a_run(self, error: LaunchError) -> Ended | NotLaunched:
        attempt, hooks = self._launch.attempt, self._services.hooks
        if isinstance(error, CannotStart):
            return error.as_ending(attempt, time.time())
        if isinstance(error, Shortage):
            self.send(self._services.worker, RanShort(str(error)))
        self._result = result = NotLaunched(attempt)
        must_undo_prolog = self._has_reached_program and None not in (hooks.prolog, hooks.epilog)
        if must_undo_prolog and not isinstance(error, GateClosed) and await self._may_run_hooks():
            await self._run_epilog(Ended(*attempt, self._stop.outcome if self._stop else Outcome.EVICTED))
        return result
