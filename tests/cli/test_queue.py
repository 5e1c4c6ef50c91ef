"""Listing, filtering, changing and waiting."""

import contextlib
import json
import signal

from actorsched import Client
from actorsched.client.remote import Remote
from actorsched.dashboard import jobs as dashboard_jobs
from actorsched.nodes.protocol.transport.access import Locator
from tests.cli.support import refused, states, the_sentence


def test_filters_pick_jobs_by_id_range_state_and_name(cluster):
    cluster.distributor()
    assert cluster.json("jobs") == []
    cluster.submit("true", "--name", "train-a")
    cluster.submit("true", "--name", "train-b", "--hold", "--array", "1-3")
    cluster.submit("true", "--name", "test")

    assert list(states(cluster, "--all")) == ["1", "2.1", "2.2", "2.3", "3"]
    assert list(states(cluster, "3,1", "2.2-3")) == ["1", "2.2", "2.3", "3"]
    assert list(states(cluster, "2-9", "--state", "queued,failed")) == ["3"]
    assert list(states(cluster, "--name", "train-?", "--state", "queued")) == ["1"]
    assert [line.split() for line in cluster.cli("jobs", 2).stdout.splitlines()] == [
        ["ID", "NAME", "STATE"],
        ["2.1-3", "train-b", "held"],
    ]
    names = ["waiting", "held", "queued", "running", "succeeded", "failed", "cancelled", "skipped"]
    counts = dict.fromkeys(names, 0) | {"held": 3, "queued": 2}
    assert cluster.json("status") == {"jobs": counts, "workers": 0, "disk": "ok"}
    assert "3 held, 2 queued" in cluster.cli("status").stdout
    assert cluster.show(2)["members"]["held"] == 3


def test_hold_release_update_and_cancel_decide_what_runs_and_when(cluster):
    cluster.distributor()
    said = cluster.channel()
    cluster.submit(said.say("$ACTORSCHED_JOB_ID"), "--array", "1-4")
    cluster.submit(said.say("$ACTORSCHED_JOB_ID"), "--priority", 5)
    assert cluster.cli("hold", "1.1-2").stdout == "held 2 jobs\n"
    assert cluster.cli("cancel", "1.1").stdout == "cancelled 1 job\n"
    assert cluster.cli("update", "1.4", "--priority", 9).stdout == "updated 1 job\n"

    cluster.worker(1)
    assert [said.hear() for _ in range(3)] == ["1.4", "2", "1.3"]
    assert states(cluster, "1.1-2") == {"1.1": "cancelled", "1.2": "held"}
    assert cluster.cli("release", "--state", "held").stdout == "released 1 job\n"
    assert said.hear() == "1.2"
    assert "job 1.1 was cancelled" in cluster.cli("wait", "--all", code=1).stderr

    assert cluster.cli("forget", "--older-than", "1d").stdout == "forgot 0 jobs\n"
    assert cluster.cli("forget", 1).stdout == "forgot 4 jobs\n"
    assert states(cluster) == {"2": "succeeded"}


def test_a_running_job_can_be_cancelled_but_not_held(shared):
    started = shared.channel()
    job = shared.submit(f"{started.say()}; exec sleep 600")
    started.hear()
    shared.await_state(job, "running")
    assert shared.cli("hold", job).stdout == "held 0 jobs; left 1 that had started\n"
    shared.cli("cancel", job)
    assert the_sentence(shared.cli("wait", job, code=1).stderr).endswith(f"job {job} was cancelled")


def test_wait_exits_124_at_its_timeout_and_the_job_stays(shared):
    job = shared.submit("true", "--hold")
    done = shared.cli("wait", job, "--timeout", "50ms", "--json", code=124)
    assert json.loads(done.stdout)["jobs"]["held"] == 1
    assert "not finished after 50ms: 1 held" in the_sentence(done.stderr)


def test_wait_by_state_follows_those_jobs_and_says_what_holds_them_up(shared):
    job = shared.submit("exit 3", "--hold")
    wait = shared.spawn("wait", job, "--state", "held")
    assert f"`actorsched release {job}`" in wait.stderr.readline()
    shared.cli("release", job)
    assert "exited with code 3" in wait.stderr.read()
    assert wait.wait() == 1


def test_wait_for_a_mistyped_name_is_no_success(shared):
    assert "no job's name matches 'trian-*'" in refused(shared, "wait", "--name", "trian-*")


def test_workers_waits_for_a_distributor_and_enough_workers(cluster):
    waiting = cluster.spawn("workers", "--wait", 1, "--json")
    cluster.distributor()
    assert "1 ready worker" in refused(cluster, "workers", "--wait", 1, "--timeout", "0.05", code=124)
    cluster.worker(3, name="box", ready=False)
    (worker,) = json.loads(waiting.communicate()[0])
    expected = {"name": "box", "state": "ready", "slots": 3, "running": 0, "reason": None, "allocation": None}
    assert worker.items() >= expected.items() and {"pid", "gpus"} <= worker.keys()
    assert cluster.cli("workers").stdout.splitlines()[1].split()[:3] == ["box", "ready", "0/3"]


def test_a_long_list_under_head_ends_quietly(shared):
    job = shared.submit("true", "--hold", "--array", "1-1000000")
    listing = shared.spawn("jobs", job, "--json")
    assert listing.stdout.readline() == "[\n"
    listing.stdout.close()
    assert (listing.wait(), listing.stderr.read()) == (-signal.SIGPIPE, "")


def test_control_codes_in_names_commands_and_reasons_stay_text(shared):
    program = b"./\x1b[2J\x07\r\n\xff\xc2\x9b\xc3\xa9"
    submit = shared.cli("submit", "--", program, "\x1b]0;title\x07")
    job = submit.stdout.strip()
    wait = shared.cli("wait", job, code=1)
    listing = shared.cli("jobs", job, env={"PYTHONIOENCODING": "ascii"})
    for text in submit.stderr, wait.stderr, listing.stdout, shared.cli("show", job).stdout:
        assert r"\x1b[2J" in text and text.replace("\n", "").isprintable()
    assert len(listing.stdout.splitlines()) == 2
    assert shared.show(job)["command"][0].encode(errors="surrogateescape") == program


def test_an_array_with_a_forgotten_failure_is_nowhere_a_success(shared):
    shared.wait(job := shared.submit("test {index} != 3", "--array", "1-3", "--name", "lacks-one"), code=1)
    shared.cli("forget", f"{job}.3")
    reason, counts = f"job {job}.3 did not succeed, and has been forgotten", {"succeeded": 2, "failed": 1}
    for shown in shared.show(job), shared.show(f"{job}.2-3"):
        assert (shown["state"], shown["reason"]) == ("failed", reason)
    assert shared.show(f"{job}.1-2")["state"] == "succeeded"
    assert reason in shared.cli("show", job).stdout
    for which in job, "--name=lacks-one":
        assert (
            counts.items() <= json.loads(shared.cli("wait", which, "--json", code=1).stdout)["jobs"].items()
        )
    assert f"1 failed; {reason}" in shared.cli("jobs", "--name", "lacks-one").stdout
    assert reason in shared.cli("jobs", job).stderr
    with Client(dir=shared.folder) as client:
        assert [it.counts for it in client.jobs(name="lacks-one")] == [counts]
    remote = Remote(Locator(str(shared.folder)))
    with contextlib.closing(remote):
        page = dashboard_jobs.detail(remote, {"id": job})
    assert (page["counts"], page["reason"], page["failures"]) == (counts, reason, None)
