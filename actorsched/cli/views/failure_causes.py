"""Failed jobs, by cause."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.terminal.tables import Row, lay_out
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.live_views import FailureGroup, Failures, ReadFailures
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.wording import plural

SHOWN = 5
HEADER = "FAILED", "LATEST", "NAME", "CAUSE"
_NONE = Failures([], 0, None)


def of(remote: Remote, selection: Selection, counts: Mapping[State, int], most: int = SHOWN) -> Failures:
    """It gives no groups if other failed jobs lie among these, since those would be counted too."""
    if not (failed := counts.get(State.FAILED)):
        return _NONE
    hull = (
        min(interval[0] for interval in selection.intervals),
        max(interval[1] for interval in selection.intervals),
    )
    is_hull = replace(selection, states=()) == Selection((hull,))
    if not is_hull and remote.count(Selection((hull,), (State.FAILED,)))[State.FAILED] != failed:
        return _NONE
    return remote.ask(ReadFailures(hull, most), Failures)


def in_words(group: FailureGroup) -> str:
    return joined(": ", [group.reason, group.last_words])


def row(screen: Screen, group: FailureGroup) -> Row:
    cause = in_words(group) if group.last_words else str(group.reason)
    if group.last_words and group.reason.is_a(reasons.exit_code):
        cause = joined(": ", [f"exit {group.reason.facts['status']}", group.last_words])
    return screen.state(State.FAILED, f"{group.count:,}"), ids.show(group.example), group.name, cause


def rest(found: Failures, counts: Mapping[State, int]) -> str | None:
    """It gives what the groups leave out."""
    others = found.examined - sum(group.count for group in found.groups)
    older = counts.get(State.FAILED, 0) - found.examined
    parts = [f"{others:,} with other causes"] if others else []
    parts += [plural(older, "older failure")] if found.rest and older > 0 else []
    return f"and {', and '.join(parts)}" if parts else None


def section(screen: Screen, found: Failures, counts: Mapping[State, int]) -> Iterator[str]:
    if found.groups:
        yield ""
        yield from lay_out(screen, HEADER, [row(screen, group) for group in found.groups])
    if note := rest(found, counts):
        yield screen.paint(note, "dim")
