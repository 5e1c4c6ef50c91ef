"""Crashes, deleted logs and restored backups are told apart, and no id is given out twice."""

import contextlib
import os
import shutil
import sqlite3

import pytest

from actorsched.nodes.distributor.store.damage import salvage
from actorsched.nodes.distributor.store.damage.id_mark import IdMark
from actorsched.nodes.distributor.store.store import LoadSaved
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.specs import State
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, list_jobs, refusal, state_files, stop

LOG_IS_LOST = "state.db-wal, was deleted .* `actorsched salvage`"


def run(folder, submits=0, crash=False):
    """Returns the ids that it gave out, or would give first."""
    folder.mkdir(exist_ok=True)
    with saved.opened(folder, durable=False) as ask:
        first = ask(LoadSaved()).next_number
        for number in range(first, first + submits):
            saved.save_singles(ask, [number], State.QUEUED)
        if crash:
            shutil.copytree(folder, left := folder.with_name("left"))
    if crash:
        shutil.rmtree(folder)
        left.rename(folder)
    return first


def restore(backup, folder):
    folder.mkdir(exist_ok=True)
    (folder / "state.db-wal").unlink(missing_ok=True)
    for name, data in backup.items():
        (folder / name).write_bytes(data)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


def test_ids_are_consecutive_over_stops_and_crashes(folder):
    assert [run(folder, 2, crash) for crash in (False, True, True, False, False)] == [1, 3, 5, 7, 9]


def test_a_power_loss_that_takes_back_what_was_not_synced_is_an_ordinary_crash(folder, monkeypatch):
    monkeypatch.setattr(IdMark, "note", lambda *_: None)
    run(folder, 3, crash=True)
    assert run(folder) == 4


def test_a_commit_syncs_nothing_but_the_log(folder, monkeypatch):
    folder.mkdir()
    with saved.opened(folder) as ask, monkeypatch.context() as patch:
        for name in "fsync", "fdatasync":
            patch.delattr(os, name)
        saved.save_singles(ask, [1])


@pytest.mark.parametrize("submits", [0, 3])
def test_a_deleted_log_is_an_error_each_time_if_it_had_commits(folder, submits):
    run(folder, 2)
    run(folder, submits, crash=True)
    (folder / "state.db-wal").unlink()
    if not submits:
        assert run(folder) == 3
        return
    before = state_files(folder)
    for _ in range(2):
        with pytest.raises(ActorschedError, match=LOG_IS_LOST):
            run(folder)
    assert state_files(folder) == before
    assert "the latest changes are lost" in salvage.run(str(folder))
    assert run(folder) > 5


@pytest.mark.parametrize("kept", [0, -100])
def test_a_log_that_has_lost_an_acknowledged_submit_at_its_end_is_an_error(cluster, api, kept):
    node = cluster.distributor()
    api.submit()
    node.crash()
    os.truncate(log := cluster.folder / "state.db-wal", kept % log.stat().st_size)
    with pytest.raises(ActorschedError, match=r"state.db-wal, has lost its end, with job 1"):
        run(cluster.folder)
    assert "the latest changes are lost" in salvage.run(str(cluster.folder))
    assert run(cluster.folder) > 1


def test_a_log_that_another_program_has_moved_into_the_file_is_not_missed(cluster, api):
    node = cluster.distributor()
    api.submit()
    node.crash()
    with contextlib.closing(sqlite3.connect(cluster.folder / "state.db")) as other:
        other.execute("SELECT count(*) FROM jobs")
    assert not (cluster.folder / "state.db-wal").exists()
    cluster.distributor()
    assert api.submit() == 2


def test_a_copy_of_a_crashed_file_is_no_backup_without_its_log(folder, tmp_path):
    run(folder, 2, crash=True)
    restore({"state.db": (folder / "state.db").read_bytes()}, tmp_path / "empty")
    with pytest.raises(ActorschedError, match=LOG_IS_LOST):
        run(tmp_path / "empty")


@pytest.mark.parametrize("crash_before_backup", [False, True])
@pytest.mark.parametrize("crash_before_restore", [False, True])
def test_no_id_is_given_again_after_a_restore(folder, tmp_path, crash_before_backup, crash_before_restore):
    run(folder, 2, crash_before_backup)
    backup = state_files(folder)
    for _ in range(2):
        given = run(folder, 3, crash_before_restore) + 2
        restore(backup, folder)
        first = run(folder)
        assert first > given if crash_before_restore else first == given + 1
        with saved.opened(folder) as ask:
            assert len(list_jobs(ask, EVERYTHING)) == 2
    restore(backup, tmp_path / "empty")
    assert run(tmp_path / "empty") == 3


def test_no_id_is_given_again_after_a_power_loss_and_a_restore(folder, monkeypatch):
    run(folder, 2)
    backup = state_files(folder)
    with monkeypatch.context() as patch:
        patch.setattr(IdMark, "note", lambda *_: None)
        run(folder, 3, crash=True)
    restore(backup, folder)
    assert run(folder) > 5


def test_no_id_is_given_again_after_a_snapshot_of_the_same_run_is_restored(cluster, api):
    node = cluster.distributor()
    api.submit()
    snapshot = state_files(cluster.folder)  # It is idle.
    assert api.submit() == 2
    node.crash()
    restore(snapshot, cluster.folder)
    cluster.distributor()
    assert api.submit() == 3


def test_a_user_restores_a_backup_and_later_deletes_the_log(cluster, api):
    stop(cluster.distributor())
    backup = state_files(cluster.folder)
    node = cluster.distributor()
    assert api.submit() == 1
    stop(node)
    restore(backup, cluster.folder)
    node = cluster.distributor()
    assert "new ids start at 2" in node.log and api.submit() == 2
    assert "there is no job 1" in cluster.cli("wait", 1, code=2).stderr

    node.crash()
    (cluster.folder / "state.db-wal").unlink()
    (line,) = refusal(cluster).splitlines()
    assert "state.db-wal, was deleted" in line
    cluster.cli("salvage")
    cluster.distributor()
    assert api.submit() > 2
