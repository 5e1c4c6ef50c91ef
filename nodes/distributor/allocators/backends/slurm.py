"""Slurm as a batch system. A job's name holds its launch, so it is found even if sbatch never told its id."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Collection

from msgspec.structs import replace

from actorsched.nodes.distributor.allocators.backends import worker_script
from actorsched.nodes.distributor.allocators.backends.interface import (
    IN_FLIGHT,
    AllocationStatus,
    BatchError,
    Run,
    one_line,
)
from actorsched.nodes.distributor.allocators.backends.sbatch_options import SbatchOptions
from actorsched.nodes.protocol.messages.allocations import CUT_SHORT, Allocation, AllocatorInfo, Phase
from actorsched.nodes.protocol.os_text import printable

_JOB_ID = re.compile(
    r"^[ \t]*(?:([0-9]+)(?:;(\S+))?|Submitted batch job ([0-9]+)(?: on cluster (\S+))?)\s*$", re.MULTILINE
)
_NO_ANSWER = re.compile("timed? ?out|zero bytes|reset by peer|unexpected message", re.IGNORECASE)
_WAITING = {
    "PENDING",
    "CONFIGURING",
    "EXPEDITING",
    "REQUEUED",
    "REQUEUE_HOLD",
    "REQUEUE_FED",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
}
_DEAD = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "PREEMPTED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"}
_ENDED = {*_DEAD, "NODE_FAIL"}  # A node that Slurm cannot reach may still be running our jobs.

# Each task gets all that the job has on its node, and one that leaves does not end the others.
_ON_EACH_NODE = """\
if [ "${{SLURM_JOB_NUM_NODES:-1}}" -gt 1 ]; then
  unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK SLURM_NTASKS_PER_NODE
  export {script}="$(declare -f worker); worker"
  exec srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --export=ALL \\
    --cpu-bind=none --mpi=none --wait=0 --kill-on-bad-exit=0 {shell}
fi
worker
"""


class Slurm:
    noun = "Slurm job"
    submits_at_once = 1

    def __init__(self, allocator: AllocatorInfo, folder: str) -> None:
        self._plan, self._folder = allocator.plan, folder
        self._given = SbatchOptions(allocator.plan.arguments)
        self._launch = re.compile(rf"-({re.escape(allocator.key)}-[0-9]+(?:{CUT_SHORT})?)$")

    def script(self, allocation: Allocation, exclude: Collection[str] = ()) -> str:
        plan = self._plan
        # A worker goes by Slurm's word if that is less. But on some nodes it cannot get that word.
        limit = f"--time-limit=$(({allocation.time:.0f} - SECONDS))"
        start = worker_script.start(plan, allocation.launch, f"--dir {shlex.quote(self._folder)} {limit}")
        lines = [
            f"#!/bin/{worker_script.shell(plan)}",
            *(f"#SBATCH {' '.join(map(_quoted, words))}" for words in self._options(allocation, exclude)),
            "",
            "worker() {",
            *(f"  {line}" for line in [*worker_script.preparation(plan), *start]),
            "}",
        ]
        last = _ON_EACH_NODE.format(script=worker_script.SCRIPT, shell=worker_script.shell_for_script(plan))
        return "\n".join([*lines, last])

    async def submit(self, run: Run, allocation: Allocation, avoid: Collection[str]) -> AllocationStatus:
        exclude = await self._nodes_on(run, avoid) if avoid else []
        # They go on the command line too, where they count for more than the user's SBATCH_ variables.
        options = [word for words in self._options(allocation, exclude) for word in words]
        output = await run(["sbatch", *options], self.script(allocation, exclude))
        if output.status in (0, None) and (found := read_job_id(output.stdout)):
            return AllocationStatus(
                Phase.PENDING, found[0], None, found[1], self._log(allocation.launch, found[0])
            )
        words = output.words if output.status != 0 else f"sbatch printed no job id: {one_line(output.stdout)}"
        if (output.status or 0) <= 0 or _NO_ANSWER.search(words):
            raise BatchError(words, IN_FLIGHT)
        # A site's wrapper may fail after it has submitted, which one poll shows.
        raise BatchError(words, None if "sbatch: error" in words else 0.0)

    async def poll(self, run: Run, allocations: list[Allocation]) -> dict[str, AllocationStatus]:
        found: dict[str, AllocationStatus] = {}
        for cluster, ours in self._by_cluster(allocations).items():
            launches = {allocation.id: allocation.launch for allocation in ours}
            argv = ["squeue", *_on(cluster), "--me", "-h", "-a", "-t", "all", "-o", "%i|%T|%r|%j"]
            output = await run(argv, "")
            if output.status != 0 and "Invalid job id" not in output.words:
                raise BatchError(output.words)
            listed = read_queue(output.stdout, cluster)
            if purged := sorted(
                {allocation.id for allocation in ours if allocation.id} - {seen.id for seen, _ in listed}
            ):
                listed += await _accounted_for(run, purged, cluster)
            for seen, name in listed:
                match = self._launch.search(name)
                launch = launches.get(seen.id) or (match[1] if match else None)
                if launch is not None and (launch not in found or seen.id in launches):
                    found[launch] = replace(seen, log=self._log(launch, seen.id or ""))
        for allocation in allocations:
            seen_now = found.get(allocation.launch)
            if seen_now and seen_now.state is Phase.ENDED and not (allocation.workers or allocation.given_up):
                found[allocation.launch] = await self._with_last_words(run, seen_now)
        return found

    async def cancel(self, run: Run, allocations: list[Allocation]) -> None:
        for cluster, ours in self._by_cluster(allocations).items():
            output = await run(
                ["scancel", *_on(cluster), *(allocation.id for allocation in ours if allocation.id)], ""
            )
            if output.status != 0 and not re.search("Invalid job id|already complet", output.words):
                raise BatchError(output.words)

    def _options(self, allocation: Allocation, exclude: Collection[str]) -> list[list[str]]:
        given, minutes = self._given, math.ceil((allocation.time or 0) / 60)
        log = worker_script.log_path(self._folder, allocation.launch).replace("%", "%%")
        ours = [
            f"--job-name={given.get('job-name') or 'actorsched'}-{allocation.launch}",
            f"--time={minutes // 60}:{minutes % 60:02}:00",
            f"--chdir={self._plan.cwd}",
            f"--output={log}",
        ]
        added = given.additions(self._plan.offer)
        if excluded := ",".join(filter(None, [given.get("exclude"), *exclude])):
            added.append(f"--exclude={excluded}")
        return [
            *([word] for word in ours),
            *given.without("job-name", "exclude"),
            *([word] for word in added),
        ]

    def _log(self, launch: str, job: str) -> str:
        if (pattern := self._given.get("error") or self._given.get("output")) is None:
            return worker_script.log_path(self._folder, launch)
        known = {"%j": job, "%x": f"{self._given.get('job-name') or 'actorsched'}-{launch}", "%%": "%"}
        path = re.sub("%.", lambda match: known.get(match[0], match[0]), pattern)
        return path if path.startswith("/") else f"{self._given.get('chdir') or self._plan.cwd}/{path}"

    def _by_cluster(self, allocations: list[Allocation]) -> dict[str | None, list[Allocation]]:
        groups: dict[str | None, list[Allocation]] = {}
        for allocation in allocations:
            groups.setdefault(allocation.cluster or self._given.get("clusters"), []).append(allocation)
        return groups

    async def _nodes_on(self, run: Run, hosts: Collection[str]) -> list[str]:
        """A node's name need not be its host's, and sbatch refuses one that it does not know."""
        argv = ["sinfo", *_on(self._given.get("clusters")), "-h", "-a", "-N", "-o", "%N|%n"]
        short = {host.partition(".")[0] for host in hosts}
        rows = [line.strip().split("|") for line in (await run(argv, "")).stdout.splitlines()]
        nodes = [row for row in rows if len(row) == 2]
        return sorted({node for node, host in nodes if short & {node.split(".")[0], host.split(".")[0]}})

    async def _with_last_words(self, run: Run, seen: AllocationStatus) -> AllocationStatus:
        output = await run(["tail", "-n", "3", "--", seen.log or ""], "")
        words = one_line(output.stdout)
        if not words and (seen.reason or "").startswith("FAILED"):
            words = "its log is empty; can the nodes write there?"
        return replace(seen, reason=": ".join(filter(None, [seen.reason, words])))


def read_job_id(text: str) -> tuple[str, str | None] | None:
    """Finds the id and its cluster, in either of sbatch's forms, among whatever a site's wrapper prints."""
    if not (matches := list(_JOB_ID.finditer(text))):
        return None
    match = next((match for match in matches if match[3]), matches[-1])
    return match[1] or match[3], match[2] or match[4]


def read_queue(text: str, cluster: str | None) -> list[tuple[AllocationStatus, str]]:
    """Returns each job's status, and its name."""
    jobs = []
    for line in text.splitlines():
        job, state, reason, name = [*map(str.strip, line.split("|", 3)), "", "", ""][:4]
        if line.startswith("CLUSTER: "):
            cluster = line.split()[-1]
        elif job.isdecimal() and state and state != "REVOKED":
            phase = Phase.ENDED if state in _ENDED else Phase.PENDING if state in _WAITING else Phase.RUNNING
            why = None if reason in ("", "None") else one_line(reason)
            if state not in ("PENDING", "RUNNING"):
                why = one_line(state if why is None or state == "CANCELLED" else f"{state} ({why})")
            jobs.append((AllocationStatus(phase, job, why, cluster, is_dead=state in _DEAD), name))
    return jobs


async def _accounted_for(
    run: Run, jobs: list[str], cluster: str | None
) -> list[tuple[AllocationStatus, str]]:
    """Asks sacct how jobs ended, since squeue forgets them after five minutes. Not every site has sacct."""
    try:
        output = await run(
            ["sacct", *_on(cluster), "-X", "-n", "-P", "-j", ",".join(jobs), "-o", "JobID,State"], ""
        )
    except BatchError:
        return []
    states = re.sub(r" by [0-9]+|\+", "", output.stdout)
    listed = read_queue(states, cluster)
    return [(seen, name) for seen, name in listed if seen.id in jobs and seen.state is Phase.ENDED]


def _on(cluster: str | None) -> list[str]:
    return [] if cluster is None else ["-M", cluster]


def _quoted(word: str) -> str:
    """Quotes it for an #SBATCH line, which no shell reads."""
    word = printable(word)
    return word if re.fullmatch(r"[^\s\"'\\#]+", word) else '"{}"'.format(re.sub(r'(["\\])', r"\\\1", word))
