"""The next attempt finds the last whole checkpoint, however the last one ended."""

import contextlib
import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys

import joblib
import pytest

import actorsched
from actorsched.joblib import ActorschedBackend
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.payloads import Piece, ReadStream
from actorsched.nodes.protocol.messages.work import CHECKPOINT
from actorsched.nodes.protocol.processes import this_process
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.protocol.transport.https import Connection
from actorsched.nodes.worker.jobs.checkpoints import CheckpointState, Owner, Places, Tracker, stamp
from actorsched.nodes.worker.warden.inotify import Inotify
from tests.harness import ACTORSCHED, DEADLINE, IDLE, is_running, until
from tests.recovery import machines
from tests.worker.support import FOREVER, is_stopped, outcomes, peak_memory, worker_of

LONG_LEASE = "--lease", "5m"  # So it is never the lease that frees a job.
FILE = '"$ACTORSCHED_CHECKPOINT"'
STORE = f"{shlex.join(ACTORSCHED)} checkpoint"
# Written and renamed within one tick of the clock, so that its times do not show the rename.
RENAME_AT_ONCE = """
import os, sys
with open((path := os.environ["ACTORSCHED_CHECKPOINT"]) + ".new", "w") as file:
    print(sys.argv[1], file=file)
os.rename(path + ".new", path)"""
WITHOUT_INOTIFY = [
    sys.executable,
    "-Pc",
    "from actorsched.nodes.worker.warden import inotify; inotify._libc.inotify_init1 = lambda _: -1\n"
    "from actorsched.cli.main import main; main()",
]


def rename(text):
    return f"{sys.executable} -Sc {shlex.quote(RENAME_AT_ONCE)} {text}"


def submit(cluster, first, *options):
    """Later attempts only print what they find."""
    later = f"[ $ACTORSCHED_ATTEMPT = 1 ] || {{ cat {FILE} || echo nothing; exit 0; }} 2>/dev/null"
    return cluster.submit(f"{later}\n{first}", *options)


def found(cluster, job):
    cluster.wait(job)
    return cluster.ask("logs", job).strip()


def stored(cluster, job):
    """Those of the first attempt's first few checkpoints that the distributor has, whole or in part."""
    with contextlib.closing(Connection(Locator(str(cluster.folder)))) as connection:
        requests = (ReadStream(ids.parse(job)[1], 1, CHECKPOINT + it, 0) for it in range(8))
        return [data.decode().strip() for it in requests if (data := connection.ask(it, Piece).data)]


def suspend(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    until(lambda: all(map(is_stopped, pids)), "them to stop")


def kill(warden, whom):
    worker = worker_of(warden)
    if whom == "both":
        suspend(warden.pid)
    if whom != "warden":
        worker.kill()
    if whom != "worker":
        warden.crash()
    until(lambda: not is_running(worker.pid), "the worker to end")


def test_a_checkpoint_is_stored_while_its_job_runs_and_so_outlasts_the_whole_machine(cluster):
    program = machines.after_a_reboot(cluster)
    distributor = cluster.distributor(*LONG_LEASE)
    cluster.worker(1)
    said, gate = cluster.channel(), cluster.channel()
    job = submit(cluster, f"{rename('one')}; {gate.wait}; {rename('three')}; {said.say()}; {FOREVER}")
    until(lambda: stored(cluster, job) == ["one"], "the first to be stored")
    gate.tell()
    said.hear()
    until(lambda: stored(cluster, job) == ["three"], "the second to replace it")

    machines.cut_the_power(lambda: [it for it in cluster.processes() if it.pid != distributor.pid])
    (path,) = cluster.tmp.glob("*/*/checkpoint-*")
    (draft := path.with_name("draft")).write_bytes(bytes(6))  # It had not reached the disk.
    draft.rename(path)
    cluster.worker(1, program=program)

    assert found(cluster, job) == "three"


@pytest.mark.parametrize("whom", ["worker", "warden", "both"])
@pytest.mark.parametrize("is_away", [False, True])
def test_a_rename_that_a_killed_worker_never_got_to_send_is_handed_in(cluster, whom, is_away):
    distributor = cluster.distributor(*LONG_LEASE)
    warden, said, gate = cluster.worker(1), cluster.channel(), cluster.channel()
    job = submit(cluster, f"{said.say()}; {gate.wait}; {rename('last')}; {said.say()}; {FOREVER}")
    said.hear()
    cluster.await_state(job, "running")
    if is_away:
        distributor.crash()
    else:
        suspend(worker_of(warden).pid)
    gate.tell()
    said.hear()

    kill(warden, whom)
    if is_away:
        cluster.distributor(*LONG_LEASE)
    cluster.worker(1, ready=False)

    assert found(cluster, job) == "last"
    assert outcomes(cluster, job) == ["lost", "succeeded"]
    until(lambda: not list(cluster.tmp.glob("*/*/checkpoint-*-1")), "its file to be removed")


def test_two_unseen_renames_do_not_pass_for_a_write_in_place_though_inodes_are_reused(tmp_path):
    def save():
        with open(path + b".new", "w") as file:
            file.write("step" * 500_000)
        os.rename(path + b".new", path)

    with contextlib.closing(Inotify()) as inotify:
        tracker = Tracker(places := Places(str(tmp_path)), inotify)
        tracker.claim(Owner("worker", this_process(), "cluster"))
        for attempt in (1, 1), (2, 1), (3, 1):
            path = places.of(attempt)
            save()
            tracker.catch_up()
            save(), save()

            (successor := Tracker(places, None)).read_notes()
            successor.infer(was_watched=True)

            assert successor.notes[attempt] == (CheckpointState.WHOLE, stamp(path))


def test_the_next_worker_hands_in_a_checkpoint_before_it_can_be_sent_the_job_that_was_given_up(cluster):
    cluster.distributor("--lease", "2s")
    clock = machines.StillClock(cluster.root / "clock")  # So that it freezes nothing on a slow machine.
    warden, said, gate = cluster.worker(1, program=clock.program), cluster.channel(), cluster.channel()
    job = submit(cluster, f"{said.say()}; {gate.wait}; {rename('last')}; {said.say()}; {FOREVER}")
    said.hear()
    suspend(warden.pid, worker_of(warden).pid)
    gate.tell()
    said.hear()
    kill(warden, "both")
    until(lambda: outcomes(cluster, job) == ["lost"], "its lease to run out")

    cluster.worker(1, ready=False)

    assert found(cluster, job) == "last"


def test_a_neighbour_with_another_temporary_folder_leaves_a_dead_worker_to_its_warden(cluster):
    cluster.distributor(*LONG_LEASE)
    warden, said, gate = cluster.worker(1), cluster.channel(), cluster.channel()
    job = submit(cluster, f"{said.say()}; {gate.wait}; {rename('last')}; {said.say()}; {FOREVER}")
    said.hear()
    cluster.worker(1, name="neighbour", env={"TMPDIR": str(cluster.work)})
    suspend(warden.pid, (worker := worker_of(warden)).pid)
    gate.tell()
    leader = int(said.hear())

    worker.kill()
    until(lambda: not is_running(leader), "the job to die")
    cluster.wait(cluster.submit("sleep 1"))  # The neighbour has been asked by now.
    assert outcomes(cluster, job) == [None]
    warden.send_signal(signal.SIGCONT)

    assert found(cluster, job) == "last"


@pytest.mark.parametrize(
    ("before", "whom"), [("", "worker"), ("whole", "worker"), ("whole", "warden"), ("whole", "both")]
)
def test_a_file_that_was_being_written_in_place_when_its_worker_died_does_not_count(cluster, before, whom):
    cluster.distributor(*LONG_LEASE)
    warden, said, gate = cluster.worker(1), cluster.channel(), cluster.channel()
    first = f"{rename(before)}; {STORE}" if before else "true"
    job = submit(cluster, f"{first}; {said.say()}; {gate.wait}; echo ha > {FILE}; {said.say()}; {FOREVER}")
    said.hear()
    suspend(worker_of(warden).pid)
    gate.tell()
    said.hear()

    kill(warden, whom)
    cluster.worker(1, ready=False)

    assert found(cluster, job) == (before or "nothing")


def test_cancel_and_retry_and_kills_for_time_and_memory_go_on_from_the_last_rename(running):
    said = running.channel()
    hog = f"{sys.executable} -c 'import time; hog = b\"y\" * (200 << 20); time.sleep(1000)'"
    torn = f"{STORE}; echo ha > {FILE}"
    cancelled = submit(running, f"{rename('one')}; {rename('two')}; {said.say()}; {FOREVER}")
    said.hear()
    running.cli("cancel", cancelled)
    running.await_state(cancelled, "cancelled")
    running.cli("retry", cancelled)
    large = submit(running, f"{rename('large')}; {torn}; exec {hog}", "--memory", "150M", "--retries", 1)
    # It sits out its grace, and is killed. Its first line is quick enough for any machine.
    renaming = f"trap '' TERM; echo late > {FILE}.new; mv {FILE}.new {FILE}; {FOREVER}"
    late = submit(running, renaming, "--time", "3s", "--grace", "0.1s", "--retries", 1)

    assert [found(running, it) for it in (cancelled, large, late)] == ["two", "large", "late"]


SAVING_CHILD = f"trap 'echo saved > {FILE}; exit 1' TERM; echo > $SAID; {IDLE}"
WRITING_CHILD = f"exec 3> {FILE}; echo ha >&3; echo > $SAID; while :; do echo ha >&3; done"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"trap 'echo saved > {FILE}; trap - TERM; kill $$' TERM; echo > $SAID; {IDLE}", "saved"),
        (f"sh -c {shlex.quote(SAVING_CHILD)}; true", "saved"),
        (
            f"setsid sh -c 'echo ha > {FILE}; echo > $SAID; while :; do echo ha >> {FILE}; done' & wait",
            "nothing",
        ),
        (f"trap 'echo ha > {FILE}; kill -KILL $$' TERM; echo > $SAID; {IDLE}", "nothing"),
        (f"trap 'echo saved > {FILE}; exit 143' TERM; echo > $SAID; {IDLE}", "saved"),
        (f"trap : TERM; sh -c {shlex.quote(WRITING_CHILD)}; exit $?", "nothing"),
    ],
    ids=[
        "raises it again",
        "under a shell",
        "has no handler",
        "is killed",
        "exits 143",
        "only its shell has",
    ],
)
def test_a_file_that_a_handler_saves_in_place_counts_though_the_job_dies_by_the_signal(
    cluster, script, expected
):
    cluster.distributor()
    warden, said = cluster.worker(1), cluster.channel()
    job = submit(cluster, f"export SAID={said.path}; {script}")
    said.hear()
    warden.terminate()
    assert warden.wait(DEADLINE) == 0
    cluster.worker(1, ready=False)
    assert found(cluster, job) == expected
    reason = cluster.show(job)["attempts"][0]["reason"]
    assert ("not kept, as it was written in place" in reason) == (expected == "nothing")


def test_an_exit_code_that_reports_a_death_by_a_signal_counts_as_that_death(running):
    def torn(ending):
        return submit(running, f"{rename('whole')}; {STORE}; echo ha > {FILE}; {ending}", "--retries", 1)

    passing_on = "import subprocess, sys; sys.exit(subprocess.call('kill $$', shell=True))"
    endings = [
        "ulimit -c 0; sh -c 'kill -ABRT $$'; exit $?",
        "sh -c 'kill $$'; exit $?",
        "timeout 0.01 sleep 1000",
        f"{sys.executable} -Sc {shlex.quote(passing_on)}",
        "exit 255",
    ]
    assert [found(running, job) for job in list(map(torn, endings))] == ["whole"] * 4 + ["ha"]


def test_what_a_handler_saves_before_it_exits_with_143_outlasts_the_kill_of_a_stray(running):
    said = running.channel()
    stray = f"(trap '' TERM; {said.say()}; {FOREVER}) &"
    job = submit(running, f"trap 'echo saved > {FILE}; exit 143' TERM; {stray} wait", "--grace", "3s")
    said.hear()
    running.cli("cancel", job)
    running.await_state(job, "cancelled")
    running.cli("retry", job)
    assert found(running, job) == "saved"


@pytest.mark.parametrize("reuse", [False, True])
def test_a_call_goes_on_from_what_it_stored_before_its_worker_was_killed(running, reuse):
    def call(worker):
        job = actorsched.current_job()
        if job.attempt == 1:
            job.checkpoint.write_text("vouched for")
            actorsched.checkpoint()
            job.checkpoint.write_text("ha")
            os.kill(worker, signal.SIGKILL)
            signal.pause()
        return job.checkpoint.read_text()

    with actorsched.Client() as client:
        assert client.options(reuse=reuse).submit(abs, -1).result() == 1
        job = client.options(reuse=reuse).submit(call, worker_of(running.nodes[-1]).pid)
        assert job.result() == "vouched for"


@pytest.mark.parametrize("reuse", [False, True])
def test_the_items_of_a_chunk_or_of_a_batch_have_a_checkpoint_each(running, reuse):
    def save(number):
        path = actorsched.current_job().checkpoint
        before = subprocess.getoutput(f"cat {FILE} 2>/dev/null")
        with pytest.raises(actorsched.BadInput, match="there is no file"):
            actorsched.checkpoint()
        path.with_suffix(".new").write_text(str(number))
        path.with_suffix(".new").replace(path)
        return before, path.read_text()

    expected = [("", str(it)) for it in range(4)]
    with actorsched.Client() as client:
        assert list(client.options(reuse=reuse).map(save, range(4), chunksize=3)) == expected
        with joblib.parallel_config(backend=ActorschedBackend(client, reuse=reuse)):
            assert joblib.Parallel(batch_size=3)(map(joblib.delayed(save), range(4))) == expected


@pytest.mark.parametrize("ending", ["raises", "is killed", "tears it", "loses its worker", "is polled"])
def test_in_the_next_attempt_only_the_item_that_saved_last_finds_a_checkpoint(cluster, ending):
    cluster.distributor(*LONG_LEASE)
    warden = cluster.worker(1, program=WITHOUT_INOTIFY if ending == "is polled" else ACTORSCHED)
    worker, text = worker_of(warden).pid, "item 0\n" * 200_000  # It takes several reads.

    def save(number):
        path, attempt = actorsched.current_job().checkpoint, actorsched.current_job().attempt
        before = path.read_text() if path.exists() else None
        if (attempt, number) == (1, 1) and ending == "loses its worker":
            os.kill(worker, signal.SIGSTOP)
        if ending in ("raises", "is polled"):
            path.write_text(f"{text}{number}")
        else:
            path.with_suffix(".new").write_text(f"{text}{number}")
            path.with_suffix(".new").replace(path)
        if (attempt, number) != (1, 1):
            return before and (before[:-1] == text, before[-1])
        if ending in ("raises", "is polled"):
            raise OSError
        if ending == "tears it":
            actorsched.checkpoint()
            path.write_text("ha")
        os.kill(worker if ending == "loses its worker" else os.getpid(), signal.SIGKILL)
        return signal.pause()

    with actorsched.Client() as client:
        assert list(client.options(retries=1).map(save, range(3), chunksize=3)) == [None, (True, "1"), None]


def test_the_command_returns_only_once_the_distributor_has_the_file(cluster):
    distributor = cluster.distributor(*LONG_LEASE)
    cluster.worker(1)
    said, gate = cluster.channel(), cluster.channel()
    script = f"{said.say()}; {gate.wait}; echo one > {FILE}; {STORE} & {said.say('$!')}; wait $!; "
    job = submit(cluster, f"{script} {said.say('$?')}; {STORE}; {said.say('$?')}; {FOREVER}")
    said.hear()
    distributor.crash()
    gate.tell()
    command = int(said.hear())
    until(lambda: any(stat.S_ISSOCK(it.st_mode) for it in open_files(command)), "the command to ask")

    assert said.is_silent()
    distributor = cluster.distributor(*LONG_LEASE)
    assert said.hear() == "0"
    assert stored(cluster, job) == ["one"]
    assert said.hear() == "0"


def open_files(pid):
    for name in set(os.listdir(f"/proc/{pid}/fd")) - {"0", "1", "2"}:
        with contextlib.suppress(FileNotFoundError):
            yield os.stat(f"/proc/{pid}/fd/{name}")


def test_a_job_that_saves_faster_than_can_be_sent_piles_nothing_up_and_ends_with_its_newest(cluster):
    distributor = cluster.distributor(*LONG_LEASE)
    warden, said, gate = cluster.worker(1), cluster.channel(), cluster.channel()
    save = f"truncate -s $((8000000 + n)) {FILE}.new; mv {FILE}.new {FILE}; sleep 0.03"
    saving = (
        f"{said.say()}; {gate.wait}; for n in $(seq 30); do {save}; done; {said.say()}; {gate.wait}; exit 1"
    )
    job = cluster.submit(f"if [ -e {FILE} ]; then wc -c < {FILE}; else {saving}; fi", "--retries", 1)
    said.hear()
    distributor.crash()
    before = peak_memory((worker := worker_of(warden)).pid)
    gate.tell()
    said.hear()

    until(lambda: not any(it.st_size for it in open_files(worker.pid)), "it to hold no copy on disk")
    assert peak_memory(worker.pid) - before < 24 << 20
    gate.tell()
    cluster.distributor(*LONG_LEASE)
    assert found(cluster, job) == "8000030"
    assert stored(cluster, job) == []


def test_without_inotify_renames_are_stored_and_writes_in_place_are_not(cluster):
    cluster.distributor(*LONG_LEASE)
    warden, said = cluster.worker(2, program=WITHOUT_INOTIFY), cluster.channel()
    torn = submit(cluster, f"echo ha > {FILE}; {said.say()}; {FOREVER}")
    said.hear()
    job = submit(cluster, f"echo whole > {FILE}.new; sleep 0.1; mv {FILE}.new {FILE}; {FOREVER}")
    until(lambda: stored(cluster, job) == ["whole"], "it to be stored")

    worker_of(warden).kill()

    assert [found(cluster, it) for it in (job, torn)] == ["whole", "nothing"]
    assert "it polls for checkpoints" in warden.log


def test_a_tidied_temporary_folder_neither_deletes_a_checkpoint_nor_hides_later_ones(running):
    said, gate = running.channel(), running.channel()
    wait = f"{STORE}; {said.say()}; {gate.wait}"
    failing = submit(running, f"{rename('one')}; {wait}; exit 1", "--retries", 1)
    again = f"until {rename('three')} 2>/dev/null; do sleep 0.1; done"
    later = submit(running, f"{rename('two')}; {wait}; {again}; {FOREVER}")
    said.hear(), said.hear()

    shutil.rmtree(running.tmp.rename(running.root / "tidied"))
    gate.tell(2)

    assert found(running, failing) == "one"
    until(lambda: stored(running, later) == ["three"], "the later one to be stored")
