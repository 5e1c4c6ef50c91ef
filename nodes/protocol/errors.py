"""Errors that are meant for the user: each message names the cause and the next step."""


class ActorschedError(Exception):
    exit_code = 1


class BadInput(ActorschedError, ValueError):
    """An option, file or job id is wrong. Nothing was changed."""

    exit_code = 2


class NoDistributor(ActorschedError, ConnectionError):
    exit_code = 3


class AccessRefused(ActorschedError, PermissionError):
    """The token or the protocol version is not the distributor's."""

    exit_code = 3


class DiskFull(ActorschedError, OSError):
    """The distributor cannot save more jobs. Nothing was submitted."""

    exit_code = 3


def misunderstanding(problem: object) -> ActorschedError:
    advice = "install the same release of actorsched on all machines"
    return ActorschedError(f"cannot talk with the distributor ({problem}); {advice}")


def lost_parameters(job: str) -> BadInput:
    return BadInput(f"the parameters of job {job} were lost to damage of the state file")


def quoted(value: object) -> str:
    """For a message, so not too long. Python refuses to write out a number of thousands of digits."""
    try:
        return text if len(text := repr(value)) <= 300 else f"{text[:200]}...{text[-50:]}"
    except ValueError:
        return "a number of thousands of digits"
