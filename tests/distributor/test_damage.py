import contextlib
import random
import shutil
import sqlite3
import tracemalloc

import pytest

from actorsched.nodes.distributor.store.damage import salvage
from actorsched.nodes.distributor.store.store import LoadSaved
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.requests import CountJobs, ShowJob
from actorsched.nodes.protocol.messages.work import Output
from actorsched.nodes.protocol.specs import State
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, list_jobs, refusal, state_files, stop, submission

PAGE, JOBS = 4096, 1000
FRAME = 24 + PAGE  # Of the log.


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def cut(path, size):
    with open(path, "r+b") as file:
        file.truncate(size)


def size(path):
    return path.stat().st_size


def numbers(folder):
    with saved.opened(folder) as ask:
        ask(LoadSaved())
        jobs = list_jobs(ask, EVERYTHING)
    assert all(job.name == f"job-{job.first >> ids.BITS}" for job in jobs)
    return [job.first >> ids.BITS for job in jobs]


def next_number(folder):
    with saved.opened(folder) as ask:
        return ask(LoadSaved()).next_number


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """The files as a clean stop leaves them, and as a crash does. Each commit has 50 jobs."""
    stopped, crashed = tmp_path_factory.mktemp("stopped"), tmp_path_factory.mktemp("crashed")
    with saved.opened(stopped) as ask:
        for first in range(1, JOBS, 50):
            state = State.SUCCEEDED if first % 100 == 1 else State.QUEUED
            saved.save_singles(ask, range(first, first + 50), state)
        for path in stopped.glob("state.db*"):
            shutil.copy(path, crashed)
    return {"stopped": state_files(stopped), "crashed": state_files(crashed)}


def restore(files, folder):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder / "state.db"


def log(path):
    return path.with_name("state.db-wal")


def definition(path):
    return path.read_bytes().index(b"CREATE TABLE jobs")


def middle_frame(path):
    return 32 + size(log(path)) // FRAME // 2 * FRAME


DAMAGE = {  # How it was left, what happens to it, and the least that salvage must keep.
    "zeros in the middle": ("stopped", lambda it: overwrite(it, size(it) // 2, bytes(3 * PAGE)), 750),
    "truncated": ("stopped", lambda it: cut(it, size(it) * 2 // 3), 300),
    "no first page": ("stopped", lambda it: overwrite(it, 0, bytes(PAGE)), JOBS),
    "no list of tables": ("stopped", lambda it: overwrite(it, definition(it), b"\xff" * 500), JOBS),
    "no write version": ("stopped", lambda it: overwrite(it, 18, b"\x42"), JOBS),
    "empty": ("stopped", lambda it: cut(it, 0), 0),
    "empty beside its log": ("crashed", lambda it: cut(it, 0), JOBS),
    "something else": ("stopped", lambda it: it.write_text("not a database\n" * 1000), 0),
    "zeros in the log": ("crashed", lambda it: overwrite(log(it), size(log(it)) // 2, bytes(2 * PAGE)), 300),
    "zeros in a frame": ("crashed", lambda it: overwrite(log(it), middle_frame(it) + 100, bytes(4000)), 300),
    "a bit in the log's head": ("crashed", lambda it: overwrite(log(it), 12, b"\x80"), 0),
    "no head on the log": ("crashed", lambda it: overwrite(log(it), 0, bytes(PAGE)), 0),
}  # fmt: skip


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_left_alone_and_salvage_keeps_what_can_be_read(originals, tmp_path, kind):
    left, damage, at_least = DAMAGE[kind]
    damage(path := restore(originals[left], tmp_path))
    before = state_files(tmp_path)
    with pytest.raises(ActorschedError, match=f"{path} is damaged .* `actorsched salvage`"):
        numbers(tmp_path)
    assert state_files(tmp_path) == before

    account = salvage.run(str(tmp_path))
    kept = numbers(tmp_path)
    assert len(kept) >= at_least and f"kept {len(kept):,} jobs" in account
    assert "lost" in account or len(kept) == JOBS
    assert next_number(tmp_path) > JOBS
    assert all(data in state_files(tmp_path).values() for data in before.values() if data)


@pytest.mark.parametrize("seed", range(8))
def test_salvage_makes_a_sound_file_of_one_with_garbage_anywhere(originals, tmp_path, seed):
    path, draw = restore(originals["stopped"], tmp_path), random.Random(seed)
    for _ in range(4):
        overwrite(path, draw.randrange(size(path)), draw.randbytes(draw.choice([10, 500, PAGE])))
    salvage.run(str(tmp_path))
    with saved.opened(tmp_path) as ask:
        assert ask(LoadSaved()).next_number > JOBS
        jobs = list_jobs(ask, EVERYTHING)
        assert len(jobs) == sum(ask(CountJobs(EVERYTHING)).jobs.values())
        assert all(ask(ShowJob((job.first, job.last))).spec.argv for job in jobs)


def test_one_bad_page_costs_exactly_the_rows_on_it(originals, tmp_path):
    path = restore(originals["stopped"], tmp_path)
    page = path.read_bytes().index(b"job-500") // PAGE * PAGE
    content = path.read_bytes()[page : page + PAGE]
    assert content[0] == 13  # A leaf of a table.
    overwrite(path, page, bytes(PAGE))
    salvage.run(str(tmp_path))
    assert len(numbers(tmp_path)) == JOBS - int.from_bytes(content[3:5])


def test_salvage_fails_the_unfinished_jobs_whose_environment_is_lost(tmp_path):
    with saved.opened(tmp_path) as ask:
        saved.save_singles(ask, [1], State.QUEUED, environment=b"doomed")
        saved.save_singles(ask, [2], State.QUEUED)
    path = tmp_path / "state.db"
    path.write_bytes(path.read_bytes().replace(b"doomed", bytes(6)))
    with pytest.raises(ActorschedError, match="the environment of job 1 does not match"):
        numbers(tmp_path)
    salvage.run(str(tmp_path))
    with saved.opened(tmp_path) as ask:
        lost, kept = list_jobs(ask, EVERYTHING)
    assert (lost.state, kept.state) == ("failed", "queued") and "submit it again" in str(lost.reason)


def test_salvage_reuses_no_id_however_much_is_lost(tmp_path):
    with saved.opened(tmp_path) as ask:
        saved.save_singles(ask, [1, 750_000])
    cut(tmp_path / "state.db", 0)
    assert "new ids start at 800001" in salvage.run(str(tmp_path))
    assert next_number(tmp_path) == 800_001


def test_salvage_holds_little_of_large_output_in_memory_at_a_time(tmp_path):
    chunk, path = bytes(1 << 18), tmp_path / "state.db"
    with saved.opened(tmp_path) as ask:
        saved.save_singles(ask, [1], data=chunk)
        saved.save(ask, {}, [], output=[Output(saved.single(1), 1, 1, n << 18, chunk) for n in range(1, 64)])
    overwrite(path, 0, bytes(PAGE))
    tracemalloc.start()
    try:
        assert "kept 1 jobs" in salvage.run(str(tmp_path))
        assert tracemalloc.get_traced_memory()[1] < 32 * len(chunk)
    finally:
        tracemalloc.stop()
    assert size(path) > 64 * len(chunk)


def test_salvage_leaves_a_sound_file_alone(originals, tmp_path):
    restore(originals["stopped"], tmp_path)
    assert "is sound" in salvage.run(str(tmp_path))
    assert state_files(tmp_path) == originals["stopped"]


@pytest.mark.parametrize(
    "tear",
    [
        lambda it: cut(it, size(it) - 1000),
        lambda it: overwrite(it, size(it) - 1000, bytes(1000)),
        lambda it: overwrite(it, size(it) - 4 * PAGE, bytes(2 * PAGE)),  # Its last frame got there first.
    ],
)
def test_a_torn_last_commit_costs_nothing_before_it(originals, tmp_path, tear):
    tear(log(restore(originals["crashed"], tmp_path)))
    assert numbers(tmp_path) == list(range(1, JOBS - 49))


def test_what_failed_commits_left_at_the_end_of_the_log_is_no_damage(originals, tmp_path):
    path = log(restore(originals["crashed"], tmp_path))
    frames = [path.read_bytes()[at : at + FRAME] for at in range(32, size(path), FRAME)]
    commits = [frame for frame in frames if any(frame[4:8])]
    overwrite(path, size(path), commits[-3] + commits[-6])
    assert numbers(tmp_path) == list(range(1, JOBS + 1))


def test_a_newer_state_file_is_named_and_left_alone_by_distributor_and_salvage(originals, cluster):
    with contextlib.closing(sqlite3.connect(restore(originals["stopped"], cluster.folder))) as newer:
        newer.execute("PRAGMA user_version = 99")
    before = state_files(cluster.folder)
    for message in refusal(cluster), cluster.cli("salvage", code=1).stderr:
        assert "state.db has format 99" in message and "Upgrade" in message
    assert state_files(cluster.folder) == before


def test_a_user_is_led_from_a_damaged_or_missing_file_back_to_a_working_queue(cluster, api):
    node, path = cluster.distributor(), cluster.folder / "state.db"
    api.submit_all([submission()] * 1000)
    assert "already running" in cluster.cli("salvage", code=2).stderr
    stop(node)
    path.rename(aside := cluster.root / "aside")
    assert f"{path} is missing" in refusal(cluster)
    assert not state_files(cluster.folder)

    aside.rename(path)
    cut(path, size(path) - PAGE)
    (line,) = refusal(cluster).splitlines()
    assert "`actorsched salvage`" in line
    assert "new ids start at 100001" in cluster.cli("salvage").stdout
    cluster.distributor()
    assert 900 < api.counts()["queued"] < 1000
    assert api.submit() == 100_001
