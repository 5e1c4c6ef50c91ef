"""Tables, bars and the frames of `top`, at any size and with any text."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.cli.terminal.screen import PLAIN, Screen, width_of
from actorsched.cli.terminal.tables import lay_out
from actorsched.cli.views import worker_rows
from actorsched.cli.views.summary import Summary
from actorsched.cli.views.top_panels import TopData
from actorsched.cli.views.top_view import TopView, still
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.cluster import Event, GpuInfo, WorkerInfo
from actorsched.nodes.protocol.messages.health import Gpu, GpuLoad
from actorsched.nodes.protocol.messages.live_views import (
    FailureGroup,
    Failures,
    History,
    Moment,
    SubmissionInfo,
)
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import PUBLIC_STATES, State

HEADER = "A", "BB", "CCC", "DDDD"
texts = st.text("ab ,é実\x1b[m\n\udcff", max_size=120)
rows = st.lists(st.lists(texts, min_size=2, max_size=4), max_size=4)
screens = st.builds(Screen, st.integers(1, 130), st.integers(1, 60), st.booleans(), st.booleans())
USUAL = Screen(80, 24, False, True)


def is_fit_for(screen, line):
    plain = re.sub(r"\x1b\[\d+m", "", line) if screen.has_colour else line
    return plain.isprintable() and width_of(plain) <= screen.width


@given(screens, rows, st.integers(1, 2), st.integers(1, 3))
def test_no_line_of_a_table_is_too_wide_or_has_a_users_control_codes(screen, rows, prose, most_lines):
    assert all(is_fit_for(screen, it) for it in lay_out(screen, HEADER, rows, prose, ["BB"], most_lines))


@given(rows)
def test_in_a_pipe_a_row_is_one_line_with_every_cell_whole(rows):
    _, *lines = lay_out(PLAIN, HEADER, rows)
    for line, row in zip(lines, rows, strict=True):
        assert line.isprintable() and all(printable(cell).strip() in line for cell in row)


def test_in_a_pipe_one_very_long_cell_does_not_make_every_row_as_long():
    _, long, short = lay_out(PLAIN, HEADER, [("a", "b" * 100_000, "c", "d"), ("a", "b", "c", "d")])
    assert long.split() == ["a", "b" * 100_000, "c", "d"] and len(short) < 1000


def test_a_column_that_only_a_late_row_fills_is_not_lost():
    *_, last = lay_out(PLAIN, HEADER, [*[("a", None, None, None)] * 5000, ("a", "b", "c", "d")])
    assert last.split() == ["a", "b", "c", "d"]


@given(texts, st.integers(2, 40))
def test_wrapping_loses_only_spaces(text, width):
    assert "".join(USUAL.wrap(text, width)).replace(" ", "") == printable(text).replace(" ", "")


def test_long_names_keep_their_ends_and_a_long_reason_goes_below():
    name, reason = "experiment-" * 9, "it needs 64 slots, and the largest worker has only 8 of them"
    _, *lines = lay_out(USUAL, HEADER, [(n, f"{name}{n}", "succeeded on a-node", reason) for n in (1, 2)])
    assert "…eriment-1  succeeded" in lines[0] and "…eriment-2  succeeded" in lines[2]
    assert lines[1] == lines[3] == f"    {reason}"


@given(st.lists(st.integers(0, 10**7), min_size=4, max_size=4), st.integers(3, 30))
def test_a_bar_has_its_width_and_shows_even_one_failure(amounts, width):
    parts = list(zip(amounts, ("green", "red", "yellow"), strict=False))
    bar = Screen(80, 24, True, True).bar(parts, sum(amounts), width)
    assert width_of(bar) == width and ("\x1b[31m" in bar) == (amounts[1] > 0)


def worker(number, state="ready", reason=None):
    gpus = [
        GpuInfo(Gpu(f"GPU-{n}", str(n), "H100", 80 << 30), "ready", None, n % 2, GpuLoad("", 50))
        for n in range(8)
    ]
    return WorkerInfo(f"node{number}", state, reason, "host", 1, 64, 10, 10, gpus=tuple(gpus))


def picture(workers):
    crowd = [*map(worker, range(1, workers)), worker(workers, "drained", "its fan\x1b[2J broke " * 9)]
    counts = {State.QUEUED: 900, State.RUNNING: 50, State.SUCCEEDED: 49, State.FAILED: 1}
    arrays = [
        SubmissionInfo(n, "実験\n" * n, 0, counts, ids.whole(n)[0], State.QUEUED, *[None] * 4)
        for n in range(9)
    ]
    failures = Failures([FailureGroup(9, 5, "\x07", reasons.exit_code(1), "\x1b[1mError")], 12, None)
    totals = dict.fromkeys(PUBLIC_STATES, 1_000_000)
    summary = Summary(1e9, totals, worker_rows.by_urgency(crowd), arrays, {1: 90.0}, failures)
    history = History([Moment(n, 0, 0, n, 1) for n in range(150)], 2, 0, 0, 0)
    return TopData(summary, history, [Event(1e9, "lost", "worker \r was lost", {}, n) for n in range(30)])


@settings(max_examples=60)
@given(screens, st.lists(st.sampled_from([*"wgjfe x\x1b", "\x1b[A", "\x1b[B", "\x1b[5~"]), max_size=4))
def test_a_frame_of_top_is_just_as_large_as_the_screen_whatever_is_pressed(screen, keys):
    view, shown = TopView(), picture(5)
    for key in "", *keys:
        view.press(key)
        frame = view.frame(screen, shown, None)
        assert len(frame) == screen.height and all(is_fit_for(screen, line) for line in frame)


def test_among_a_thousand_workers_the_sick_one_is_in_sight_and_every_other_can_be_reached():
    view, shown, seen = TopView(), picture(1000), set()
    frame = "\n".join(view.frame(USUAL, shown, None))
    assert re.search(r"of 1,000\nnode1000 +drained", frame) and "FAILED" in frame and "EVENT" in frame
    view.press("w")
    for _ in range(80):
        seen |= set(re.findall(r"node\d+", "\n".join(view.frame(USUAL, shown, None))))
        view.press("\x1b[6~")
    assert len(seen) == 1000


@pytest.mark.parametrize("screen", [PLAIN, Screen(80, 24)])
def test_a_still_frame_lists_every_worker_and_draws_only_in_ascii(screen):
    text = "\n".join(still(screen, picture(100)))
    assert len(set(re.findall(r"node\d+", text))) == 100 and re.sub("[実験]", "", text).isascii()
