"""The escort actor stands in for a job that has GPUs or hooks, and sees to what comes before and after it.

In order: the GPUs are cleared, the prolog, the job actor, the CUDA probe if it failed, the epilog.
"""

import logging
import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from actorsched.actors import Actor, Exit, Pid, Shutdown
from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Cause, Fault
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Exited, Launch, NotLaunched, RanShort, Stop
from actorsched.nodes.worker.hooks import hook
from actorsched.nodes.worker.hooks.hook import Command, Hook, HookEnded
from actorsched.nodes.worker.jobs.job import Job
from actorsched.nodes.worker.jobs.launch_errors import CannotStart, Shortage
from actorsched.nodes.worker.jobs.scout import Answered, Scout
from actorsched.nodes.worker.jobs.site import Site

log = logging.getLogger("actorsched.worker")

Step = Callable[[], None]


class Escort(Actor):
    trap_exits = True

    def __init__(self, launch: Launch, site: Site, probed: dict[str, str]) -> None:
        """`probed` has the index of each of the job's GPUs that can be probed."""
        self._launch, self._site, self._probed = launch, site, probed
        self._start, self._attempt = launch.start, (launch.start.job, launch.start.attempt)
        self._job: Pid | None = None
        self._scout: Pid | None = None
        self._ended: Ended | None = None
        self._stop: Stop | None = None
        self._hooks: dict[Pid, HookEnded | None] = {}
        self._then: Callable[[list[HookEnded]], None] = self._after_prolog

    async def init(self) -> None:
        self._clear_gpus(self._launch_job if self._site.hooks.prolog is None else self._scout_folder)

    async def handle(self, message: Stop | Exit | Step) -> None:
        match message:
            case Stop():
                self._on_stop(message)
            case Exit(sender, reason) if sender is self._job:
                self._job = None
                self._after_job(reason)
            case Exit(sender, reason) if sender is self._scout:
                self._scout = None
                self._after_scout(reason)
            case Exit(Pid() as sender, reason) if sender in self._hooks:
                self._hooks[sender] = hook.result_of(reason)
                if all(self._hooks.values()):
                    results, self._hooks = [it for it in self._hooks.values() if it], {}
                    # One that a shutdown killed along with the job says nothing about the node.
                    self._then([HookEnded() if it.was_killed and self._stop else it for it in results])
            case _ if callable(message):
                message()

    def _on_stop(self, stop: Stop) -> None:
        self._stop = stop
        if self._job is not None:
            self.send(self._job, stop)
        elif self._ended is None and not self._hooks:
            self._exit(NotLaunched(self._attempt))
        elif self._ended is not None and self._scout is not None and stop.is_final:
            self._exit(self._ended)
        elif self._ended is None or stop.is_final:
            for pid in self._hooks:
                self.send(pid, hook.Abort())

    def _clear_gpus(self, then: Step) -> None:
        if self._site.launcher.clear_gpus(self._launch):
            then()
        else:
            self.send_after(0.005, lambda: self._clear_gpus(then))

    def _scout_folder(self) -> None:
        """Before the prolog, and again before the epilog: a hung folder may be why the job was stopped."""
        launcher = self._site.launcher
        if launcher.is_trusted(self._launch):
            self._run_in_folder()
        else:
            patience = self._start.options.time if self._ended is None else self._site.hooks.timeout
            scout = Scout(launcher.places, *launcher.paths_of_hooks(self._launch), self._attempt, patience)
            self._scout = self.spawn_link(scout)

    def _after_scout(self, reason: object) -> None:
        match reason:
            case Shutdown(Answered()):
                self._run_in_folder()
            case Shutdown(CannotStart() | Shortage() as error):
                self._cannot_enter(error)
            case _:
                self.stop(reason)

    def _run_in_folder(self) -> None:
        try:
            command = self._prolog() if self._ended is None else self._epilog(self._ended)
        except (CannotStart, Shortage) as error:
            self._cannot_enter(error)
        else:
            self._run([command], self._after_prolog if self._ended is None else self._after_epilog)

    def _cannot_enter(self, error: CannotStart | Shortage) -> None:
        if self._ended is not None:  # In any other folder it could do harm.
            log.warning("the epilog is left out: %s", error)
            self._exit(self._ended)
        elif isinstance(error, Shortage):
            self._after_prolog([HookEnded(str(error), has_run=False, ran_short=True)])
        else:
            self._exit(error.as_ending(self._attempt, time.time()))

    def _prolog(self) -> Command:
        assert self._site.hooks.prolog is not None
        return self._command("its prolog", self._site.hooks.prolog, {}, self._site.warden.gate.stdin)

    def _after_prolog(self, results: list[HookEnded]) -> None:
        ((problem, has_run, _, ran_short),) = results
        if ran_short:
            self.send(self._site.worker, RanShort(problem or ""))
        if self._stop or ran_short or not (has_run or self._site.warden.gate.is_open()):
            self._exit(NotLaunched(self._attempt))
        elif problem is None:
            self._clear_gpus(self._launch_job)
        elif has_run:
            self._exit(Ended(*self._attempt, Outcome.EVICTED, problem, fault=Fault(Cause.PROLOG, problem)))
        else:  # For the job's variables, which would keep the job itself from starting too.
            self._exit(CannotStart(problem).as_ending(self._attempt, time.time()))

    def _launch_job(self) -> None:
        self._job = self.spawn_link(Job(self._launch, self._site))

    def _after_job(self, reason: object) -> None:
        if not (isinstance(reason, Shutdown) and isinstance(ended := reason.detail, Ended)):
            self.stop(reason)
            return
        self._ended = ended
        if (
            self._probed
            and ended.outcome is Outcome.FAILED
            and ended.run_time is not None
            and self._may_go_on()
        ):
            self.send(self._site.worker, Exited(self._ended))
            env, timeout = self._site.launcher.variables(self._launch), self._site.hooks.timeout
            probes = [hook.cuda_probe(*gpu, env, timeout) for gpu in self._probed.items()]
            self._run(probes, self._after_probes)
        else:
            self._run_epilog()

    def _after_probes(self, results: list[HookEnded]) -> None:
        bad = {
            gpu: it.problem
            for gpu, it in zip(self._probed, results, strict=False)
            if it.problem and it.has_run
        }
        if bad:
            self._find(Fault(Cause.PROBE, "; ".join(bad.values())[:LONGEST_REASON], tuple(bad)))
        self._run_epilog()

    def _run_epilog(self) -> None:
        assert self._ended is not None
        if self._site.hooks.epilog is not None and self._may_go_on():
            self.send(self._site.worker, Exited(self._ended))
            self._scout_folder()
        else:
            self._exit(self._ended)

    def _epilog(self, ended: Ended) -> Command:
        assert self._site.hooks.epilog is not None
        status = ended.status
        code = b"" if status is None else b"%d" % (status if status >= 0 else 128 - status)
        facts = {b"ACTORSCHED_OUTCOME": ended.outcome.encode(), b"ACTORSCHED_EXIT_CODE": code}
        return self._command("its epilog", self._site.hooks.epilog, facts, os.devnull)

    def _after_epilog(self, results: list[HookEnded]) -> None:
        for problem, has_run, *_ in results:
            if problem and has_run:
                self._find(Fault(Cause.EPILOG, problem))
            elif problem:
                log.warning("%s", problem)
        assert self._ended is not None
        self._exit(self._ended)

    def _find(self, fault: Fault) -> None:
        assert self._ended is not None
        self._ended = replace(self._ended, fault=fault)

    def _command(self, title: str, script: str, facts: dict[bytes, bytes], stdin: str) -> Command:
        """Raises CannotStart or Shortage."""
        folder, env = self._site.launcher.enter_for_hook(self._launch)
        timeout = self._site.hooks.timeout
        return Command(title, hook.shell(script), env | facts, folder, timeout, stdin, self._start.gpus)

    def _may_go_on(self) -> bool:
        return not (self._stop and self._stop.is_final)

    def _run(self, commands: list[Command], then: Callable[[list[HookEnded]], None]) -> None:
        self._hooks = {
            self.spawn_link(Hook(it, self._site.trees, self._site.warden)): None for it in commands
        }
        self._then = then

    def _exit(self, how: Ended | NotLaunched) -> None:
        self.stop(Shutdown(how))
