"""What a worker reports, over a link of any speed."""

from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.work import STDOUT, Ended, Output
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.outbox import LARGEST_WINDOW, Outbox
from simulations.seeded.worker import Spool


def outbox_with(*items):
    outbox = Outbox(Spool(room=1000))
    for item in items:
        outbox.add(item, 0.0)
    outbox.seal()
    return outbox


def printing(job, size, chunk=250_000):
    return [Output(job, 1, STDOUT, at, bytes(min(chunk, size - at))) for at in range(0, size, chunk)]


def test_an_outcome_passes_other_jobs_output_but_not_its_own():
    outbox = outbox_with(*printing(1, 5_000_000))
    outbox.take_sendable(0.0)
    for job in 1, 2:
        outbox.add(Ended(job, 1, Outcome.SUCCEEDED), 0.0)
    outbox.seal()
    (report,) = outbox.take_sendable(0.0)
    assert [it.job for it in report.items] == [2] and not report.is_bulky
    outbox.acknowledge(report.number, 0.0, 2.0)
    assert list(outbox.ended) == [(1, 1)] and outbox.take_sendable(0.0) == []


def waits_on_a_link(bytes_a_second, size):
    """How long each report took, and the most that was in flight."""
    outbox, now, sent, waits, most = outbox_with(*printing(1, size)), 0.0, [], [], 0
    while sent := sent + [(it, now) for it in outbox.take_sendable(now)]:
        most = max(most, sum(len(item.data) for it, _ in sent for item in it.items))
        report, at = sent.pop(0)
        now += sum(len(it.data) + 100 for it in report.items) / bytes_a_second
        outbox.acknowledge(report.number, now, 2.0)
        waits.append(now - at)
    return waits, most


def test_no_more_is_in_flight_than_the_link_moves_in_a_few_seconds():
    for speed in 10_000, 250_000:
        waits, _ = waits_on_a_link(speed, 100 * speed)
        assert max(waits[5:]) < 4
    assert waits_on_a_link(1e9, 20_000_000)[1] >= LARGEST_WINDOW * 0.9


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 150_000), st.integers(0, 90_000)), max_size=4), st.randoms())
def test_each_stream_arrives_whole_and_before_its_ending_however_often_the_connection_breaks(jobs, random):
    printed = {job: (b"0123456789a" * 22_000)[: early + last] for job, (early, last) in enumerate(jobs)}
    items = [Output(job, 1, STDOUT, 0, printed[job][:early]) for job, (early, _) in enumerate(jobs) if early]
    for job, (early, _) in enumerate(jobs):
        items.append(
            Ended(job, 1, Outcome.SUCCEEDED, stdout_size=len(printed[job]), stdout=printed[job][early:])
        )
    outbox, heard, ended, now = outbox_with(*items), dict.fromkeys(printed, b""), set(), 0.0
    breaks = 5
    while reports := outbox.take_sendable(now):
        for report in reports:
            for item in report.items:
                for chunk in item.chunks() if isinstance(item, Ended) else [item]:
                    have = heard[chunk.job]
                    assert chunk.offset <= len(have)
                    heard[chunk.job] = have + chunk.data[len(have) - chunk.offset :]
                if isinstance(item, Ended):
                    assert heard[item.job] == printed[item.job]
                    ended.add(item.job)
            if breaks and random.random() < 0.2:
                breaks -= 1
                outbox.start_again()
                break
            outbox.acknowledge(report.number, now := now + random.choice([0.01, 9.0]), 2.0)
    assert ended == set(printed) and not outbox.ended and not outbox.is_backed_up
