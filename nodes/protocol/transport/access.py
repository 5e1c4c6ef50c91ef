"""How to find the distributor and prove that one belongs: the access file, or a join string."""

from __future__ import annotations

import base64
import os

import msgspec
from msgspec import Struct

from actorsched.actors import codec
from actorsched.nodes.protocol import VERSION, VERSION_HEADER
from actorsched.nodes.protocol.errors import AccessRefused, BadInput, NoDistributor

ACCESS_FILE = "access.json"
_JOIN_PREFIX = "actorsched1-"


class Access(Struct, frozen=True):
    hosts: tuple[str, ...]  # They are tried in this order.
    port: int
    fingerprint: str  # This is SHA-256 of the certificate. The token is sent only to a server that has it.
    token: str

    def __repr__(self) -> str:
        return f"Access({self.address})"

    @property
    def address(self) -> str:
        return f"{self.hosts[0]}:{self.port}"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", VERSION_HEADER: str(VERSION)}

    def __post_init__(self) -> None:
        usable = self.hosts and 0 < self.port < 65536 and len(bytes.fromhex(self.fingerprint)) == 32
        if not (usable and self.token.isascii() and self.token.isprintable()):
            raise ValueError("it needs hosts, a port, a fingerprint and a token")

    def join_string(self) -> str:
        packed = codec.encode(msgspec.structs.astuple(self))
        return _JOIN_PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


class Locator(Struct, frozen=True):
    """It says where to look. A folder is read anew each time, so it follows a distributor that moves."""

    folder: str | None = None
    join: str | None = None

    def __repr__(self) -> str:
        return f"Locator({self.folder or 'join string'})"

    @classmethod
    def choose(cls, folder: str | os.PathLike[str] | None = None, join: str | None = None) -> Locator:
        if join is None and folder is None:
            join = os.environ.get("ACTORSCHED_JOIN") or None
        if join is None:
            return cls(folder=state_folder(folder))
        _read_join_string(join)
        return cls(join=join)

    def read(self) -> Access:
        if self.folder is None:
            return _read_join_string(self.join or "")
        path = os.path.join(self.folder, ACCESS_FILE)
        try:
            with open(path, "rb") as file:
                return msgspec.json.decode(file.read(), type=Access)
        except (FileNotFoundError, NotADirectoryError):
            raise NoDistributor(f"no distributor has run in {self.folder}; {self.how_to_start()}") from None
        except PermissionError:
            raise AccessRefused(f"you may not read {path}; ask its owner for a join string") from None
        except OSError as error:
            raise NoDistributor(f"cannot read {path}: {error.strerror}") from None
        except ValueError as error:
            raise NoDistributor(f"{path} is damaged ({error}); restarting the distributor mends it") from None

    def how_to_start(self) -> str:
        if self.folder is None:
            return "start it, or get a fresh $ACTORSCHED_JOIN from `actorsched join-string`"
        where = "" if self.folder == state_folder(None) else f" --dir {self.folder}"
        return f"start one with `actorsched up{where}` or `actorsched distributor{where}`"

    def unreachable(self, access: Access, problem: str) -> NoDistributor:
        return NoDistributor(f"no distributor answers at {access.address} ({problem}); {self.how_to_start()}")


def refusal(access: Access, status: int, their_version: str | None) -> AccessRefused | None:
    """It gives what an HTTP status says of our right to be there."""
    if status == 401:
        return AccessRefused(
            f"the distributor at {access.address} refused the token; use its state folder, "
            "or a fresh $ACTORSCHED_JOIN from `actorsched join-string`"
        )
    if status == 426:
        return AccessRefused(
            f"the distributor at {access.address} speaks protocol version {their_version} and this program "
            f"version {VERSION}; install the same release of actorsched on both"
        )
    return None


WRONG_CERTIFICATE = "another server is there: its certificate is not this cluster's"


def state_folder(folder: str | os.PathLike[str] | None) -> str:
    chosen = folder or os.environ.get("ACTORSCHED_DIR") or "~/.local/state/actorsched"
    return os.path.abspath(os.path.expanduser(chosen))


def _read_join_string(text: str) -> Access:
    try:
        packed = base64.urlsafe_b64decode(text.strip().removeprefix(_JOIN_PREFIX) + "==")
        return Access(*codec.decode(packed, tuple[tuple[str, ...], int, str, str]))
    except ValueError:
        raise BadInput("the join string is damaged; copy all that `actorsched join-string` prints") from None


def make_state_folder(folder: str) -> None:
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if not os.listdir(folder):  # One with other things in it is not ours to close; our files are 0600.
            os.chmod(folder, 0o700)
    except OSError as error:
        raise BadInput(
            f"cannot use {folder} as the state folder: {error.strerror}; give another --dir"
        ) from None
