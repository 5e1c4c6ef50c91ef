"""What the shell is offered for ids, states, workers, labels and paths."""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING

import click

from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import PUBLIC_STATES
from actorsched.nodes.protocol.transport.access import Locator

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

PATIENCE = 1.0
NEWEST = 30  # This many submissions are offered.

Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]


def states(context: click.Context, _: click.Parameter, typed: str) -> list["CompletionItem"]:
    earlier, comma, _last = typed.rpartition(",")
    return _offer(
        {earlier + comma + state: None for state in PUBLIC_STATES if state not in earlier.split(",")}, typed
    )


def _from_cluster(ask: Callable[[Remote], Iterable[tuple[str, str | None]]]) -> Completer:
    """`ask` gives words with their descriptions. With no quick answer there is nothing to offer."""

    def complete(context: click.Context, _: click.Parameter, typed: str) -> list["CompletionItem"]:
        with contextlib.suppress(ActorschedError):
            remote = Remote(Locator.choose(context.meta.get("folder")), patience=0, timeout=PATIENCE)
            remote.deadline = time.monotonic() + PATIENCE
            with contextlib.closing(remote):
                return _offer(dict(ask(remote)), typed)
        return []

    return complete


def _newest(remote: Remote) -> Iterable[tuple[str, str]]:
    return [
        (str(submission.number), submission.name)
        for submission in islice(remote.submissions(ids.EVERYTHING, most=NEWEST), NEWEST)
    ]


jobs = _from_cluster(_newest)
names = _from_cluster(lambda remote: [(name, None) for _, name in _newest(remote)])
workers = _from_cluster(lambda remote: sorted((worker.name, worker.state) for worker in remote.workers()))
labels = _from_cluster(
    lambda remote: [(label, None) for worker in remote.workers() for label in worker.labels]
)


def files(context: click.Context, _: click.Parameter, typed: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(typed, "file")]


def _offer(words: dict[str, str | None], typed: str) -> list["CompletionItem"]:
    """Bash puts a word on the command line as it is, so one that would need quotes is not offered."""
    from click.shell_completion import CompletionItem

    return [
        CompletionItem(word, help=about and printable(about))
        for word, about in words.items()
        if word.startswith(typed) and shlex.quote(word) == word
    ]
