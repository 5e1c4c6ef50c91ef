"""How `up` was last given, so that after a reboot a bare `up` drops no `--host`, `--gpu-ids` or hook."""

import contextlib
import os

from actorsched.actors import codec
from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.protocol.errors import BadInput

FILE = "up.options"


def remember(folder: str, arguments: list[str]) -> None:
    try:
        here = os.getcwd()
    except FileNotFoundError:
        here = "/"
    atomic_files.write(os.path.join(folder, FILE), codec.encode((here, arguments)))


def return_to(folder: str) -> list[str]:
    """It gives its arguments, if it had any, and changes to the folder that their paths start from."""
    try:
        with open(os.path.join(folder, FILE), "rb") as file:
            there, arguments = codec.decode(file.read(), tuple[str, list[str]])
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, codec.Malformed):
        raise BadInput(f"cannot read {os.path.join(folder, FILE)}; give `up` its options again") from None
    try:
        if arguments:
            os.chdir(there)
    except OSError as error:
        raise BadInput(
            f"the last `up` ran in {there} ({error.strerror}); give it its options again"
        ) from None
    return list(arguments)


def forget(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.remove(os.path.join(folder, FILE))
