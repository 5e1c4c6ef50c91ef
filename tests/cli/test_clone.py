"""`clone`: a new job from a prototype."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.distributor.store.prototypes import joined
from tests.cli.support import refused


def cloned(cluster, *arguments, **options):
    """Its id and its output."""
    cluster.cli("wait", job := cluster.cli("clone", *arguments, **options).stdout.strip())
    return job, cluster.cli("logs", job).stdout


def test_a_clone_has_its_prototypes_folder_variables_and_options_but_for_those_given(shared):
    options = "--hold", "--name", "first", "--env", "B=b", "--env", "C=c", "--once", "--time", "1h"
    job = shared.cli("submit", *options, "--shell", "echo $A$B$C $PWD", env={"A": "a"}).stdout.strip()
    shared.cli("update", job, "--priority", 7)
    new, output = cloned(shared, job, "--env", "C=x", "--retries", 2, cwd="/", env={"A": "other"})
    assert new != job and output == f"abx {shared.work}\n"
    shown = shared.show(new)
    assert [shown[it] for it in ("name", "time", "priority", "retries", "once")] == [
        "first",
        3600,
        7,
        2,
        False,
    ]
    assert cloned(shared, job, "--", "printenv", "A")[1] == "a\n"
    shared.cli("cancel", job)
    assert "one job or array" in refused(shared, "clone", f"{job}-{new}")
    assert "one job or array" in refused(shared, "clone", job, new)
    assert "no job 999999" in refused(shared, "clone", 999999)


def test_members_are_cloned_with_their_indices_and_parameters(shared):
    values = ",".join(map(str, range(700)))
    job = shared.submit("echo {index} {a} {b}", "--hold", "--sweep", f"a={values}", "--sweep", "b=x,y")
    new, output = cloned(shared, f"{job}.1203-1204")
    assert output == "1203 601 x\n1204 601 y\n"
    assert shared.show(f"{new}.1204")["parameters"] == {"a": "601", "b": "y"}
    new, output = cloned(shared, new, "--sweep", "c=1", "--sweep", "B=p,q,r")
    assert output == "1 601 p\n2 601 q\n3 601 r\n"
    assert list(shared.show(f"{new}.1")["parameters"]) == ["a", "B", "c"]
    lines = shared.cli("submit", "--each-line", "-", "echo", "{line}", "{n}", input="a\n").stdout.strip()
    new, output = cloned(shared, lines, "--sweep", "n=7")
    assert (output, shared.show(f"{new}.1")["parameters"]) == ("a 7\n", {"n": "7"})
    assert "needs a {a}" in refused(shared, "clone", job, "--array", "1-3")
    shared.cli("cancel", job)
    shared.cli("forget", job)


def test_a_clone_does_not_write_over_its_prototypes_output(shared):
    shared.cli("wait", job := shared.submit("echo $ACTORSCHED_JOB_ID", "--output", "out.log"))
    done = shared.cli("clone", job)
    shared.cli("wait", new := done.stdout.strip())
    assert "out.{id}.log" in done.stderr
    written = {it.name: it.read_text().strip() for it in shared.work.iterdir()}
    assert written == {"out.log": job, f"out.{new}.log": new}


def test_a_clone_keeps_its_dependencies_unless_they_are_forgotten_successes_or_others_are_given(shared):
    failed = shared.submit("false")
    shared.cli("wait", job := shared.submit("echo ran", "--after", failed), code=1)
    assert shared.show(shared.cli("clone", job).stdout.strip())["state"] == "skipped"
    assert cloned(shared, job, "--after", "")[1] == "ran\n"
    shared.cli("forget", failed)
    assert "has been forgotten" in shared.cli("clone", job, code=2).stderr
    assert cloned(shared, job, "--after", "")[1] == "ran\n"
    shared.cli("wait", job := shared.submit("echo ran", "--after", succeeded := shared.submit("true")))
    shared.cli("forget", succeeded)
    assert cloned(shared, job)[1] == "ran\n"


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))))
def test_joining_stretches_keeps_every_member(shapes):
    stretches, last = [], 0
    for gap, count, step in shapes:
        stretches.append(range(last + gap, last + gap + count * step, step))
        last = stretches[-1][-1]
    assert list(chain(*joined(stretches))) == list(chain(*stretches))
    assert len(joined(range(n, n + 1) for n in range(0, last + 1, 2))) == 1


def test_an_array_with_a_forgotten_success_is_cloned_only_in_part(shared):
    shared.wait(job := shared.submit("echo {index}", "--array", "1-3"))
    shared.cli("forget", f"{job}.1")
    assert f"job {job}.1 has been forgotten" in shared.cli("clone", job, code=2).stderr
    assert cloned(shared, f"{job}.2-3")[1] == "2\n3\n"
