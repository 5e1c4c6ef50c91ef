"""Turns a node into what is submitted: a job for each process, each with its scratch folder made."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Mapping

from msgspec import Struct

from actorsched.actors import codec
from actorsched.client.submitting import environment, own_streams, submission
from actorsched.dagman import starter
from actorsched.dagman.running.context import Context
from actorsched.dagman.settings import DagRequest
from actorsched.dagman.submit_files import job, nodes, transfer
from actorsched.dagman.submit_files.macros import Macros
from actorsched.dagman.text import Mistake
from actorsched.dagman.workflow import Role, Workflow
from actorsched.nodes.protocol import placeholders, thread_counts, umask
from actorsched.nodes.protocol.os_text import printable, to_os
from actorsched.nodes.protocol.specs import LARGEST_COUNT, Options, Spec, Submission

# HTCondor rounds a request up, so many files ask for 1 MB, and no interpreter fits in that.
LEAST_MEMORY = 64 << 20
LONGEST_TMPDIR = 70  # Programs make sockets under it, and the path of a socket has at most 107 bytes.


class PreparedJob(Struct):
    submissions: list[Submission] = []  # msgspec copies the default.
    logs: list[str | None] = []
    environment: bytes = b""
    on_host: bool = False


def scratch_root(dag: str) -> str:
    """The folder is hidden, or `queue matching *` would find it."""
    return os.path.join(os.path.dirname(dag), f".{os.path.basename(dag)}.scratch")


def held_reason(scratch: str) -> str | None:
    try:
        with open(f"{scratch}.held", errors="replace") as file:
            return file.read()
    except OSError:
        return None


def clear(scratch: str) -> None:
    try:
        os.rmdir(scratch)
    except OSError:
        starter.remove(scratch)
    for suffix in ".ad", ".plan", ".held":
        with contextlib.suppress(OSError):
            os.unlink(scratch + suffix)


class Preparer:
    def __init__(
        self,
        workflow: Workflow,
        request: DagRequest,
        variables: Mapping[str, str],
        context: Context,
        note: Callable[[str], None],
    ) -> None:
        self._workflow, self._request, self._context, self._note = workflow, request, context, note
        self._descriptions = nodes.Descriptions(workflow, variables, may_run=True)
        # A job inherits nothing that describes this host, like any other job.
        portable = set(map(os.fsdecode, codec.decode(environment.packed_environment(), dict[bytes, bytes])))
        self._inheritable = {
            name: value for name, value in variables.items() if name in portable or name not in os.environ
        }
        self._prefix = request.name or os.path.basename(request.files[0])
        self.root = scratch_root(request.files[0])

    def job_name(self, node: str) -> str:
        return printable(f"{self._prefix}:{node}")[-submission.LONGEST_NAME + 8 :]

    def prepare(self, at: int, given: Mapping[str, str]) -> PreparedJob:
        """It raises Mistake, or OSError if the scratch folder cannot be made."""
        node, prepared = self._workflow.nodes[at], PreparedJob()
        macros, queue = self._descriptions.read(at, given)
        for index in self._descriptions.processes(macros, queue, self.root):
            if index == 0:
                in_place = job.runs_on_host(macros, self._request.ignore_containers)
                # On a slot of the one worker it could keep out, for ever, the jobs that it serves.
                is_local_service = node.role is Role.SERVICE and self._context.cluster.is_temporary
                prepared.on_host = in_place or is_local_service
                picked = job.inherited(macros, self._inheritable)
                variables = {to_os(name): to_os(value) for name, value in picked.items()}
                prepared.environment = codec.encode(variables | umask.as_variable())
            folder = job.initial_folder(macros)
            name = self.job_name(node.name) + (
                f"[{index}]" if queue.text not in ("", "1") or queue.items else ""
            )
            wanted = job.resources(macros, lambda place, remark: self._note(f"{place}: {remark}"))
            priority = node.priority + self._request.priority if wanted.priority is None else wanted.priority
            if macros.flag("noop_job", False):
                spec, options = Spec(name, ("/bin/sh", "-c", ":"), folder), Options()
            else:
                spec = self._spec(name, macros, folder, wanted, in_place, picked)
                options = self._options(wanted, priority)
            prepared.submissions.append(Submission(spec, options))
            prepared.logs.append(job.path_of(macros, folder, "log"))
        return prepared

    def _options(self, wanted: job.ResourceRequests, priority: int) -> Options:
        slots = min(wanted.cpus, self._context.slots or wanted.cpus)
        memory = wanted.memory and min(wanted.memory, self._context.memory or wanted.memory)
        if (slots, memory) != (wanted.cpus, wanted.memory):
            self._note("a job that asks for more CPUs or memory than this machine has gets all that it has")
        priority = max(-LARGEST_COUNT, min(LARGEST_COUNT, priority))
        return Options(
            slots=slots, priority=priority, memory=memory and max(memory, LEAST_MEMORY), gpus=wanted.gpus
        )

    def _spec(
        self,
        name: str,
        macros: Macros,
        folder: str,
        wanted: job.ResourceRequests,
        in_place: bool,
        inherited: Mapping[str, str],
    ) -> Spec:
        scratch, program = macros.table[" scratch"], job.program(macros)
        argv = program or "/bin/sh", *job.arguments(macros)
        moved = {} if in_place else transfer.plan(macros)
        stdin, reruns = job.path_of(macros, folder, "input", "stdin"), job.reruns(macros)
        # A pool that transfers it makes it executable, and many a script has come to rely on that.
        copy_program = bool(program and (moved or not os.access(program, os.X_OK))) and macros.flag(
            "transfer_executable", True
        )
        os.makedirs(scratch, 0o700, exist_ok=True)
        _write_once(f"{scratch}.ad", _attributes(macros, wanted, folder))
        if moved or stdin or reruns or copy_program:
            plan = {"scratch": scratch, "folder": folder, "held": f"{scratch}.held", "input": stdin}
            _write_once(
                f"{scratch}.plan",
                json.dumps(plan | {"transfer": moved, "copy_program": copy_program} | reruns),
            )
            argv = sys.executable, "-I", "-S", starter.__file__, f"{scratch}.plan", *argv
        env = {name.decode(): value.decode() for name, value in thread_counts.defaults(wanted.cpus).items()}
        env |= dict.fromkeys(("JULIA_NUM_THREADS", "GOMAXPROCS"), str(wanted.cpus))
        env["HOME"] = os.path.expanduser("~")
        env = {key: value for key, value in env.items() if key not in inherited}
        env |= {"_CONDOR_SCRATCH_DIR": scratch, "_CONDOR_JOB_IWD": scratch if moved else folder}
        env |= dict.fromkeys(("_CONDOR_JOB_AD", "_CONDOR_MACHINE_AD"), f"{scratch}.ad")
        env |= {"_CONDOR_SLOT": "slot1", "BATCH_SYSTEM": "HTCondor"}
        env["TMPDIR"] = scratch if len(scratch) <= LONGEST_TMPDIR else "/tmp"
        output, error = own_streams.resolved(
            _stream_path(macros, folder, "output", "stdout") or os.devnull,
            _stream_path(macros, folder, "error", "stderr"),
        )
        # With no `error`, stderr is kept as any job's is, so that a failure can still be explained.
        return Spec(name, argv, folder, tuple((env | job.environment(macros)).items()), output, error)


def _stream_path(macros: Macros, folder: str, *names: str) -> str | None:
    """Braces in the name of the job's folder are no placeholders."""
    path = job.path_of(macros, folder, *names)
    if path and "{" in folder and path.startswith(prefix := os.path.join(folder, "")):
        return placeholders.under(folder, path.removeprefix(prefix))
    return path


def _write_once(path: str, content: str) -> None:
    """After a restart it may be there already, and a job may be reading it."""
    data = to_os(content)
    with open(path, "ab") as file:
        if file.tell() != len(data):
            file.truncate(0)
            file.write(data)


def _attributes(macros: Macros, wanted: job.ResourceRequests, folder: str) -> str:
    """It gives the attributes of the job and of its slot, for one file."""
    table = macros.table
    found: dict[str, object] = {"ClusterId": table["clusterid"], "ProcId": table["procid"]}
    found |= {
        "DAGManJobId": table["dagmanjobid"],
        "DAGNodeName": _quoted(table["node_name"]),
        "Iwd": _quoted(folder),
    }
    for name, size in zip(("Cpus", "GPUs", "Memory", "Disk"), nodes.sizes(wanted), strict=True):
        found[name] = found[f"Request{name}"] = size
    for key, name in macros.attributes.items():
        with contextlib.suppress(Mistake):  # Nothing here depends on it.
            found[name] = macros.get(key) or "undefined"
    return "".join(f"{name} = {value}\n" for name, value in found.items())


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)
