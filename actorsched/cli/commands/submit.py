"""`submit` and `clone`."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import click

from actorsched.cli.common import complain, connect, job_argument
from actorsched.cli.job_options import LIKE_IDS, as_keywords, job_options
from actorsched.client.remote import Remote
from actorsched.client.submitting import keywords, submission
from actorsched.client.submitting.environment import packed_environment
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.specs import Submission

COMMAND_FOLLOWS = {"allow_interspersed_args": False}
IN_DOUBT = "interrupted; the job may have been submitted, which `actorsched jobs` would show"


@click.command(context_settings=COMMAND_FOLLOWS)
@job_options
def submit(command: tuple[str, ...], **options: Any) -> None:
    """Queue a command, and print its id once it is safe on disk.

    \b
      actorsched submit -- python train.py --lr 0.1
      actorsched submit --array 1-100 --retries 2 -- ./simulate --seed {index}
      actorsched submit --gpus 1 --sweep lr=0.1,0.01 --sweep seed=1,2,3 -- ./train {lr} {seed}
      actorsched submit --after 12,13 --memory 4G -- ./merge
      ls *.wav | actorsched submit --each-line - -- flac {line}
    """
    new = submission.build(command, given := as_keywords(command, options))
    _submit(connect(), new, packed_environment(), given)
    if missing := _missing_here(new):
        is_script = missing.startswith("program") and " " in command[0]
        hint = "a line of shell needs --shell" if is_script else "the job fails unless its worker has one"
        complain(f"there is no {missing} here; {hint}")


@click.command()
@job_argument
@job_options
def clone(job: str, command: tuple[str, ...], **options: Any) -> None:
    """Submit a job again as a new one, and print the new id.

    It has that job's command, members, folder, variables and options, but for those that you give.

    \b
      actorsched clone 12 --memory 16G
      actorsched clone 12.7 --sweep seed=4,5,6
      actorsched clone 12 -- python train.py --fast
    """
    from actorsched.client.submitting import cloning

    if command and LIKE_IDS.fullmatch(command[0]):
        raise BadInput("clone one job or array at a time")
    given, remote = as_keywords(command, options), connect()
    prototype = remote.prototype(ids.parse(job))
    new, environment = cloning.build(prototype, command, given)
    _submit(remote, new, environment, given)
    for stream in "output", "error":
        path = getattr(new.spec, stream)
        if given[stream] is None and path != getattr(prototype.submission.spec, stream):
            path = placeholders.plain(path)
            complain(f"its --{stream} is {path}, so that it does not write over that of job {job}")


def _submit(remote: Remote, new: Submission, environment: bytes, given: keywords.JobOptions) -> None:
    remote.open()
    with with_snapshot(new, environment, given) as prepared:
        try:
            print(ids.show_interval(remote.submit(*prepared)))
        except (KeyboardInterrupt, NoDistributor):
            complain(IN_DOUBT)
            raise


@contextlib.contextmanager
def with_snapshot(
    new: Submission, environment: bytes, given: keywords.JobOptions
) -> Iterator[tuple[Submission, bytes]]:
    if (under := submission.snapshot_folder(given)) is None:
        yield new, environment
        return
    from actorsched.client.submitting import snapshots

    with snapshots.taken(new, environment, under) as (snapshot, prepared):
        yield prepared
    for word in snapshot.left_out(prepared[0]):
        complain(
            f"git does not track {word}, so it is not in the snapshot; `git add` it, or give its full path"
        )


def _missing_here(new: Submission) -> str | None:
    """It names a folder or program that is not here. Of an array it checks the first member."""
    spec, index = new.spec, new.members.ranges[0][0] if new.members else ids.SINGLE
    cwd = placeholders.folder_of(spec, index, new.members.values(index) if new.members else ())
    if not os.path.isdir(cwd):
        return f"folder {cwd}"
    if not spec.argv or "{" in (program := spec.argv[0]):
        return None
    folders = [""] if "/" in program else os.get_exec_path(os.environ | dict(spec.env))
    found = any(os.path.exists(os.path.join(cwd, folder, program)) for folder in folders)
    return None if found else f"program {program!r}"
