"""A worker has to go while no distributor runs."""

import gzip
import os
import shutil
import signal
from pathlib import Path

import pytest
from msgspec.structs import fields

from actorsched.nodes.protocol import will_formats, wills
from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.work import Ended, Gone, Handover, Output
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.transport.access import Access, Locator
from actorsched.nodes.worker import handover
from tests.harness import DEADLINE, IDLE, until
from tests.wire.nonsense import SEEDS, Nonsense
from tests.worker.support import outcomes

WORKER = "0123456789abcdef"


def write_will(folder, messages):
    wills.Draft(str(folder), WORKER).finish(messages)
    return folder / f"will.{WORKER}"


def test_the_outcomes_output_and_checkpoints_of_a_worker_that_left_reach_the_next_distributor(cluster):
    distributor = cluster.distributor("--lease", "5m")
    said, gate = cluster.channel(), cluster.channel()
    worker = cluster.worker(2, "--epilog", said.say("$ACTORSCHED_OUTCOME"))
    saving = f"trap 'echo saved > $ACTORSCHED_CHECKPOINT; exit' TERM; {said.say()}; {IDLE}"
    evicted = cluster.submit(f"cat $ACTORSCHED_CHECKPOINT || {{ {saving}; }}")
    said.hear()
    done = cluster.submit(f"{said.say()}; {gate.wait}; head -c 3000000 /dev/zero", "--once")
    said.hear()
    distributor.crash()
    gate.tell()
    assert said.hear() == "succeeded"
    worker.terminate()
    worker.await_log("waiting up to 10 s")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(DEADLINE) == 0
    (will,) = cluster.folder.glob("will.*")
    shutil.copy(will, copy := cluster.root / "will")

    distributor = cluster.distributor("--lease", "5m")
    cluster.worker(1)
    cluster.cli("wait", done, evicted)

    assert [cluster.cli("logs", it).stdout for it in (evicted, done)] == ["saved\n", "\0" * 3_000_000]
    until(lambda: not will.exists(), "the will to be deleted")

    # As after a crash just before it was deleted, and after one in the midst of its writing.
    distributor.crash()
    shutil.copy(copy, will)
    will.with_suffix(f".{0:016}.draft").write_bytes(copy.read_bytes()[:100])
    cluster.distributor().await_log(".draft, so some of its jobs may run again: it is damaged or cut short")
    until(lambda: not list(cluster.folder.glob("will.*")), "the wills to be deleted")
    assert [outcomes(cluster, it) for it in (done, evicted)] == [["succeeded"], ["evicted", "succeeded"]]


def test_a_distributor_that_was_only_stalled_takes_in_a_will_and_leaves_other_files_alone(cluster):
    cluster.folder.mkdir()
    (own := cluster.folder / "will.txt").write_text("all to the cat")
    distributor = cluster.distributor("--lease", "5m")
    said, gate = cluster.channel(), cluster.channel()
    worker = cluster.worker(1, "--epilog", said.say("$ACTORSCHED_OUTCOME"))
    # With more output than may be in flight, so that its outcome is in the will alone.
    job = cluster.submit(f"{said.say()}; {gate.wait}; head -c 2300000 /dev/zero", "--once")
    said.hear()
    distributor.send_signal(signal.SIGSTOP)
    gate.tell()
    assert said.hear() == "succeeded"
    worker.terminate()
    worker.await_log("leaving: running jobs")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(DEADLINE) == 0
    distributor.send_signal(signal.SIGCONT)

    cluster.wait(job)
    assert cluster.ask("logs", job) == "\0" * 2_300_000
    until(lambda: list(cluster.folder.glob("will.*")) == [own], "the will to be deleted")


@pytest.mark.parametrize("successor", ["starts later", "is there already"])
def test_a_worker_with_only_a_join_string_keeps_its_will_for_the_next_worker_there(cluster, successor):
    distributor = cluster.distributor("--lease", "5m")
    home, said, gate = cluster.root / "home", cluster.channel(), cluster.channel()
    env = {"ACTORSCHED_JOIN": cluster.cli("join-string").stdout.strip(), "XDG_STATE_HOME": str(home)}
    worker = cluster.worker(2, "--epilog", said.say("$ACTORSCHED_OUTCOME"), env=env)
    script = f"{said.say()}; {gate.wait}; echo $ACTORSCHED_JOB_ID >> ran; echo end"
    jobs = [cluster.submit(script), cluster.submit(script, "--once")]
    said.hear(), said.hear()
    if successor == "is there already":
        cluster.worker(2, env=env)
    distributor.crash()
    gate.tell(2)
    assert [said.hear(), said.hear()] == ["succeeded"] * 2
    worker.terminate()
    worker.await_log("waiting up to 10 s")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(DEADLINE) == 0
    (will,) = home.glob("*/will.*")
    assert [it.stat().st_mode & 0o077 for it in (will, will.parent)] == [0, 0]

    cluster.distributor("--lease", "5m")
    if successor == "starts later":
        cluster.worker(2, env=env, ready=False)

    cluster.wait(*jobs)
    assert [(outcomes(cluster, it), cluster.ask("logs", it)) for it in jobs] == [(["succeeded"], "end\n")] * 2
    assert sorted((cluster.work / "ran").read_text().split()) == jobs
    until(lambda: not will.exists(), "the will to be deleted")
    until(lambda: len(cluster.json("workers")) == 1, "its worker to have left")


def test_a_will_goes_to_the_first_private_folder_that_takes_it(tmp_path, monkeypatch):
    locator = Locator(join=Access(("127.0.0.1",), 1, "ab" * 32, "token").join_string())
    (home := tmp_path / "home").write_text("no folder")
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    monkeypatch.setattr(handover, "SHARED_PLACE", str(tmp_path))

    assert handover.leave_will(locator, WORKER, said := [Gone(WORKER, "left")])

    (will,) = tmp_path.glob(f"actorsched-wills-{'ab' * 8}-{os.getuid()}/*")
    assert list(wills.read(str(will))) == said
    will.unlink()
    will.parent.chmod(0o777)
    assert not handover.leave_will(locator, WORKER, said)
    assert not list(will.parent.iterdir())


def test_a_will_of_release_0_1_0_is_taken_in_whole_with_its_state_file(cluster):
    """That release's worker held five jobs. Each that runs again prints the checkpoint that it finds."""
    released = Path(__file__).with_name("release_0_1_0")
    cluster.folder.mkdir()
    (cluster.folder / "state.db").write_bytes(gzip.decompress((released / "state.db.gz").read_bytes()))
    shutil.copy(next(released.glob("will.*")), cluster.folder)

    cluster.distributor("--lease", "5m")
    cluster.worker(3)
    cluster.wait("--all")

    assert [(outcomes(cluster, it), cluster.ask("logs", it)) for it in range(1, 6)] == [
        (["succeeded"], "before\nafter\n"),
        (["evicted", "succeeded"], "saved on eviction\n"),
        (["failed", "failed", "succeeded"], "absent\n"),  # Its second attempt had deleted the checkpoint.
        (["failed", "succeeded"], "sent before the end\n"),  # That is in the state file, and not in the will.
        (["succeeded"], "sound\n"),
    ]
    assert "its epilog exited with code 3" in cluster.ask("events")
    assert not list(cluster.folder.glob("will.*"))


def test_a_will_of_a_newer_release_is_left_alone(cluster, monkeypatch):
    cluster.folder.mkdir()
    monkeypatch.setattr(wills, "VERSION", 3)
    before = (will := write_will(cluster.folder, [Gone(WORKER, "left")])).read_bytes()

    distributor, worker = cluster.distributor(), cluster.worker()

    for node in distributor, worker:
        assert f"{will} is left alone: a newer release of actorsched wrote it, in format 3" in node.log
    assert will.read_bytes() == before


@pytest.mark.parametrize("seed", SEEDS)
def test_a_will_keeps_every_field_of_what_it_reports(tmp_path, seed):
    for message, record in will_formats.RECORDS.items():
        assert [it.name for it in fields(record)] == [it.name for it in fields(message)]
    draw, kinds = Nonsense(seed), [it for it in will_formats.RECORDS if "job" in it.__struct_fields__]
    said = [Handover(WORKER, [draw.of(it) for it in kinds]) for _ in range(30)]
    said.append(Handover(WORKER, [Ended(1, 1, Outcome.EVICTED, fault=Fault(Cause.JOB, "\udcff", ("a",)))]))
    assert list(wills.read(str(write_will(tmp_path, [*said, gone := draw.of(Gone)])))) == [*said, gone]


def test_a_damaged_will_says_nothing_that_its_worker_did_not(tmp_path, caplog):
    said = [Handover(WORKER, [Output(it, 1, 3, 0, b"42")]) for it in (1, 2, 3)]
    title = len(write_will(tmp_path, []).read_bytes())
    whole = (path := write_will(tmp_path, said)).read_bytes()
    assert list(wills.read(str(path))) == said
    each = (len(whole) - title) // 3
    sound = [max(0, (at - title) // each) for at in range(len(whole))]
    flipped = [(it, whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]) for at, it in enumerate(sound)]
    cut = [(it, whole[:at]) for at, it in enumerate(sound) if at < title or (at - title) % each]
    for count, damaged in *flipped, *cut, (1, whole[: title + each] + whole[-each:]), (0, bytes(len(whole))):
        path.write_bytes(damaged)
        caplog.clear()
        assert list(wills.read(str(path))) == said[:count]
        assert "so some of its jobs may run again" in caplog.text
