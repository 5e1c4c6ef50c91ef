"""A worker that lacks a job's folder or program."""

import pytest

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.specs import Members, Options, Spec, Submission


def lack(bench, job):
    reason = reasons.cannot_start(f"no folder on {bench.holder(job)}")
    bench.end(job, "failed", run_time=None, reason=reason, worker_lacks=True)


def play(bench, lacking):
    bench.play(lambda name, job: lack(bench, job) if name in lacking else bench.end(job), seconds=3)


@pytest.mark.parametrize("as_array", [True, False])
def test_it_is_avoided_for_those_jobs_only(bench, as_array):
    bench.join("a", 2)
    bench.join("b", 2)
    for _ in range(1 if as_array else 50):
        bench.submit(array=50 if as_array else None, once=True)
    for job in bench.holds("a"):
        lack(bench, job)
    assert bench.holds("a") == []
    assert bench.holder(bench.submit(name="other")) == "a"
    play(bench, "")
    assert bench.tally() == {"succeeded": 51} and not bench.events("drained") and not bench.events("paused")


def test_if_all_lack_it_the_jobs_fail_and_most_are_tried_only_once(bench):
    for name in "abc":
        bench.join(name)
    bench.submit(array=50)
    play(bench, "abc")
    assert bench.tally() == {"failed": 50} and len(bench.sent) <= 55
    assert str(bench.row("1.1").reason).startswith("no folder on ")


def test_the_job_waits_for_a_busy_worker_and_says_why(bench):
    bench.join("b")
    bench.submit(name="long")
    bench.join("a")
    lack(bench, job := bench.submit())
    bench.wait(600, step=5)
    assert (
        bench.sent.count(job) == 1 and "waits for another worker: no folder on a" in bench.standing(job).text
    )


def test_the_jobs_outlast_a_restart_of_the_one_worker_that_has_their_folder(bench):
    bench.join("a")
    bench.join("b")
    bench.submit(array=20)
    bench.die("b")
    play(bench, "a")
    bench.join("b-2")
    play(bench, "a")
    assert bench.tally() == {"succeeded": 20}


def test_the_job_fails_once_the_other_workers_are_gone_for_good(bench):
    bench.join("a")
    bench.join("b")
    bench.submit(array=2)
    bench.die("b")
    play(bench, "a")
    bench.wait(600, step=5)
    play(bench, "a")
    assert bench.tally() == {"failed": 2}


def submit(bench, argv, lines=()):
    spec = Spec("sh", argv, "/", columns=("command",) if lines else ())
    members = Members.of_rows((it,) for it in lines) if lines else None
    request = Submit(repr((argv, lines)).encode(), b"", [Submission(spec, Options(), members)])
    return str(bench.ask(request).first_number)


def test_a_shell_job_is_known_by_its_program_and_not_by_its_shell(bench):
    bench.join("a", 2)
    first = submit(bench, ("/bin/sh", "-c", "tool 1"))
    bench.join("b")
    lack(bench, first)

    submit(bench, ("/bin/sh", "-c", "tool 2"))
    other = submit(bench, ("/bin/sh", "-c", "other 1"))

    assert bench.holds("a") == [other]


@pytest.mark.parametrize("lines", [["only-a", "only-b"] * 10, ["only-a"] * 300 + ["only-b"] * 3])
def test_each_line_of_commands_goes_where_its_own_program_is(bench, lines):
    bench.join("a")
    bench.join("b")
    submit(bench, (), lines := ["nowhere", *lines])

    def run(name, job):
        has_it = lines[int(job.partition(".")[2]) - 1] == f"only-{name}"
        bench.end(job) if has_it else lack(bench, job)

    bench.play(run, seconds=3)
    assert bench.tally() == {"succeeded": len(lines) - 1, "failed": 1}
