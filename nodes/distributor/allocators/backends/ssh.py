"""Hosts that ssh reaches, as a batch system. A worker is started detached, so it outlives the distributor.

Each script goes to `sh` on stdin: that works under any login shell, and keeps the token out of `ps`.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection

from actorsched.nodes.distributor.allocators.backends import worker_script
from actorsched.nodes.distributor.allocators.backends.interface import (
    IN_FLIGHT,
    AllocationStatus,
    BatchError,
    CommandOutput,
    Run,
    one_line,
)
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.allocations import Allocation, AllocatorInfo, Phase
from actorsched.nodes.protocol.transport.access import Locator

# The first value of an option counts, so the user's own come before these.
_OPTIONS = "-T", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=5"
_ANSWER = re.compile(r"^actorsched: (running|ended) ([0-9]*) (.*)$", re.MULTILINE)

# The allocator makes the log in the state folder, so a host that sees it there shares that folder.
# A log's first line has the worker's process id, and the worker's environment shows that it is still that.
# During an exec it is empty for a moment.
_FIND = """\
echo  # A login script may have left a line unfinished.
launch={launch}
own=${{XDG_STATE_HOME:-$HOME/.local/state}}/actorsched-ssh
if [ -w {shared} ]; then log={shared} folder={folder}; else log=$own/$launch.log folder=; fi
pid=$(sed -n '1s/^process //p' "$log" 2>/dev/null)
is_ours() {{ grep -qs "ACTORSCHED_LAUNCH=$launch" "/proc/$pid/environ"; }}
lives() {{ is_ours || {{ [ -e "/proc/$pid/environ" ] && sleep 0.2 && is_ours; }}; }}
"""
_START = """\
mask=$(umask); umask 077
if [ -z "$folder" ]; then
  mkdir -p "$own" && find "$own" -name '*.log' -mtime +90 -exec rm -f {{}} +
  : >>"$log" || exit
fi
echo 'actorsched: starting'
printf '%s\\n' {join} | {script}={worker} ACTORSCHED_LAUNCH=$launch setsid \\
  sh -c 'umask "$0"; echo "process $$"; exec "$@"' "$mask" \\
  {shell} actorsched "$folder" >>"$log" 2>&1 &
# Until it has left this session, it could die with it, and would not be found.
until grep -qs '^process ' "$log" || ! kill -0 $! 2>/dev/null; do sleep 0.05; done
echo "actorsched: running $! $log"
"""
_LOOK = """\
if lives; then echo "actorsched: running $pid $log"
else echo "actorsched: ended $pid $log"; sed '/^process /d' "$log" 2>/dev/null | tail -n 3; fi
"""
_CANCEL = 'if lives; then kill "$pid"; fi\n'


class Ssh:
    noun = "process"
    submits_at_once = 16

    def __init__(self, allocator: AllocatorInfo, folder: str) -> None:
        self._plan, self._folder = allocator.plan, folder

    def script(self, allocation: Allocation, join: str = "JOIN_STRING") -> str:
        worker = [
            "readonly actorsched_folder=$1",
            *worker_script.preparation(self._plan),
            "set +xv",  # The token is read only now, so that nothing in the setup can print it.
            '[ -n "$actorsched_folder" ] || { read -r ACTORSCHED_JOIN; export ACTORSCHED_JOIN; }',
            *worker_script.start(
                self._plan, allocation.launch, '${actorsched_folder:+"--dir=$actorsched_folder"}'
            ),
        ]
        shell, code = worker_script.shell_for_script(self._plan), shlex.quote("\n".join(worker))
        start = _START.format(shell=shell, script=worker_script.SCRIPT, worker=code, join=join)
        return self._find(allocation) + start

    async def submit(self, run: Run, allocation: Allocation, avoid: Collection[str]) -> AllocationStatus:
        try:
            join = Locator(self._folder).read().join_string()
        except ActorschedError as error:
            raise BatchError(str(error)) from None
        output = await self._ssh(run, allocation, self.script(allocation, join))
        if found := _ANSWER.search(output.stdout):
            return AllocationStatus(Phase.RUNNING, found[2], log=f"{allocation.host}:{found[3]}")
        may_have_started = output.status is None or "actorsched: starting" in output.stdout
        raise BatchError(output.words, IN_FLIGHT if may_have_started else None)

    async def poll(self, run: Run, allocations: list[Allocation]) -> dict[str, AllocationStatus]:
        statuses = {}
        for allocation in allocations:
            output = await self._ssh(run, allocation, self._find(allocation) + _LOOK)
            if (found := _ANSWER.search(output.stdout)) is None:
                raise BatchError(output.words)
            if pid := found[2] or allocation.id:
                words = one_line(output.stdout[found.end() :]) or None
                statuses[allocation.launch] = AllocationStatus(
                    Phase(found[1]), pid, words, log=f"{allocation.host}:{found[3]}"
                )
        return statuses

    async def cancel(self, run: Run, allocations: list[Allocation]) -> None:
        for allocation in allocations:
            if (output := await self._ssh(run, allocation, self._find(allocation) + _CANCEL)).status != 0:
                raise BatchError(output.words)

    def _find(self, allocation: Allocation) -> str:
        shared = shlex.quote(worker_script.log_path(self._folder, allocation.launch))
        return _FIND.format(launch=allocation.launch, shared=shared, folder=shlex.quote(self._folder))

    async def _ssh(self, run: Run, allocation: Allocation, script: str) -> CommandOutput:
        return await run(["ssh", *self._plan.arguments, *_OPTIONS, allocation.host, "sh"], script)
