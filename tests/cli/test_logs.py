import shutil

import pytest

from tests.cli.support import read_until, refused, terminal

KEPT_OR_IN_FILES = pytest.mark.parametrize(
    "where", [(), ("--output", "{id}-{attempt}.out", "--error", "{id}-{attempt}.err")], ids=["kept", "files"]
)


def finished(cluster, script, *options):
    job = cluster.submit(script, *options)
    cluster.cli("wait", job, code=None)
    return job


@KEPT_OR_IN_FILES
def test_logs_prints_the_chosen_stream_attempt_and_tail(shared, where):
    script = r"printf 'a\377\r\nb\nc%s' $ACTORSCHED_ATTEMPT; echo err >&2; false"
    job = finished(shared, script, "--retries", 1, *where)
    assert shared.cli("logs", job, text=False).stdout == b"a\xff\r\nb\nc2"
    assert shared.cli("logs", job, "--stderr").stdout == "err\n"
    assert shared.cli("logs", job, "--attempt", 1, "--tail", 2).stdout == "b\nc1"
    assert shared.json("logs", job) == [{"id": job, "attempt": 2, "text": "a\ufffd\r\nb\nc2"}]
    assert "no attempt 3" in refused(shared, "logs", job, "-f", "--attempt", 3)


def test_a_label_begins_each_line_once_and_no_line_is_shared_by_two_members(shared):
    job = finished(shared, r"printf 'a\rb\n'; head -c 300000 /dev/zero", "--sweep", "n=x y,\x1b")
    labels = f"{job}.1 n='x y': ", f"{job}.2 n='\\x1b': "
    printed = shared.cli("logs", job, "--label", text=False).stdout.decode()
    assert printed == "".join(f"{it}a\rb\n{it}{chr(0) * 300000}\n" for it in labels)


@KEPT_OR_IN_FILES
def test_the_logs_of_an_array_come_member_by_member(shared, where):
    job = shared.submit("echo a{index}; echo b{index}", "--array", "1-3", *where)
    assert shared.cli("logs", job, "-f").stdout.split() == ["a1", "b1", "a2", "b2", "a3", "b3"]
    assert shared.cli("logs", f"{job}.2-3", "--tail", 1).stdout.split() == ["b2", "b3"]


@pytest.mark.parametrize(
    "where", [(), ("--output", "{attempt}"), ("--output", "out")], ids=["kept", "files", "one file"]
)
def test_follow_prints_as_the_job_writes_and_goes_on_into_a_retry(shared, where):
    gate = shared.channel()
    script = f"echo try $ACTORSCHED_ATTEMPT; [ $ACTORSCHED_ATTEMPT = 2 ] || {{ {gate.wait}; false; }}"
    job = shared.submit(script, "--retries", 1, *where)
    logs = shared.spawn("logs", "-f", job)
    assert logs.stdout.readline() == "try 1\n"
    gate.tell()
    assert logs.stdout.read() == "try 2\n"
    assert "attempt 2 follows" in logs.stderr.read()
    assert logs.wait() == 0


def test_follow_with_a_tail_starts_at_the_last_lines(shared):
    gate = shared.channel()
    job = shared.submit(f"printf '1\\n2\\n3\\n'; {gate.wait}; echo 4")
    first = shared.spawn("logs", "-f", job)
    assert first.stdout.readline() == "1\n"
    logs = shared.spawn("logs", "-f", "--tail", 1, job)
    assert logs.stdout.readline() == "3\n"
    gate.tell()
    assert (logs.stdout.read(), logs.wait()) == ("4\n", 0)


def test_a_file_that_no_longer_holds_the_output_is_not_passed_off_as_it(shared):
    job = finished(
        shared, "echo $ACTORSCHED_ATTEMPT; false", "--retries=1", "--output=o", "--error=/dev/null"
    )
    shutil.rmtree(shared.work / ".actorsched-attempts/o")
    assert "attempt 2 has written over" in refused(shared, "logs", job, "--attempt", 1)
    assert "/dev/null, which is no file" in refused(shared, "logs", job, "--stderr")
    (shared.work / "o").unlink()
    assert f"{shared.work}/o, which cannot be read here" in refused(shared, "logs", job)


def test_on_a_terminal_it_points_to_stderr_when_the_job_wrote_there(shared):
    job = finished(shared, "echo out; echo why >&2; false")
    with terminal() as (screen, tty):
        logs = shared.spawn("logs", job, stdout=tty)
        read_until(screen, "out")
        assert f"`actorsched logs {job} --stderr`" in logs.communicate()[1]
