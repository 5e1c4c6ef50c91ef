"""`checkpoint` and `fault`, which a job runs itself."""

import click

from actorsched.client import inside


@click.command()
def checkpoint() -> None:
    """Wait until this job's checkpoint is durable.

    It returns once the file at $ACTORSCHED_CHECKPOINT, as it is now, is on the distributor's disk. A file
    that is renamed there is stored without this, but the job is not told when.

    \b
      echo step 40 > "$ACTORSCHED_CHECKPOINT"
      actorsched checkpoint
    """
    inside.checkpoint()


@click.command()
@click.option("--gpu", is_flag=True, help="Only this job's GPUs are broken.")
@click.argument("reason", nargs=-1, required=True)
def fault(gpu: bool, reason: tuple[str, ...]) -> None:
    """Say that this job's node or GPU is broken.

    That is drained, and the job is stopped and runs again elsewhere, with no retry used.

    \b
      actorsched fault 'the scratch disk is read-only'
      actorsched fault --gpu 'CUDA does not start'
    """
    inside.fault(" ".join(reason), gpu)
