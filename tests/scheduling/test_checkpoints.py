from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.work import CHECKPOINT, Output, Start
from tests.scheduling.bench import Bench, job_id

JOB = job_id("1")
attempts = st.tuples(
    st.sampled_from(["failed", "evicted", "lost"]),
    st.sampled_from(["writes", "leaves", "deletes"]),
    st.booleans(),
)


@settings(max_examples=60)
@given(st.lists(attempts, max_size=4))
def test_an_attempt_finds_the_checkpoint_last_reported_and_no_older_one_is_kept(story):
    bench, worker, expected, reported = Bench(), "w0", None, []
    bench.submit(retries=9)
    bench.join(worker)
    for attempt, (ending, deed, restart) in enumerate(story, 1):
        if deed == "writes":
            bench.report(worker, Output(JOB, attempt, CHECKPOINT, 0, data := b"step %d" % attempt))
        if restart:
            bench.restart()
            bench.join(worker)
        if ending == "lost":  # Perhaps with only a part of its checkpoint sent.
            bench.die(worker)
            bench.join(worker := f"w{attempt}")
        else:
            bench.end("1", ending, checkpoint={"writes": True, "leaves": None, "deletes": False}[deed])
            expected = data if deed == "writes" else expected if deed == "leaves" else None
            reported.append(attempt)
        left_by = bench.messages(worker, Start)[-1].checkpoint
        assert (bench.store.output_of((JOB, left_by), CHECKPOINT) if left_by else None) == expected
        assert not any(bench.store.output_of((JOB, it), CHECKPOINT) for it in reported if it != left_by)
    bench.end("1")
    assert not any(bench.store.output_of((JOB, it), CHECKPOINT) for it in reported)


def test_a_checkpoint_that_is_half_sent_when_its_job_succeeds_is_deleted(bench):
    bench.submit()
    bench.join("w")
    bench.report("w", Output(JOB, 1, CHECKPOINT, 0, b"half"))
    assert bench.store.output_of((JOB, 1), CHECKPOINT) == b"half"
    bench.end("1")
    assert not bench.store.output_of((JOB, 1), CHECKPOINT)


def test_a_replaced_attempt_cannot_change_the_checkpoint(bench):
    bench.submit(retries=9)
    bench.join("silent")
    bench.end("1", "failed", checkpoint=True)
    bench.wait(20, silent=["silent"])
    bench.join("other")
    bench.join("silent")
    bench.end("1", "evicted", on="silent", checkpoint=True)
    assert bench.row("1").checkpoint == bench.messages("other", Start)[0].checkpoint == 1


def test_members_of_an_array_have_checkpoints_of_their_own(bench):
    bench.submit(array=2)
    bench.join("w")
    bench.end("1.1", "evicted", checkpoint=True)
    bench.drain("w")
    assert [start.checkpoint for start in bench.messages("w", Start)] == [0, 1, 0]
