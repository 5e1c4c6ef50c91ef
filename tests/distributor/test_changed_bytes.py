"""What comes back is what went in, or an error that names the damage."""

import contextlib
import os
import random
import re
import shutil
import sqlite3
from functools import partial

import pytest
from msgspec.structs import replace

from actorsched import Client
from actorsched.nodes.distributor.store.damage import checking, salvage
from actorsched.nodes.distributor.store.live_views.reading import Paused
from actorsched.nodes.distributor.store.store import LoadSaved
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.allocations import ListAllocators
from actorsched.nodes.protocol.messages.cluster import ReadEvents, ReadPublished
from actorsched.nodes.protocol.messages.live_views import ReadOverview
from actorsched.nodes.protocol.messages.payloads import PIECE, ReadBlob, ReadResults, ReadStream
from actorsched.nodes.protocol.messages.requests import (
    CountJobs,
    Cursor,
    ListJobs,
    ReadOutput,
    ReadPrototype,
    Retried,
    ShowJob,
)
from actorsched.nodes.protocol.messages.work import CHECKPOINT, RESULT
from actorsched.nodes.protocol.specs import PAGE, Members, State
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, list_jobs, refusal, select, stop, submission
from tests.formats import released
from tests.harness import DEADLINE

PAGE_SIZE = 4096
TRIALS = int(os.environ.get("DAMAGE_TRIALS", 25))  # For each seed.

opened = partial(saved.opened, durable=False)


def job(text):
    first, last = ids.parse(str(text))
    return first if first == last else last


def answer(ask, request):
    """With all its pages."""
    reply = ask(request)
    match request:
        case LoadSaved():
            return repr(reply)  # Drains are equal only to themselves.
        case ReadOutput() if reply.cursor:
            return reply.chunks + answer(ask, replace(request, cursor=reply.cursor))
        case ReadOutput():
            return reply.chunks
        case ReadResults() if reply.results and (result := reply.results[0]).data is None:
            data = answer(ask, ReadStream(result.job, result.attempt, RESULT, 0))
            return replace(reply, results=[replace(result, data=data)])
        case ReadStream():
            rest = replace(request, offset=request.offset + len(reply.data))
            return reply.data + (b"" if reply.is_last else answer(ask, rest))
    while isinstance(reply, Paused):
        reply = ask(reply)
    return reply


def answers(ask, requests):
    found = []
    for request in requests:
        try:
            found.append(answer(ask, request))
        except ActorschedError as error:
            found.append(error)
    return found


def all_reads(ask, path):
    jobs = [it for info in list_jobs(ask, EVERYTHING) for it in info.jobs]
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        pieces = database.execute("SELECT name, offset FROM blobs").fetchall()
    return [
        LoadSaved(), ListJobs(EVERYTHING, with_parameters=True), ReadOverview(ids.EVERYTHING),
        ListAllocators(),
        ReadEvents(), ReadPublished("notes", "first"), CountJobs(EVERYTHING), CountJobs(select("10-12")),
        ReadStream(job(9), 1, CHECKPOINT, 0),
        *(ReadBlob(*it) for it in pieces),
        *(ShowJob((it, it)) for it in jobs),
        *(ReadPrototype((it, it)) for it in jobs),
        *(ReadResults(it, it) for it in jobs),
        *(ReadOutput(Cursor(it), it, (1, 2)) for it in jobs),
    ]  # fmt: skip


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A state file with every kind of thing in it, all that can be asked of it, and the answers."""
    released.unpack(1, folder := tmp_path_factory.mktemp("real"))
    with opened(folder):
        pass
    data = (folder / "state.db").read_bytes()
    with opened(folder) as ask:
        requests = all_reads(ask, folder / "state.db")
        truth = answers(ask, requests)
    assert not [it for it in truth if isinstance(it, Exception)]
    return data, requests, truth


@pytest.fixture
def path(real, tmp_path):
    (tmp_path / "state.db").write_bytes(real[0])
    return tmp_path / "state.db"


def change(path, old, new):
    """In place, since a store may have it open."""
    data = path.read_bytes()
    assert old in data
    with open(path, "r+b") as file:
        file.write(data.replace(old, new))


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        assert database.execute(statement).rowcount


def with_a_changed_byte(data, draw):
    """Mostly on the pages of the trees, and at or beside a byte that is in use."""
    pages = range(0, len(data), PAGE_SIZE)
    page = draw.choice(
        [it for it in pages if data[it] in b"\x02\x05\x0a\x0dS"] if draw.random() < 0.9 else pages
    )
    used = [it for it in range(page, page + PAGE_SIZE) if data[it]] or [page]
    at = max(0, draw.choice(used) - draw.randrange(2))
    flipped = draw.choice([1 << draw.randrange(8), draw.randrange(1, 256)])
    return at, data[:at] + bytes([data[at] ^ flipped]) + data[at + 1 :]


def is_fair_after_salvage(request, found, true):
    """It may have lost things, and failed or skipped jobs, but it makes nothing up."""
    match request:
        case _ if isinstance(found, Exception) or found == true:
            return True
        case ShowJob():
            is_blamed = found.info.state in (State.FAILED, State.SKIPPED) and found.info.reason
            return (
                (found.info.state == true.info.state or is_blamed)
                and found.spec == true.spec
                and found.values in (true.values, ())
                and all(attempt in true.attempts for attempt in found.attempts)
            )
        case ReadResults():
            return all(it.state is not State.SUCCEEDED for it in found.results)
        case ReadOutput():  # Nothing says how much an attempt has written until it has ended.
            return request.last == job(18) or not found
        case ReadStream():
            return request.stream == CHECKPOINT and not found
    return not isinstance(request, ReadBlob)


@pytest.mark.parametrize("seed", range(4))
def test_a_byte_that_changes_anywhere_never_gives_a_wrong_answer(real, tmp_path, monkeypatch, seed):
    (data, requests, truth), draw, noticed = real, random.Random(seed), 0
    if seed % 2:
        monkeypatch.setattr(checking, "CHECKED_WHOLE", 0)
    for trial in range(TRIALS):
        at, changed = with_a_changed_byte(data, draw)
        (folder := tmp_path / str(trial)).mkdir()
        (folder / "state.db").write_bytes(changed)
        try:
            with opened(folder) as ask:
                wrong = [it for it, true in zip(answers(ask, requests), truth, strict=True) if it != true]
        except ActorschedError as error:
            wrong = [error]
        for it in wrong:
            assert isinstance(it, ActorschedError), at
            assert re.fullmatch(r".*(is damaged|lost to damage|from a newer release).*", str(it)), at
        noticed += bool(wrong)
        if wrong and "newer release" not in str(wrong[0]):
            assert "is sound" not in salvage.run(str(folder)), at
            with opened(folder) as ask:
                ask(LoadSaved())
                for case in zip(requests, answers(ask, requests), truth, strict=True):
                    assert is_fair_after_salvage(*case), (at, case[0])
        shutil.rmtree(folder)
    assert noticed > TRIALS // 2


AT_THE_START = {  # Bytes and what they become, or a statement.
    "the command of job 20 does not match": (b"echo released", b"echo relieved"),
    "the command of job 2 does not match": (b"\xa7retries\x01", b"\xa7retries\x02"),
    "a page of parameters of job 22 does not match": (b"\xa5three", b"\xa5threw"),
    "the environment of job 1 does not match": (b"C.UTF-8", b"C.UTF-7"),
    "the state of job 4 does not match": f"UPDATE jobs SET state = 'succeeded' WHERE first = {job(4)}",
    "the state of job 20.7 does not match": f"UPDATE jobs SET first = {job(20.7)} WHERE first = {job(20)}",
    "an attempt of job 2 does not match": "UPDATE attempts SET status = 0 WHERE status = 3",
    "a dependency of job 19 does not match": "UPDATE needs SET kind = 0 WHERE number = 19",
    "a dependency of job 19 is lost": "DELETE FROM needs WHERE number = 19 AND kind",
    "a page of parameters of job 22 is lost": "DELETE FROM pages WHERE number = 22",
    "the state of job 5 is lost": f"DELETE FROM jobs WHERE first = {job(5.2)}",
    "the command of job 20 is lost": "DELETE FROM submissions WHERE number = 20",
    "the worker of job 18 is lost": "DELETE FROM workers",
}
WHEN_READ = {
    "the stdout of job 7 does not match": (b"\n49999\n", b"\n49990\n"),
    "the checkpoint of job 9 does not match": (b"step-7\n", b"step-1\n"),
    "the result of job 14 does not match": (b"ab" * 900, b"ab" * 450 + b"zz" + b"ab" * 449),
    "a large argument does not match": (b"x" * 3000, b"x" * 1500 + b"y" + b"x" * 1499),
    "the result of job 13 is not whole": f"DELETE FROM output WHERE job = {job(13)}",
    "the checkpoint of job 9 is not whole": "DELETE FROM output WHERE stream = 4",
    "the stdout of job 7 is not whole": f"DELETE FROM output WHERE job = {job(7)} AND reaches = length(data)",
}


def spoil(path, damage):
    execute(path, damage) if isinstance(damage, str) else change(path, *damage)


@pytest.mark.parametrize("problem", AT_THE_START)
def test_a_row_that_has_changed_moved_or_gone_is_named_at_the_start(path, problem):
    spoil(path, AT_THE_START[problem])
    with pytest.raises(ActorschedError, match=rf"is damaged \({problem}"), opened(path.parent):
        pass


@pytest.mark.parametrize("problem", WHEN_READ)
def test_damaged_output_or_a_damaged_argument_spoils_only_the_reads_of_it(real, path, problem):
    spoil(path, WHEN_READ[problem])
    _, requests, truth = real
    with opened(path.parent) as ask:
        spoiled = [it for it, true in zip(answers(ask, requests), truth, strict=True) if it != true]
    assert 1 <= len(spoiled) <= -(-2_500_000 // PIECE) and all(problem in str(it) for it in spoiled)


def test_a_byte_that_changes_after_the_start_is_noticed_when_it_is_read(path):
    with opened(path.parent) as ask:
        change(path, b"echo released", b"echo relieved")
        change(path, b'"status":3}}\x03', b'"status":3}}\x00')
        for request in ShowJob(ids.whole(20)), ReadPrototype(ids.whole(20)), LoadSaved():
            with pytest.raises(ActorschedError, match="the command of job 20 does not match"):
                ask(request)
        for request in ShowJob(ids.whole(2)), ListJobs(select(2)), ReadResults(job(2), job(2)):
            with pytest.raises(ActorschedError, match="an attempt of job 2 does not match"):
                ask(request)


def states(folder):
    with opened(folder) as ask:
        return {ids.show(it): info.state for info in list_jobs(ask, EVERYTHING) for it in info.jobs}


@pytest.mark.parametrize(
    ("damage", "changes"),
    [
        ("UPDATE submissions SET name = '' WHERE number = 20", {"20": None}),
        ("UPDATE submissions SET name = '' WHERE number = 18", {"18": None, "19": "skipped"}),
        ("UPDATE submissions SET name = '' WHERE number = 1", {"1": None}),
        (f"UPDATE jobs SET failures = 9 WHERE first = {job(18)}", {"18": "failed", "19": "skipped"}),
        (f"UPDATE jobs SET failures = 9 WHERE first = {job(26)}", {"26": None, "27": "skipped"}),
        (f"UPDATE jobs SET failures = 9 WHERE first = {job(6.2)}", {"6.2": None}),
        ("UPDATE needs SET last = 0 WHERE number = 19 AND kind", {"19": "failed"}),
        ("UPDATE tombstones SET first = 0", {}),
        ("UPDATE output SET data = x'00' WHERE stream = 4", {}),
    ],
)
def test_salvage_drops_or_fails_exactly_what_is_damaged(path, damage, changes):
    before = states(path.parent)
    execute(path, damage)
    account = salvage.run(str(path.parent))
    assert states(path.parent) == {it: state for it, state in (before | changes).items() if state}
    for it, state in changes.items():
        assert (f"members of them, are lost: {it.partition('.')[0]}\n" in account) == (state is None)
        assert (f"failed for what they have lost: {it}\n" in account) == (state == "failed")
    assert ("start without: 9" in account) == ("output" in damage)
    with opened(path.parent) as ask:
        assert saved.retry(ask, select(12)).stranded == 1
        if changes == {"19": "failed"}:  # It would run without waiting for what it depends on.
            assert saved.retry(ask, select(19)) == Retried(0, 0, 1, 1)
        if "6.2" in changes:
            assert ask(CountJobs(select(6))).forgotten_failure == job(6.2)


def test_salvage_fails_only_the_members_whose_page_of_parameters_is_damaged(cluster, api):
    node = cluster.distributor()
    sweep = submission(members=Members.of_rows((f"value {it}",) for it in range(1, 3 * PAGE + 1)))
    api.submit_all([replace(sweep, spec=replace(sweep.spec, columns=("line",)))])
    stop(node)
    change(cluster.folder / "state.db", b"value 1500", b"value 1501")
    salvage.run(str(cluster.folder))
    with opened(cluster.folder) as ask:
        assert [(len(it.jobs), it.state) for it in list_jobs(ask, EVERYTHING)] == [
            (PAGE, "queued"), (PAGE, "failed"), (PAGE, "queued"),
        ]  # fmt: skip
        assert Members(((1, 3 * PAGE, 1),), ask(LoadSaved()).submissions[0].pages).values(2500) == (
            "value 2500",
        )
    cluster.distributor()
    assert "lost to damage" in cluster.ask("show", "1.1500")
    assert "lost to damage" not in cluster.ask("show", "1.2500")
    assert "the parameters of job 1.1500 were lost" in cluster.cli("clone", "1.1500", code=2).stderr


def test_a_user_gets_one_line_for_a_changed_command_and_an_error_for_a_changed_result(cluster):
    node = cluster.distributor()
    cluster.worker(1)
    with Client(str(cluster.folder)) as client:
        assert client.submit(str.upper, "balance=100").result(DEADLINE) == "BALANCE=100"
    held = cluster.submit("echo remove run-0017", "--hold")
    stop(node)
    change(path := cluster.folder / "state.db", b"BALANCE=100", b"BALANCE=900")
    node = cluster.distributor()
    with (
        Client(str(cluster.folder)) as client,
        pytest.raises(ActorschedError, match="the result of job 1 does not"),
    ):
        client.job(1).result(DEADLINE)
    stop(node)

    change(path, b"run-0017", b"run-0016")
    for said in refusal(cluster), cluster.cli("up", "--host", "127.0.0.1", code=1).stderr:
        assert f"the command of job {held} does not match" in said and len(said.splitlines()) == 1
