"""What has been forgotten never counts as a success, nor leaves an array looking whole."""

import contextlib
import random
import sqlite3
from collections import Counter

import pytest
from msgspec.structs import replace

from actorsched import Client
from actorsched.nodes.distributor.store import forget as forgetting
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages.requests import CountJobs, Selection, Submit
from actorsched.nodes.protocol.specs import Options, Spec, State
from actorsched.nodes.scheduling.records import Changes, SubmissionRow, environment_digest
from tests.distributor import saved
from tests.distributor.support import EVERYTHING, forget, select, submission
from tests.harness import DEADLINE

DIGEST = environment_digest(saved.ENVIRONMENT)


def save(ask, states, needs):
    """The states are by job, and what they need by submission."""
    submissions = [
        SubmissionRow(it, 1.0, DIGEST, Spec("job", ("true",), "/"), Options(), after=needs.get(it, ()))
        for it in sorted({job >> ids.BITS for job in states})
    ]
    rows = [saved.job_row(range(job, job + 1), state) for job, state in states.items()]
    ask(Changes(1, {DIGEST: saved.ENVIRONMENT}, submissions, rows, counts=Counter(states.values())))


def tombstones(folder):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        return database.execute("SELECT count(*) FROM tombstones").fetchone()[0]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_is_forgotten_a_dependency_is_met_exactly_when_it_was(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(forgetting, "ROWS", draw.choice([1, 3, 500]))
    arrays = {
        number: [number << ids.BITS | it for it in (1, 2, 3, 5)] for number in draw.sample(range(1, 11), 3)
    }
    jobs = [job for number in range(1, 11) for job in arrays.get(number, [saved.single(number)])]
    states = {job: draw.choice([State.SUCCEEDED] * 4 + [State.FAILED, State.CANCELLED]) for job in jobs}

    def interval(among):
        first = draw.randrange(len(among))
        return among[first], among[min(len(among) - 1, first + draw.choice([0, 0, 1, 3]))]

    def is_met(first, last):
        return all(states[job] is State.SUCCEEDED for job in jobs if first <= job <= last)

    needs = {number: (interval(jobs),) for number in range(11, 17)}
    with saved.opened(tmp_path, durable=False) as ask:
        save(ask, states | {saved.single(it): State.CANCELLED for it in needs}, needs)
        kept = jobs
        for _ in range(3):
            if not kept:
                break
            (first, last), only = interval(kept), draw.choice([(), (State.FAILED,), (State.SUCCEEDED,)])
            first, last = (kept[0], kept[-1]) if only else (first, last)
            forget(ask, Selection(((first, last),), only))
            kept = [it for it in kept if not (first <= it <= last and states[it] in (only or State))]
            for job in kept:
                wanted = (
                    draw.choice([it for it in jobs if it <= job]),
                    draw.choice([it for it in jobs if it >= job]),
                )
                vetted = ask(Submit(b"", b"", [replace(submission(), after=(wanted,))]))
                assert (not vetted.unsuccessful) == is_met(*wanted)
            for number, members in arrays.items():
                if set(members) & set(kept):
                    gone = set(members) - set(kept)
                    assert ask(CountJobs(select(number))).forgotten_member in (gone or {None})
        for number, [wanted] in needs.items():
            retried = saved.retry(ask, select(number))
            assert retried.jobs == is_met(*wanted)


def test_tombstones_become_few_when_the_jobs_between_them_and_their_dependents_go(tmp_path):
    count = 3 * forgetting.ROWS
    states = {saved.single(it): State.FAILED if it % 2 else State.SUCCEEDED for it in range(1, count)}
    needs = {count + it: ((saved.single(it), saved.single(it)),) for it in range(2, count, 2)}
    with saved.opened(tmp_path, durable=False) as ask:
        save(ask, states | {saved.single(it): State.SUCCEEDED for it in needs}, needs)
        forget(ask, Selection(states=(State.FAILED,)))
    assert tombstones(tmp_path) == count // 2
    with saved.opened(tmp_path, durable=False) as ask:
        forget(ask, EVERYTHING)
    assert tombstones(tmp_path) == 1


def test_a_job_stays_skipped_when_what_it_depends_on_is_forgotten(cluster):
    node = cluster.distributor()
    cluster.worker(2)
    skipped = cluster.submit("echo published", "--after", cluster.submit("false"))
    array = cluster.submit("[ {index} != 2 ]", "--array", "1-3", "--name", "parts")
    cluster.wait("--all", code=1)
    cluster.ask("forget", "--state", "failed")
    node.crash()
    cluster.distributor()

    assert "has been forgotten" in cluster.ask("retry", skipped)
    assert cluster.show(skipped)["state"] == "skipped"
    for after in array, "3.1-2":
        reason = cluster.show(cluster.submit("true", "--after", after))["reason"]
        assert reason == "it depends on job 3.2, which did not succeed and has been forgotten"
    with pytest.raises(BadInput, match=r"job 3\.2 did not succeed and has been forgotten"):
        cluster.ask("clone", array)
    cluster.ask("forget", "--state", "skipped")
    assert "job 3.2 did not succeed" in cluster.cli("wait", array, code=1).stderr
    for jobs in ["1-3"], ["--name", "parts"], ["--all"]:
        cluster.wait(*jobs, code=1)
    cluster.wait(cluster.submit("true", "--after", "3.1", "--after-any", array), "3.3")
    cluster.ask("forget", "--all")
    cluster.wait("--all")


def test_the_results_of_an_array_never_lack_a_member_in_silence(cluster):
    cluster.distributor()
    cluster.worker(2)
    with Client(str(cluster.folder)) as client:
        assert list(client.map(abs, [-1, -2, -3])) == [1, 2, 3]
        cluster.ask("forget", "1.2")
        array = client.job(1)
        for read in array.result, lambda _: list(client.results(1)):
            with pytest.raises(ActorschedError, match=r"job 1\.2 has been forgotten"):
                read(DEADLINE)
        with pytest.raises(ActorschedError, match=r"job 1\.2 has been forgotten"):
            client.submit(sum, array).result(DEADLINE)
        assert client.job("1.3").result(DEADLINE) == 3

        assert list(client.map(abs, [-1, -2])) == [1, 2]
        cluster.wait(commands := cluster.submit("[ {index} = 1 ]", "--array", "1-2"), code=1)
        cluster.ask("forget", "3.1", f"{commands}.2")
        for read in lambda _: client.results(3), client.job(commands).result:
            with pytest.raises(ActorschedError, match="has been forgotten"):
                read(DEADLINE)
