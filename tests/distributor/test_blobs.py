"""Large arguments, and the results that calls need: kept for as long as that is, and no longer."""

import os
from functools import partial

import pytest
from msgspec.structs import replace

from actorsched.nodes.distributor.store import blobs as stored
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import (
    PIECE,
    BlobPiece,
    Missing,
    Piece,
    PutBlobs,
    ReadBlob,
    ReadStream,
)
from actorsched.nodes.protocol.messages.requests import Done, Forget, Submit, Submitted, Verb
from actorsched.nodes.protocol.messages.work import STDOUT
from actorsched.nodes.protocol.specs import Function, Members
from actorsched.nodes.scheduling.events import SubmitFacts
from actorsched.nodes.scheduling.records import Changes, SubmissionRow
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, blob_pieces, call, forget, submission
from tests.distributor.test_forget import disk_use

DATA = os.urandom(2 * PIECE + 5)
NAME, PIECES = blob_pieces(DATA)


async def test_a_blob_counts_only_when_whole_is_stored_once_and_goes_with_its_last_user(cluster, api):
    node = cluster.distributor()
    first, second = (api.submit_request(submission(blobs=(NAME,))) for _ in range(2))
    async with api.websocket("/client") as client:
        assert await call(client, first) == Missing([NAME])
        assert await call(client, PutBlobs(PIECES[:2])) == Done()
    node.crash()
    node = cluster.distributor()
    async with api.websocket("/client") as client:
        assert await call(client, first := replace(first, resent=True)) == Missing([NAME])
        assert api.counts() == {}
        for piece in PIECES:
            await call(client, PutBlobs([piece, piece]))
            api.forget()
        assert [await call(client, it) for it in (first, first, second)] == [
            Submitted(it) for it in (1, 1, 2)
        ]
    node.crash()
    cluster.distributor()

    api.change(Verb.CANCEL, 1)
    assert api.forget() == 1
    read = [api.ask(ReadBlob(NAME, piece.offset), Piece) for piece in PIECES]
    assert (b"".join(it.data for it in read), [it.is_last for it in read]) == (DATA, [False, False, True])
    assert len(DATA) < disk_use(cluster.folder) < len(DATA) + PIECE
    api.change(Verb.CANCEL, 2)
    assert api.forget() == 1
    assert disk_use(cluster.folder) < PIECE // 4


@pytest.mark.parametrize("limit", [70_001, PIECE // 4, 2 * PIECE])
async def test_blobs_and_streams_come_whole_in_pieces_no_larger_than_asked_for(cluster, api, limit):
    cluster.distributor()
    cluster.worker(1)
    (printed := cluster.root / "printed").write_bytes(DATA)
    api.wait(job := api.submit(f"cat {printed}"))
    async with api.websocket("/client") as client:
        await call(client, PutBlobs(PIECES))
    for request in partial(ReadBlob, NAME), partial(ReadStream, ids.parse(str(job))[1], 1, STDOUT):
        data, piece = b"", Piece(b"", is_last=False)
        while not piece.is_last:
            piece = api.ask(request(len(data), limit), Piece)
            assert 0 < len(piece.data) <= limit
            data += piece.data
        assert data == DATA


def test_forget_spares_the_blob_of_a_submit_on_its_way_unless_that_never_comes(tmp_path, monkeypatch):
    with saved.opened(tmp_path) as ask:
        ask(PutBlobs(PIECES))
    with saved.opened(tmp_path) as ask:
        assert isinstance(ask(Submit(b"key", b"", [submission(blobs=(NAME,))])), SubmitFacts)
        forget(ask, EVERYTHING)
        assert ask(ReadBlob(NAME, 0)).data == DATA[:PIECE]
        monkeypatch.setattr(stored, "PINNED_FOR", 0)
        forget(ask, EVERYTHING)
        with pytest.raises(BadInput, match="no longer in the state file"):
            ask(ReadBlob(NAME, 0))


@pytest.mark.parametrize("wanted_by", ["upload", "submit", "commit"])
def test_one_search_serves_many_steps_of_forget_but_spares_what_is_wanted_meanwhile(
    tmp_path, monkeypatch, wanted_by
):
    pieces = [BlobPiece(f"{n:064x}", 1, 0, b"x") for n in range(50)]
    with saved.opened(tmp_path) as ask:
        ask(PutBlobs(pieces))
    searches, search = [], stored.Blobs._search
    monkeypatch.setattr(stored.Blobs, "_search", lambda it: searches.append(search(it)))
    monkeypatch.setattr("actorsched.nodes.distributor.store.forget.CHUNKS", 1)
    name = pieces[25].name
    with saved.opened(tmp_path) as ask:
        ask(Forget(EVERYTHING))
        match wanted_by:
            case "upload":
                ask(PutBlobs([pieces[25]]))
            case "submit":
                assert isinstance(ask(Submit(b"key", b"", [submission(blobs=(name,))])), SubmitFacts)
            case "commit":
                new = submission()
                ask(
                    Changes(1, submissions=[SubmissionRow(1, 1.0, b"", new.spec, new.options, blobs=(name,))])
                )
        forget(ask, EVERYTHING)
        assert len(searches) < 5 and ask(ReadBlob(name, 0)).data == b"x"
        for piece in pieces[:25] + pieces[26:]:
            with pytest.raises(BadInput, match="no longer in the state file"):
                ask(ReadBlob(piece.name, 0))


def test_forget_spares_the_jobs_whose_results_an_unfinished_call_takes(cluster, api):
    cluster.distributor()
    cluster.worker(1)
    api.submit_all([submission(members=Members(((0, 1, 1),)))] * 2 + [submission()] * 2)
    api.wait()
    results = tuple((*it, False) for it in (ids.parse("1"), ids.parse("2.0"), ids.of_submission(3, False)))
    taker = submission(hold=True, after=[1, "2.0", 3, 4])
    api.submit_all([replace(taker, spec=replace(taker.spec, function=Function("3", 1, b"", (), results)))])
    api.forget()
    assert [ids.show(it.first) for it in api.jobs()] == ["1.0", "1.1", "2.0", "3", "5"]
    api.change(Verb.CANCEL)
    assert api.forget() == 5
