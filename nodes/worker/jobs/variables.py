"""What goes into a job's environment: our defaults, then its submitter's variables, then our own."""

import json
import marshal
from collections.abc import Iterable
from functools import lru_cache

from actorsched.actors import codec
from actorsched.nodes.protocol import exported_functions, ids, placeholders, thread_counts
from actorsched.nodes.protocol.messages.work import Identity, Start
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.protocol.python_setup import PROGRAM_VARIABLE, Program
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.gpus.selection import variables_for
from actorsched.nodes.worker.jobs import checkpoints
from actorsched.nodes.worker.launching.errors import check_size, malformed
from actorsched.nodes.worker.launching.launcher import Temporaries
from actorsched.nodes.worker.processes.attempt_marks import ATTEMPT, JOB_ID, WORKER_ID

Variables = dict[bytes, bytes]

_TEMPORARY = b"TMPDIR", b"TMP", b"TEMP", b"TEMPDIR"
_JOB_ID, _ATTEMPT = JOB_ID.encode(), ATTEMPT.encode()


class OwnVariables:
    def __init__(self, identity: Identity, places: checkpoints.Places) -> None:
        own = {"ACTORSCHED_WORKER": identity.name, WORKER_ID: identity.id}
        if identity.allocation is not None:
            own["SLURM_JOB_ID"] = identity.allocation
        self._own = {to_os(name): to_os(value) for name, value in own.items()} | variables_for(())
        self._checkpoints = places

    def of_submission(self, start: Start, extra: Iterable[tuple[str, str]]) -> Variables:
        """They show no GPU, so a template can have them."""
        env = {}
        for name, value in extra:
            env[to_os(name)] = to_os(value)
        env[b"ACTORSCHED_SLOTS"] = b"%d" % start.options.slots
        env.update(self._own)
        return env

    def command_and_environment(self, launch: Launch) -> tuple[list[bytes], Variables]:
        """Raises ValueError or LookupError for a malformed job. A call has no command."""
        start = launch.start
        template = placeholders.template(start.spec, ids.is_member(start.job))
        fields = template.fields(start.job, start.attempt, start.values)
        if start.spec.function is None:
            argv = [to_os(word) for word in template.command(fields, _shell_of(launch.environment))]
            own = self.of_submission(start, template.variables(fields).items())
        else:
            argv, own = [], self.of_submission(start, start.spec.env)
        own[b"PWD"] = to_os(template.folder(fields))
        own[_JOB_ID], own[_ATTEMPT] = fields["id"].encode(), b"%d" % start.attempt
        own[b"ACTORSCHED_CHECKPOINT"] = self._checkpoints.of(launch.attempt)
        if start.gpus:
            own |= variables_for(start.gpus)
        return argv, inherited(launch.environment, start.options.slots) | own

    def environment(self, launch: Launch) -> Variables:
        """The job's environment, for a hook. Raises CannotStart."""
        try:
            _, env = self.command_and_environment(launch)
        except (ValueError, LookupError) as error:
            raise malformed(error) from None
        check_size(env)
        return env


@lru_cache(maxsize=64)
def inherited(environment: bytes, slots: int) -> Variables:
    variables: Variables = codec.decode(environment, dict[bytes, bytes])
    variables.pop(PROGRAM_VARIABLE, None)  # It may be too long for a variable.
    return thread_counts.defaults(slots) | thread_counts.LIVE_OUTPUT | variables


@lru_cache(maxsize=64)
def program_of(environment: bytes) -> bytes:
    """It is marshalled, which a new process reads far sooner than JSON."""
    variables: Variables = codec.decode(environment, dict[bytes, bytes])
    stored = variables.get(PROGRAM_VARIABLE)
    return marshal.dumps(tuple(Program(*json.loads(stored)))) if stored else b""


@lru_cache(maxsize=64)
def _shell_of(environment: bytes) -> tuple[str, str]:
    return exported_functions.shell_for(inherited(environment, 1))


def temporary_folders(environment: bytes, given: Iterable[tuple[str, str]]) -> Temporaries:
    """Those of `--env` are left out: the user has chosen them for the job, which may make them itself."""
    if not (found := _temporary_folders(environment)) or not given:
        return found
    chosen = {to_os(name) for name, _ in given}
    return tuple((name, path) for name, path in found if name not in chosen)


@lru_cache(maxsize=64)
def _temporary_folders(environment: bytes) -> Temporaries:
    try:
        variables = inherited(environment, 1)
    except ValueError:  # It is raised again at the launch.
        return ()
    return tuple((name, path) for name in _TEMPORARY if (path := variables.get(name, b"")).startswith(b"/"))
