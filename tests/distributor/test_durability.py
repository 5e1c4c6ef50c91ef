import contextlib
import errno
import logging
import sqlite3
import threading

import pytest
from msgspec.structs import replace

from actorsched.actors import System
from actorsched.nodes.daemon import RepeatFilter
from actorsched.nodes.distributor.store.opening import open_database
from actorsched.nodes.local_supervisor import LARGEST_LOG, LogTrimmer
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, NoDistributor
from actorsched.nodes.protocol.messages.requests import Submitted
from tests.distributor.support import Api, refusal, stop, submission
from tests.harness import DEADLINE


def test_every_acknowledged_submit_survives_kill_9_in_the_midst_of_submitting(cluster, api):
    acknowledged = {}

    def submit_until_it_dies(who, enough):
        with contextlib.closing(Api(cluster)) as own, contextlib.suppress(NoDistributor):
            own.patience = 0
            for count in range(100_000):
                name = f"{who}-{count}"
                acknowledged[name] = own.submit(name=name)
                if count == 20:
                    enough.set()

    for life in range(2):
        node, enough = cluster.distributor(), threading.Event()
        clients = [threading.Thread(target=submit_until_it_dies, args=((life, n), enough)) for n in range(4)]
        for client in clients:
            client.start()
        assert enough.wait(DEADLINE)
        node.crash()
        for client in clients:
            client.join()
    cluster.distributor()
    assert acknowledged.items() <= {job.name: job.first >> ids.BITS for job in api.jobs()}.items()


def test_a_submit_that_is_sent_again_makes_no_second_job_even_after_a_crash(cluster, api):
    node = cluster.distributor()
    api.submit()
    request = api.submit_request(submission(), submission())
    again = replace(request, resent=True)
    assert [api.exchange(it) for it in (request, again)] == [Submitted(2)] * 2
    node.crash()
    cluster.distributor()
    assert api.exchange(again) == Submitted(2)
    assert api.counts() == {"queued": 3}
    assert api.exchange(replace(again, key=b"never arrived")) == Submitted(4)


def test_another_programs_read_transaction_costs_no_write(cluster, api):
    node = cluster.distributor()
    api.submit()
    with contextlib.closing(sqlite3.connect(cluster.folder / "state.db", timeout=0)) as other:
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            other.execute("SELECT * FROM jobs")
        api.submit()
        node.crash()
        other.execute("BEGIN")
        assert other.execute("SELECT count(*) FROM jobs").fetchone() == (2,)
        assert "another program" in refusal(cluster)
    cluster.distributor()
    assert api.counts() == {"queued": 2}


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS], ids=errno.errorcode.get)
def test_a_filesystem_without_locks_gets_one_message_that_names_the_fix(cluster, locks_that_answer, number):
    (line,) = refusal(cluster, env=locks_that_answer(number)).splitlines()
    assert "no working locks" in line and "--dir" in line


def test_a_copy_of_the_state_file_of_a_stopped_distributor_is_a_backup(cluster, api):
    node = cluster.distributor()
    api.submit(name="kept")
    stop(node)
    (restored := cluster.root / "restored").mkdir()
    (restored / "state.db").write_bytes((cluster.folder / "state.db").read_bytes())
    cluster.distributor("--dir", restored)
    assert [job["name"] for job in cluster.json("jobs", "--dir", restored)] == ["kept"]


def test_a_sqlite_without_json_is_named_and_no_state_file_is_called_damaged(tmp_path, monkeypatch):
    without = sqlite3.connect(":memory:")
    without.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action == sqlite3.SQLITE_FUNCTION))
    monkeypatch.setattr(sqlite3, "connect", lambda *_: without)
    with pytest.raises(ActorschedError, match="has no JSON functions; run the distributor with another"):
        open_database(str(tmp_path), confirm=lambda: None)


async def test_the_log_of_up_is_cut_and_its_last_part_kept(tmp_path):
    with open(log := tmp_path / "up.log", "wb") as file:
        file.truncate(LARGEST_LOG + 1)
    await (system := System()).stop(await system.start(LogTrimmer(str(log))))
    sizes = {it.name: it.stat().st_size for it in tmp_path.iterdir()}
    assert sizes == {"up.log": 0, "up.log.1": LARGEST_LOG + 1}


def test_the_same_complaint_for_days_keeps_the_log_bounded():
    repeats, written = RepeatFilter(), []
    for text in ["x" * 10_000] * 20_000 + ["news"]:
        if repeats.filter(record := logging.makeLogRecord({"msg": text})):
            written.append(record.getMessage())
    assert len(written) == 20 and max(map(len, written)) < 5000
    assert written[-2].endswith("(16384 times)") and written[-1] == "news"
