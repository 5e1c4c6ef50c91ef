"""What a worker that has ended had yet to report, on its way to the distributor."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from actorsched.nodes.protocol import will_formats
from actorsched.nodes.protocol.will_formats import Message
from actorsched.nodes.worker.handover import WARDENS_PATIENCE_ONCE_HEARD
from simulations.seeded.loop import Process
from simulations.seeded.network import CLOSED, End

if TYPE_CHECKING:
    from simulations.seeded.folder import Folder

Wills = dict[str, list[Message]]  # By worker.


def written(messages: Iterable[Message]) -> list[Message]:
    """As they are read back from a will."""
    return list(will_formats.read_version_2(map(will_formats.encode, messages)))


def hand_in(sender: Process, folder: Folder, messages: list[Message], then: Callable[[bool], None]) -> None:
    """Sends each when the last is answered, and says whether all were."""
    left = deque(messages)

    def finish(end: End) -> None:
        end.close()
        then(not left)

    def send_next(end: End) -> None:
        end.send(left[0])
        sender.later(WARDENS_PATIENCE_ONCE_HEARD, give_up, end, len(left))

    def give_up(end: End, count: int) -> None:
        if end.open and len(left) == count:
            finish(end)

    def receive(end: End, answer: object) -> None:
        if answer is not CLOSED:
            left.popleft()
        (finish if answer is CLOSED or not left else send_next)(end)

    if left and folder.address and (end := folder.address.accept(sender, receive)):
        send_next(end)
    else:
        then(not left)
