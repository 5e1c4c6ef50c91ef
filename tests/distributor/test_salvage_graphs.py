"""Salvage never lets a job run without what it depends on, nor wait for what cannot come."""

import contextlib
import sqlite3

from actorsched.nodes.distributor.store.damage import salvage
from actorsched.nodes.protocol.messages.payloads import Missing, PutBlobs
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.scheduling.events import SubmitFacts
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, blob_pieces, list_jobs, stop, submission


def zero_table(folder, table):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
    with open(folder / "state.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


def zero_text(folder, text):
    path = folder / "state.db"
    assert text in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(text, bytes(len(text))))


def test_only_the_descendants_of_a_job_that_salvage_fails_are_skipped(cluster, api):
    node = cluster.distributor()
    api.exchange(Submit(b"key", b"doomed", [submission()]))
    for options in {"after": [1]}, {"after": [2], "hold": True}, {"after_any": [3]}, {"after": [4]}:
        api.submit(**options)
    stop(node)
    zero_text(cluster.folder, b"doomed")
    salvage.run(str(cluster.folder))
    cluster.distributor()
    cluster.worker(1)
    api.wait()
    assert [it.state for it in api.jobs()] == ["failed", "skipped", "skipped", "succeeded", "succeeded"]
    assert str(api.show(3).info.reason) == "it depends on job 1, which failed"


def test_when_dependencies_are_lost_the_jobs_that_may_have_had_some_fail(cluster, api):
    node = cluster.distributor()
    for options in {}, {"after": [1]}, {"after": [1], "hold": True}:
        api.submit(**options)
    stop(node)
    zero_table(cluster.folder, "needs")
    assert "are lost: needs" in salvage.run(str(cluster.folder))
    with saved.opened(cluster.folder) as ask:
        assert [it.state for it in list_jobs(ask, EVERYTHING)] == ["queued", "failed", "failed"]


def test_salvage_keeps_sound_blobs_and_a_changed_one_is_asked_for_again(tmp_path):
    (sound, pieces), (changed, more) = blob_pieces(b"sound" * 300_000), blob_pieces(b"to be changed")
    with saved.opened(tmp_path) as ask:
        ask(PutBlobs(pieces + more))
    zero_table(tmp_path, "workers")
    zero_text(tmp_path, b"be changed")
    salvage.run(str(tmp_path))
    with saved.opened(tmp_path) as ask:
        assert ask(Submit(b"1", b"", [submission(blobs=(sound, changed))])) == Missing([changed])
        assert isinstance(ask(Submit(b"2", b"", [submission(blobs=(sound,))])), SubmitFacts)
