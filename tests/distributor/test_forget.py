import hashlib
import os
import time
from collections import Counter

import pytest
from msgspec.structs import replace

from actorsched.nodes.distributor.store import forget as forgetting
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import PIECE, BlobPiece, PutBlobs
from actorsched.nodes.protocol.messages.requests import Forget, Submitted, Verb
from actorsched.nodes.protocol.messages.work import CHECKPOINT, Output
from actorsched.nodes.protocol.specs import Members, Options, Spec, State
from actorsched.nodes.scheduling.events import SubmitFacts, SubmittedBefore
from actorsched.nodes.scheduling.records import Changes, SubmissionRow
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, forget, list_jobs, select, submission
from tests.scheduling.bench import Bench


def disk_use(folder):
    return sum(path.stat().st_size for path in folder.glob("state.db*"))


def test_ids_are_not_used_again_after_forget_and_a_crash(cluster, api):
    node = cluster.distributor()
    assert [api.submit(), api.submit()] == [1, 2]
    api.change(Verb.CANCEL)
    assert cluster.cli("forget", "--all").stdout == "forgot 2 jobs\n"
    node.crash()
    cluster.distributor()
    assert api.submit() == 3
    with pytest.raises(BadInput, match="there is no job 2"):
        api.show(2)


def test_a_submit_that_is_sent_again_after_its_jobs_were_forgotten_does_not_run_them_again(cluster, api):
    node = cluster.distributor()
    request = api.submit_request(submission(), submission())
    assert api.exchange(request) == Submitted(1)
    api.change(Verb.CANCEL, "1")
    assert cluster.ask("forget", "--all") == "forgot 1 job; kept 1 unfinished\n"
    node.crash()
    cluster.distributor()
    assert api.exchange(replace(request, resent=True)) == Submitted(1)
    assert api.counts() == {"queued": 1}


def test_only_so_many_keys_of_forgotten_submits_are_kept(monkeypatch):
    monkeypatch.setattr(forgetting, "KEPT_KEYS", 2)
    bench = Bench()
    requests = [bench.request() for _ in range(4)]
    for request in requests:
        bench.ask(request)
    bench.change("cancel", "1-4")
    assert forget(bench.store.answer, EVERYTHING) == 4
    answers = [bench.store.answer(replace(request, resent=True)) for request in requests]
    assert [type(it) for it in answers[:2]] == [SubmitFacts, SubmitFacts]
    assert answers[2:] == [SubmittedBefore(3), SubmittedBefore(4)]


def test_the_rest_of_a_partly_forgotten_array_still_runs_with_its_values(cluster, api):
    node = cluster.distributor()
    job = cluster.cli("submit", "--each-line", "-", "--", "echo", "{line}", input="a\nb\nc\nd\ne\n").stdout
    assert job == "1\n"
    api.change(Verb.CANCEL, "1.2-4")
    assert api.forget("1.3", "1.5") == 1
    assert api.counts() == {"queued": 2, "cancelled": 2}
    node.crash()
    cluster.distributor()
    cluster.worker(1)
    api.wait()
    assert api.output(1) == b"a\ne\n"
    assert api.forget() == 4

    api.submit(members=Members(((0, 9_999_999, 1),)), hold=True)
    api.change(Verb.CANCEL)
    assert api.forget("2.5-9999990") == 9_999_986
    assert api.counts() == {"cancelled": 14}


def test_older_than_spares_the_recent_and_the_unfinished(tmp_path):
    now, jobs = time.time(), [range(job, job + 1) for job in map(saved.single, (1, 2, 3))]
    rows = [
        saved.job_row(jobs[0], State.FAILED, finished=now - 7200),
        saved.job_row(jobs[1], State.FAILED, finished=now - 1800),
        saved.job_row(jobs[2], State.HELD),
    ]
    with saved.opened(tmp_path) as ask:
        saved.save(ask, {1: "old", 2: "recent", 3: "unfinished"}, rows)
        assert forget(ask, EVERYTHING, older_than=3600) == 1
        assert [job.name for job in list_jobs(ask, EVERYTHING)] == ["recent", "unfinished"]


def test_disk_use_returns_to_where_it_began_after_each_round_of_jobs(tmp_path):
    with saved.opened(tmp_path) as ask:
        empty = disk_use(tmp_path)
        for first in range(1, 6000, 2000):
            saved.save_singles(ask, range(first, first + 2000), environment=os.urandom(100_000))
            assert disk_use(tmp_path) > 5 * empty
            assert forget(ask, EVERYTHING) == 2000
            assert disk_use(tmp_path) <= empty


def test_a_job_with_very_much_output_is_forgotten_bit_by_bit_and_in_its_turn(tmp_path):
    with saved.opened(tmp_path) as ask:
        empty = disk_use(tmp_path)
        saved.save_singles(ask, [1, 2, 3], data=b"x")
        saved.save(
            ask,
            {},
            [],
            output=[Output(saved.single(2), 1, 1, n, b"x") for n in range(1, 3 * forgetting.CHUNKS)],
        )
        assert ask(Forget(EVERYTHING)).jobs == 1
        assert [job.name for job in list_jobs(ask, EVERYTHING)] == ["job-2", "job-3"]
        assert forget(ask, EVERYTHING) == 2
        assert disk_use(tmp_path) <= empty


def test_large_output_is_given_back_to_the_disk_although_newer_output_lies_beyond_it(tmp_path):
    chunk, job = bytes(1 << 16), saved.single(1)
    with saved.opened(tmp_path) as ask:
        saved.save_singles(ask, [1], data=chunk)
        saved.save(ask, {}, [], output=[Output(job, 1, 1, n * len(chunk), chunk) for n in range(1, 200)])
        saved.save_singles(ask, [2], data=bytes(3 << 20))
        assert forget(ask, select(1)) == 1
        assert 3 << 20 < disk_use(tmp_path) < 4 << 20
        assert [ids.show(job.first) for job in list_jobs(ask, EVERYTHING)] == ["2"]


@pytest.mark.parametrize("bulk", ["output", "blobs", "pages"])
def test_space_is_given_back_along_the_way_since_that_is_slow_with_many_free_pages(
    tmp_path, monkeypatch, bulk
):
    with saved.opened(tmp_path) as ask:
        empty, chunk, job = disk_use(tmp_path), bytes(PIECE), saved.single(1)
        saved.save_singles(ask, [1], data=chunk)
        offsets = range(0, 10 * len(chunk), len(chunk))
        match bulk:
            case "output":
                saved.save(ask, {}, [], output=[Output(job, 1, 1, at, chunk) for at in offsets[1:]])
            case "blobs":
                name = hashlib.sha256(chunk * 10).hexdigest()
                ask(PutBlobs([BlobPiece(name, offsets.stop, at, chunk) for at in offsets]))
            case "pages":
                row = SubmissionRow(2, 1.0, b"", Spec("x", ("true",), "/"), Options(), (chunk,) * 10)
                jobs = [saved.job_row(range(2 << ids.BITS, (2 << ids.BITS) + 5), State.CANCELLED)]
                ask(Changes(2, submissions=[row], jobs=jobs, counts=Counter({State.CANCELLED: 5})))
    seen, count = [], forgetting._free_pages
    monkeypatch.setattr(forgetting, "_free_pages", lambda it: seen.append(count(it)) or seen[-1])
    monkeypatch.setattr(forgetting, "CHUNK_BYTES", len(chunk))
    monkeypatch.setattr(forgetting, "MOST_FREE_PAGES", 50)
    with saved.opened(tmp_path) as ask:
        assert disk_use(tmp_path) > offsets.stop
        forget(ask, EVERYTHING)
        assert disk_use(tmp_path) <= empty and max(seen) < 2 * PIECE // 4096


def test_much_space_that_commits_have_freed_is_given_back_with_few_pages_free_at_a_time(
    tmp_path, monkeypatch
):
    seen, shrink = [], forgetting._shrink
    monkeypatch.setattr(
        forgetting, "_shrink", lambda it: seen.append(forgetting._free_pages(it)) or shrink(it)
    )
    monkeypatch.setattr(forgetting, "CHUNK_BYTES", PIECE)
    monkeypatch.setattr(forgetting, "MOST_FREE_PAGES", 50)
    monkeypatch.setattr(forgetting, "FILLED_ABOVE", 600)
    with saved.opened(tmp_path) as ask:
        job = saved.single(1)
        chunks = [Output(job, 1, CHECKPOINT, n * PIECE, bytes(PIECE)) for n in range(10)]
        saved.save(ask, {}, [], output=chunks)
        saved.save_singles(ask, [1, 2])
        ask(Changes(2, stale_checkpoints={job: (2, 0)}))
        ask(Forget(select(1)))  # One that was interrupted leaves nothing for good.
    with saved.opened(tmp_path) as ask:
        assert disk_use(tmp_path) > 10 * PIECE
        assert forget(ask, select(1)) == 1
        assert disk_use(tmp_path) < PIECE and max(seen) <= 600
        assert [job.name for job in list_jobs(ask, EVERYTHING)] == ["job-2"]
