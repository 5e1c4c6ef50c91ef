import contextlib
import os
import signal
import sqlite3
import subprocess
import sys

import pytest
from msgspec.structs import replace

from actorsched import Client
from actorsched.actors import codec
from actorsched.nodes.distributor.store import records, schema
from actorsched.nodes.distributor.store.damage import salvage
from actorsched.nodes.distributor.store.formats import format_1, migration
from actorsched.nodes.distributor.store.store import LoadSaved
from actorsched.nodes.protocol import calls, ids, placeholders
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.cluster import Published, ReadPublished
from actorsched.nodes.protocol.messages.requests import CountJobs, Submitted
from actorsched.nodes.protocol.messages.work import Gone
from actorsched.nodes.protocol.specs import Spec
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, Api, list_jobs, select, submission, unshared
from tests.formats import released
from tests.harness import DEADLINE

JOBS = 34

# Opens the folder, and is killed at the nth call of a function.
KILLED = """
import itertools, os, pkgutil, signal, sys
from actorsched.nodes.distributor.store.store import Store
folder, owner, name, nth = sys.argv[1:]
owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
original = getattr(owner, name)
def fatal(*arguments):
    if next(calls) == int(nth):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments)
setattr(owner, name, fatal)
Store(folder, lambda: None).open()
"""
# Opens the folder on a disk with so many bytes free, and copies it out again.
CRAMPED = """
import os, shutil, sys
from actorsched.nodes.distributor.store.store import Store
from actorsched.nodes.protocol.errors import ActorschedError
folder, disk, free = sys.argv[1:]
inside = shutil.move(folder, disk)
with open(f"{disk}/filler", "wb") as file:
    os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - int(free))
store = Store(inside, lambda: None)
try:
    store.open()
except ActorschedError as error:
    print(error)
store.close()
shutil.copytree(inside, folder)
"""


def listing(folder):
    with saved.opened(folder) as ask:
        ask(LoadSaved())
        return {job: info for info in list_jobs(ask, EVERYTHING) for job in info.jobs}


def format_of(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def is_part_of(old, new):
    """A later release may say more."""
    if isinstance(old, dict):
        return all(is_part_of(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    released.unpack(1, folder := tmp_path_factory.mktemp("whole"))
    jobs = listing(folder)
    assert len(jobs) == JOBS
    return jobs


def test_each_released_format_has_a_step():
    assert list(migration.SCRIPTS) == list(range(1, schema.FORMAT + 1))


def test_a_folder_of_format_1_opens_whole_and_its_unfinished_jobs_run(cluster):
    answers = released.unpack(1, cluster.folder)
    assert "from format 1 to format" in cluster.distributor().log
    assert format_of(cluster.folder / "state.db.format-1") == 1

    assert "box.invalid" in cluster.cli("alloc", "list").stdout
    cluster.cli("alloc", "remove", 1, "--now")
    for job, old in answers["show"].items():
        if old["state"] in ("queued", "waiting"):  # What holds them up is not stored.
            del old["reason"]
        assert is_part_of(old, cluster.show(job)), job
    assert is_part_of(answers["events"], cluster.json("events")[: len(answers["events"])])
    assert cluster.ask("logs", 7) == "".join(f"{it}\n" for it in range(1, 50_001))
    with contextlib.closing(Api(cluster)) as api:
        assert api.ask(ReadPublished("notes", "first"), Published).publications[0].data == b"published"
        for key, number in (b"a forgotten key", 17), (b"a kept key", 23):
            assert api.exchange(replace(api.submit_request(submission()), key=key, resent=True)) == Submitted(
                number
            )
        assert api.submit() == 28
        with contextlib.closing(sqlite3.connect(cluster.folder / "state.db.format-1")) as old:
            [(worker,)] = old.execute("SELECT id FROM workers")
        api.exchange(Gone(worker, "its machine was retired"))

    cluster.worker(2, name="new")
    cluster.ask("release", 20)
    cluster.ask("retry", 9, 10, 12)
    cluster.wait(9, 10, "18-25")
    outputs = {
        9: "found step-7", 18: "again", 19: "waited", 20: "released", 21: "red", "22.3": "three", 24: "b",
    }  # fmt: skip
    assert {job: cluster.ask("logs", job).strip() for job in outputs} == outputs
    assert "a new disk" in cluster.ask("workers")
    assert cluster.show(12)["state"] == "skipped"  # It depends on a failure that was forgotten.
    with Client(str(cluster.folder)) as client:
        assert [client.job(it).result(DEADLINE) for it in (13, 14, 16)] == [42, "ab" * 800_000, [1, 2, 3]]
        assert isinstance(client.job(15).exception(DEADLINE), ZeroDivisionError)
        if answers["show"]["26"]["python"] == calls.PYTHON:  # Calls run on no other.
            assert client.job(27).result(DEADLINE) == -2_500_000


def test_what_format_1_forgot_counts_as_a_failure_where_it_may_have_been_one(tmp_path):
    released.unpack(1, tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database, database:
        for job in "2", "6.2":  # As its `forget` did.
            database.execute("DELETE FROM jobs WHERE first BETWEEN ? AND ?", ids.parse(job))
        database.execute("DELETE FROM submissions WHERE number = 2")
    with saved.opened(tmp_path) as ask:
        found = [ask(CountJobs(select(it))).forgotten_failure for it in ("1-3", "5", "6", "13-25")]
        assert [it and it >> ids.BITS for it in found] == [2, None, 6, None]
        assert saved.retry(ask, select(3, 12)).stranded == 2


def test_a_checkpoint_of_format_1_gets_its_size(tmp_path):
    released.unpack(1, tmp_path)
    listing(tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        query = "SELECT first >> 32, checkpoint_size FROM jobs WHERE checkpoint_size IS NOT NULL"
        assert dict(database.execute(query)) == {9: len("step-7\n"), 10: 0}


@pytest.mark.parametrize(
    "moment",
    [
        (migration.__name__, "copy_rows", 9),
        (migration.__name__, "finish", 1),
        ("os", "replace", 1),
    ],
    ids=lambda it: it[1],
)
def test_a_kill_in_the_midst_of_a_migration_leaves_the_old_format_whole(tmp_path, whole, moment):
    released.unpack(1, tmp_path)
    done = subprocess.run([sys.executable, "-c", KILLED, tmp_path, *map(str, moment)])
    assert done.returncode == -signal.SIGKILL and (tmp_path / "state.db.new").exists()
    assert format_of(tmp_path / "state.db") == 1
    assert listing(tmp_path) == whole
    assert not (tmp_path / "state.db.new").exists()


@pytest.mark.parametrize("free", [100_000, 1_000_000, 8_000_000])
def test_a_migration_on_a_full_disk_says_so_or_keeps_no_copy_and_loses_nothing(tmp_path, whole, free):
    released.unpack(1, folder := tmp_path / "state")
    (disk := tmp_path / "disk").mkdir()
    small_disk = unshared("--mount", f"mount -t tmpfs -o size=16m tmpfs {disk}")
    said = subprocess.check_output(
        [*small_disk, sys.executable, "-c", CRAMPED, folder, disk, str(free)], text=True
    )
    assert {"state.db.new", "state.db.format-1"}.isdisjoint(os.listdir(folder))
    if free < 8_000_000:
        assert "has no room to bring" in said and format_of(folder / "state.db") == 1
    else:
        assert not said and format_of(folder / "state.db") == schema.FORMAT
    assert listing(folder) == whole


def changed(old, new):
    return lambda data: data.replace(old, new)


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda data: bytes(4096) + data[4096:], []),
        (changed(b"\xa4held\x93", b"\xa4held\x94"), [20]),
    ],
    ids=["no first page", "a command"],
)
def test_salvage_makes_todays_format_of_a_damaged_file_of_format_1(tmp_path, whole, damage, lost):
    released.unpack(1, tmp_path)
    format_of(path := tmp_path / "state.db")  # That moves the log into the file.
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(ActorschedError, match=r"is damaged .* `actorsched salvage`"):
        listing(tmp_path)
    assert path.read_bytes() == damaged

    salvage.run(str(tmp_path))
    kept = listing(tmp_path)
    assert [job >> 32 for job in whole.keys() - kept.keys()] == lost
    assert all(info == whole[job] for job, info in kept.items() if whole[job].state != "waiting")


def test_braces_in_the_name_and_folder_of_an_old_array_stay_as_they_were():
    name, cwd, member = "held-{index}", "/here/./{index}", 1 << ids.BITS | 1
    options = codec.encode([1, None, 0, 0, False, None, 30.0, 15, None, 0.0, []])
    stored = codec.encode([name, ["echo", "{index}"], cwd, [], "o{index}", None, [], None])
    row = format_1.upgrade_row("submissions", (1, 0.0, name, b"", None, options, stored))
    template = placeholders.template(spec := records.unpack(row[-1], Spec), True)
    fields = template.fields(member, 1, ())
    assert (template.name(fields), template.folder(fields)) == (name, cwd)
    assert placeholders.varying_name(spec) is None
    assert (template.command(fields), template.fill_paths(fields)) == (["echo", "1"], {1: "o1"})
