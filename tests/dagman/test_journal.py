"""The journal: its lock, its versions, and what a crash or a bad disk leaves of it."""

import json
import os
import random
import re
import resource
import shlex
import shutil
import subprocess
import threading
import zlib
from pathlib import Path

import msgpack
import pytest
from msgspec.structs import replace

from actorsched.dagman import journal
from actorsched.dagman import journal_format as stored
from actorsched.dagman.core.events import Stopped
from actorsched.dagman.progress import DagStatus, NodeProgress, NodeState, PartResult
from actorsched.nodes.protocol.errors import BadInput
from tests.cli.support import refused
from tests.dagman.support import job, lines, request, write

RELEASED = Path(__file__).with_name("release_0_1_0")


def attached(dag, **process):
    cluster = stored.Cluster("", None, False)
    return stored.Attached(replace(journal.this_manager(), **process), request(dag), cluster, ["a", "b"], "")


@pytest.mark.parametrize("tail", [b"\0\0", b"\0" * 4096, b"\0\0\0\x09half"])
def test_a_torn_journal_keeps_its_whole_records_and_can_be_added_to(here, tail):
    record = journal.JournalFile(dag := str(here / "w.dag"))
    record.add([NodeProgress("a\udcff", NodeState.DONE)])
    record.close()
    with open(record.path, "ab") as file:
        file.write(tail)
    record = journal.JournalFile(dag)
    record.add([NodeProgress("b", NodeState.DONE)])
    record.close()
    assert list(journal.read(dag).nodes) == ["a\udcff", "b"]


def test_a_manager_on_another_host_holds_the_run_until_it_falls_silent(here):
    record = journal.JournalFile(dag := str(here / "w.dag"))
    record.add([attached(dag, host="elsewhere")])
    record.close()
    with pytest.raises(BadInput, match=r"already running .* on elsewhere"):
        journal.JournalFile(dag)
    os.utime(record.path, (0, 0))
    journal.JournalFile(dag).close()


def test_a_new_run_waits_for_one_that_has_ended_to_let_go(here):
    record = journal.JournalFile(dag := str(here / "w.dag"))
    record.add([attached(dag), stored.RunFinished(0, 0.0)])
    threading.Timer(0.05, record.close).start()
    (successor := journal.JournalFile(dag)).close()
    assert successor.history.finished.code == 0


def test_a_moved_folder_keeps_its_run_and_a_copy_does_not(here):
    (here / "a").mkdir()
    record = journal.JournalFile(dag := str(here / "a/w.dag"))
    record.add([attached(dag)])
    record.close()
    shutil.copytree("a", "copy")
    assert journal.read(str(here / "copy/w.dag")).attached is None
    os.rename("a", "moved")
    assert journal.read(moved := str(here / "moved/w.dag")).attached.request.files == (moved,)


def framed(payload):
    return len(payload).to_bytes(4) + zlib.crc32(payload).to_bytes(4) + payload


def frames_of(data):
    ends = [end for _, end in stored.frames(data)]
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def upgraded(name):
    return b"".join(stored.frame(records) for records, _ in stored.frames((RELEASED / name).read_bytes()))


@pytest.fixture(params=["released", "current"])
def sound(request):
    name = "in.dag.journal"
    return (RELEASED / name).read_bytes() if request.param == "released" else upgraded(name)


def test_a_journal_cut_anywhere_gives_the_frames_before_the_cut(sound):
    ends = [end for _, end in stored.frames(sound)]
    for size in range(len(sound)):
        for padding in b"", bytes(4096):
            whole = [end for end in ends if (sound[:size] + padding).startswith(sound[:end])]
            assert [end for _, end in stored.frames(sound[:size] + padding)] == whole


def test_any_changed_byte_is_damage_and_not_a_torn_tail(sound):
    chance = random.Random(1)
    for at, byte in enumerate(sound):
        other = chance.choice([it for it in range(1, 256) if it != byte])
        with pytest.raises(stored.DamagedJournal):
            list(stored.frames(sound[:at] + bytes([other]) + sound[at + 1 :]))


DONE = {"type": "Progress", "name": "b", "state": 6}


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (framed(b"\3anything"), "written by a newer actorsched .version 3"),
        (framed(b"\2" + msgpack.packb([DONE | {"added": 1}])), "cannot be understood"),
        (framed(b"\2" + msgpack.packb([{"type": "Unheard"}])), "cannot be understood"),
        (framed(msgpack.packb([["Placed", "a"]])), "cannot be understood"),
        (framed(msgpack.packb([5])), "cannot be understood"),
        (stored.frame([stored.Placed("never queued", 1)]), "which has none"),
        (bytes(512) + framed(b"\2" + msgpack.packb([DONE])), "does not match its checksum"),
        (b"Some other file was written over it.", "does not match its checksum"),
    ],
)
def test_a_journal_that_cannot_be_read_is_refused_and_left_as_it_is(here, bad, complaint):
    (path := here / "w.dag.journal").write_bytes(
        data := stored.frame([NodeProgress("a", NodeState.DONE)]) + bad
    )
    with pytest.raises(BadInput, match=rf"w\.dag\.journal .*{complaint}"):
        journal.JournalFile(str(here / "w.dag"))
    assert path.read_bytes() == data


def test_nothing_is_added_after_a_write_that_failed_half_way(here):
    record = journal.JournalFile(dag := str(here / "w.dag"))
    record.add([NodeProgress("a", NodeState.DONE)])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            record.add([NodeProgress("b" * 100_000, NodeState.DONE)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(OSError, match="too large"):
        record.add([NodeProgress("c", NodeState.DONE)])
    record.close()
    assert list(journal.read(dag).nodes) == ["a"]


def test_every_command_names_the_damage_and_its_advice_lets_the_run_go_on(shared, here):
    write("w.dag", job("a", "echo a >> ran") + job("b", "echo b >> ran") + "PARENT a CHILD b")
    shared.cli("dag", "run", "w.dag")
    first, second, *rest = frames_of((path := here / "w.dag.journal").read_bytes())
    path.write_bytes(damaged := b"".join([first, second[:-1], b"?", *rest]))
    for command in ["run"], ["run", "--force"], ["status"], ["cancel"]:
        said = refused(shared, "dag", *command, "w.dag")
        assert f"w.dag.journal is damaged at byte {len(first)}" in said
    assert path.read_bytes() == damaged
    subprocess.run(shlex.split(re.search("`(.*)`", said)[1]), check=True)
    shared.cli("dag", "run", "w.dag")
    assert lines("ran") == ["a", "b"]


def test_the_current_version_stores_exactly_these_fields():
    """If this fails, the format has changed: give it a new version and a step that upgrades this one."""
    fields = {}

    def collect(kind, record):
        fields[kind] = " ".join(record)
        for name in record.keys() & {"process", "request", "cluster", "result"}:
            if isinstance(record[name], dict):
                collect(name, record[name])

    for frame in frames_of(upgraded("w.dag.journal") + upgraded("in.dag.journal")):
        assert frame[8] == 2
        for record in msgpack.unpackb(frame[9:]):
            collect(record.pop("type"), record)
    assert fields == {
        "Began": "run number at rescue force",
        "Attached": "process request cluster names caller",
        "Progress": "name state attempt pre result",
        "Queued": "node attempt cluster logs errors",
        "Placed": "node first",
        "Process": "node index result",
        "Nested": "node dag folder",
        "Stopped": "status code reason",
        "Rescued": "path",
        "Finished": "code at",
        "process": "host machine boot pid_namespace pid start_ticks",
        "cluster": "fingerprint folder is_temporary",
        "result": "value reason words cluster exits",
        "request": "files folder settings config use_dag_dir force rescue_number rescue_file priority name "
        "environment ignore_containers log_folder flags",
    }


@pytest.fixture
def released(here):
    shutil.copytree(RELEASED, here, dirs_exist_ok=True)
    os.utime("w.dag.journal", (0, 0))  # Its manager was on another host, and has long been silent.


def test_the_journals_of_release_0_1_0_open_whole(here, released):
    outer, inner = (journal.read(str(here / name)) for name in ("w.dag", "in.dag"))
    assert [outer.size, inner.size] == [os.path.getsize(f"{it}.dag.journal") for it in ("w", "in")]
    states = {name: it.state.word for name, it in outer.nodes.items()}
    assert states == {"a": "done", "b": "done", "s": "done", "c": "running"}
    assert (outer.began.number, outer.attached.process.host, outer.finished) == (1, "example", None)
    assert outer.attached.request.settings == {"max_jobs_submitted": 3}
    assert outer.attached.cluster.is_temporary and outer.nested["s"].dag == "/srv/workflow/in.dag"
    queued = stored.Queued("b", 0, 3, ["/srv/workflow/steps.log"], [None])
    assert outer.jobs["b"] == journal.NodeJob(queued, 2, {0: PartResult(0)})
    assert inner.nodes["x"].result == PartResult(7, "job 3 exited with code 7", "oh no", 5, (7,))
    assert inner.stopped == Stopped(DagStatus.ABORTED, 5, "node x ended with 7, which ABORT-DAG-ON names")
    assert (inner.rescued.path, inner.finished.code) == ("/srv/workflow/in.dag.rescue001", 5)


def test_a_name_that_is_not_utf_8_survives_from_release_0_1_0():
    payload = msgpack.packb(
        [["Progress", "\udcff", 7, 0, 0, [1, "", "", 2, [1]]]], unicode_errors="surrogateescape"
    )
    ((records, _),) = stored.frames(framed(payload))
    assert records == [NodeProgress("\udcff", NodeState.FAILED, 0, 0, PartResult(1, "", "", 2, (1,)))]


def test_a_run_that_release_0_1_0_began_goes_on_without_its_finished_nodes(shared, released):
    assert "3 of 5 nodes done" in shared.cli("dag", "run", "w.dag").stderr
    assert lines("ran") == ["c", "d"]
    assert json.loads(shared.cli("dag", "status", "w.dag", "--json").stdout)["counts"]["done"] == 5
