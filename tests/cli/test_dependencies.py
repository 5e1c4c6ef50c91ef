from tests.cli.support import read_until, refused, states


def test_a_failure_skips_what_needed_it_and_every_view_names_the_cause(shared):
    first = shared.submit("exit 7", "--hold")
    second = shared.submit("true", "--after", first)
    array = shared.submit("true", "--after", second, "--array", "1-2")
    cleanup = shared.submit("echo tidy", "--after-any", f"{first}\n{array}")
    assert f"waits for job {first}" in shared.cli("jobs", second).stdout
    assert shared.show(array).items() >= {"state": "waiting", "reason": f"waits for job {second}"}.items()
    assert shared.show(cleanup).items() >= {"after": [], "after_any": [first, array]}.items()

    shared.cli("release", first)

    why = f"it depends on job {first}, which failed"
    assert shared.cli("wait", f"{first}-{cleanup}", code=1).stderr.splitlines()[:3] == [
        f"actorsched: job {first} failed: exited with code 7",
        f"actorsched: job {second} was skipped: {why}",
        f"actorsched: job {array}.1-2 was skipped: {why}",
    ]
    assert states(shared, second, cleanup) == {second: "skipped", cleanup: "succeeded"}
    assert why in shared.cli("show", array).stdout
    assert why in refused(shared, "run", "--after", second, "true", code=1)


def test_run_after_says_what_holds_up_the_chain_and_then_runs(shared):
    first = shared.submit("echo made > file", "--hold")
    run = shared.spawn("run", "--after", shared.submit("true", "--after", first), "cat", "file")
    read_until(run.stderr.fileno(), f"`actorsched release {first}`")
    shared.cli("release", first)
    assert (run.communicate()[0], run.returncode) == ("made\n", 0)


def test_a_dependency_on_no_job_is_refused(shared):
    assert "no job 999999" in refused(shared, "submit", "--after", 999999, "true")
