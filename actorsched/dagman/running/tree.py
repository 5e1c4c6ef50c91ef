"""The actors of a `dag run`, and the signals that reach them.

```
root              takes the signals, and ends when any of the supervisor's children does
└─ supervisor
   ├─ remote      thread: one-shot requests
   ├─ cluster     jobs on the cluster: a client's session, with its peer
   ├─ host        jobs on this host, each a program
   └─ manager     holds the engine
      ├─ program  a PRE or POST script
      ├─ batch    one attempt of a node's job
      └─ manager  a sub-DAG, and so on
```

Nothing is restarted in place: after any crash the same command takes the run up from its journal.
"""

import asyncio
import resource
import signal
from enum import Enum, auto
from typing import assert_never

import uvloop

from actorsched.actors import (
    Actor,
    Child,
    Down,
    Exit,
    Procedure,
    Reason,
    Restart,
    Shutdown,
    Strategy,
    Supervisor,
    System,
)
from actorsched.actors.threads import ThreadActor
from actorsched.dagman.progress import PartResult
from actorsched.dagman.running import strays
from actorsched.dagman.running.cluster_jobs import ClusterJobs
from actorsched.dagman.running.host_jobs import HostJobs
from actorsched.dagman.running.manager import Manager
from actorsched.dagman.running.messages import CLUSTER, HOST, MANAGER, REMOTE, StopPart
from actorsched.dagman.running.remote_calls import RemoteCalls
from actorsched.dagman.running.run import Run
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.transport import websocket

# The last requests are what `--notify` and the dashboard learn the end from, so a run waits for them.
PATIENCE = 15.0
HURRY = 2.0  # It waits only this long after a signal.


def _actors(run: Run, removals: int) -> dict[str, Actor]:
    """They start in this order and stop in reverse, so the thread still sends what the manager said last."""
    return {
        REMOTE: ThreadActor(RemoteCalls(run.context.locator)),
        CLUSTER: ClusterJobs(run.context),
        HOST: HostJobs(run.mark),
        MANAGER: Manager(run, removals),
    }


class _SignalTimer(Enum):
    EXPLAIN = auto()
    GIVE_UP = auto()


class _Root(Procedure[signal.Signals | _SignalTimer | Down | Exit]):
    def __init__(self, run: Run, removals: int) -> None:
        self._terminal, self._actors = run.context.terminal, _actors(run, removals)
        self._has_given_up = False
        self.signals: list[int] = []

    async def run(self) -> object:
        children = [_child(name, actor) for name, actor in self._actors.items()]
        supervisor = await self.start_link(Supervisor(Strategy.ONE_FOR_ONE, children))
        pids = [actor.pid for actor in self._actors.values()]
        for pid in pids:
            self.monitor(pid)
        await self.until(lambda: self._has_given_up or not all(pid.alive for pid in pids))
        left = ActorschedError("left before its jobs had stopped")
        reason = next((pid.reason for pid in pids if not pid.alive), left)
        await self.system.stop(supervisor, HURRY if self.signals else PATIENCE)
        return reason.detail if isinstance(reason, Shutdown) else reason

    async def handle(self, message: signal.Signals | _SignalTimer | Down | Exit) -> None:
        match message:
            case signal.Signals():
                self.signals.append(message)
                self.cast(MANAGER, StopPart())
                self.send_after(
                    HURRY, _SignalTimer.EXPLAIN if len(self.signals) == 1 else _SignalTimer.GIVE_UP
                )
            case _SignalTimer.EXPLAIN:
                line = "waiting for its jobs, and any FINAL node; another Ctrl-C leaves them"
                self._terminal.say(line)
            case _SignalTimer.GIVE_UP:
                self._has_given_up = True
            case Down() | Exit():  # `run` reads the reason from the pid.
                pass
            case _:
                assert_never(message)


def _child(name: str, actor: Actor) -> Child:
    return Child(name, lambda: actor, Restart.TEMPORARY, shutdown=None)


def execute(run: Run, removals: int = 0) -> tuple[PartResult | ActorschedError, list[int]]:
    """It returns how the run ended, or why it could not go on; and the signals that came."""
    root = _Root(run, removals)

    async def main() -> object:
        system = System()
        pid = system.spawn(root)
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) is not signal.SIG_IGN:
                system.loop.add_signal_handler(number, pid.send, number)
        run.log.flush()
        run.context.terminal.on_started()
        reason = await pid.exited()
        for actor in system.actors:
            system.exit(actor, Reason.KILL)
        await asyncio.sleep(0)
        await websocket.closed()
        return reason.detail if isinstance(reason, Shutdown) else reason

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each running sub-DAG holds its journal open.
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    if run.is_resumed:
        strays.kill(run.mark)
    try:
        ending = uvloop.run(main())
    finally:
        if run.journal.history.finished is None:
            strays.kill(run.mark)
    if not isinstance(ending, PartResult | ActorschedError):
        ending = ActorschedError(f"the workflow's manager crashed: {ending!r}")
    return ending, root.signals
