"""With no option given."""

from tests.distributor.support import unshared
from tests.harness import ACTORSCHED


def workers(cluster):
    return {it["name"]: it["state"] for it in cluster.json("workers")}


def test_a_sweep_of_1000_jobs_beside_a_black_hole_has_no_failure(cluster, notices):
    for name in "sick", "sound":
        cluster.worker(2, name=name)
    grid = [f"--sweep={name}={','.join(map(str, range(10)))}" for name in "abc"]
    sweep = cluster.submit("test $ACTORSCHED_WORKER = sound || exit 3; echo {a}{b}{c}", *grid)
    cluster.wait(sweep)
    assert cluster.json("status")["jobs"]["succeeded"] == 1000
    assert cluster.ask("logs", sweep).split() == [f"{it:03}" for it in range(1000)]
    assert workers(cluster) == {"sick": "drained", "sound": "ready"}
    notice = notices("drained")
    assert notice["worker"] == "sick" and "exited with code 3" in notice["reason"]


def test_a_broken_sweep_fails_and_drains_nobody(cluster):
    cluster.distributor()
    for name in "ab":
        cluster.worker(2, name=name)
    sweep = cluster.submit("echo >> runs; exit 3", "--array", "1-300")
    cluster.wait(sweep, code=1)
    assert {(it["state"], it["exit_code"]) for it in cluster.json("jobs")} == {("failed", 3)}
    assert workers(cluster) == {"a": "ready", "b": "ready"}
    assert len((cluster.work / "runs").read_text()) == 300


def test_jobs_that_far_outlive_their_failures_on_another_node_drain_the_black_hole(cluster, notices):
    gate = cluster.channel()
    for name in "sick", "sound":
        cluster.worker(6, name=name)
    sweep = cluster.submit(f"test $ACTORSCHED_WORKER = sound && {gate.wait}", "--array", "1-24")
    assert notices("drained")["worker"] == "sick"
    gate.tell(24)
    cluster.wait(sweep)


def test_a_comparison_that_the_distributors_death_cuts_short_goes_on_and_fails_no_job(cluster):
    gate, distributor = cluster.channel(), cluster.distributor()
    for name in "sick", "sound":
        cluster.worker(1, name=name)
    sweep = cluster.submit(f"test $ACTORSCHED_WORKER = sound && {gate.wait}", "--array", "1-30")
    cluster.await_worker("sick", "paused")
    distributor.crash()
    cluster.distributor()
    cluster.await_worker("sound")
    gate.tell(30)
    cluster.wait(sweep)
    assert workers(cluster) == {"sick": "drained", "sound": "ready"}


def test_four_bad_parameters_beside_long_jobs_fail_once_and_their_worker_goes_on(cluster):
    cluster.distributor()
    cluster.worker(2, name="a")
    said = cluster.channel()
    script = f"case {{p}} in bad*) exit 1;; esac; {said.say()}; exec sleep 1000"
    sweep = cluster.submit(script, "--sweep", "p=ok1,ok2,bad1,bad2,bad3,bad4")
    said.hear(), said.hear()
    cluster.worker(4, name="b", ready=False)
    cluster.wait(f"{sweep}.3-6", code=1)
    assert [len(cluster.show(f"{sweep}.{it}")["attempts"]) for it in range(3, 7)] == [1] * 4
    cluster.wait(cluster.submit("true"))
    assert workers(cluster) == {"a": "ready", "b": "ready"}


def test_an_input_that_comes_late_fails_jobs_once_and_drains_nobody(cluster):
    cluster.distributor()
    for name in "ab":
        cluster.worker(2, name=name)
    gate = cluster.channel()
    cluster.submit(f"{gate.wait}; touch input", "--slots", 2)
    sweep = cluster.submit("echo >> runs; cat input", "--array", "1-30")
    cluster.await_worker("b", "paused")
    assert "worker b is paused" in cluster.ask("why", f"{sweep}.1")
    gate.tell()
    cluster.wait(sweep, code=1)
    assert len((cluster.work / "runs").read_text()) == 30
    assert workers(cluster) == {"a": "ready", "b": "ready"}


def test_a_worker_that_lacks_an_arrays_folder_is_avoided_for_it_alone(cluster):
    (folder := cluster.root / "mount" / "project").mkdir(parents=True)
    cluster.distributor()
    cluster.worker(2, name="has")
    hidden = unshared("--mount", f"mount -t tmpfs none {folder.parent}")
    cluster.worker(2, name="lacks", program=[*hidden, *ACTORSCHED])
    sweep = cluster.submit("echo $ACTORSCHED_WORKER", "--array", "1-40", "--cwd", folder, "--once")
    cluster.wait(sweep)
    assert cluster.ask("logs", sweep) == "has\n" * 40
    assert workers(cluster) == {"has": "ready", "lacks": "ready"}
    assert "no program" in cluster.cli("run", "--", "no-such-program", code=127).stderr
