"""`retry`, as a user sees it."""

from tests.cli.support import refused, states

SECOND_TIME = 'echo attempt $ACTORSCHED_ATTEMPT on $ACTORSCHED_SLOTS; [ "$ACTORSCHED_ATTEMPT" = 2 ]'


def test_failed_members_run_again_with_new_options_and_bring_back_what_they_blocked(shared):
    job = shared.submit(f"[ {{n}} = good ] || {{ {SECOND_TIME}; }}", "--sweep", "n=good,bad")
    after = shared.submit("true", "--after", job)
    shared.cli("wait", job, after, code=1)
    assert (
        "left 1 as they are, since what they depend on has to be retried" in shared.cli("retry", after).stdout
    )
    said = shared.cli("retry", job, "--slots", 2).stdout
    assert said == "retried 1 job, and 1 that had been skipped because of them\n"
    shared.cli("wait", job, after)
    assert shared.cli("logs", f"{job}.2").stdout == "attempt 2 on 2\n"
    assert [len(shared.show(f"{job}.{n}")["attempts"]) for n in (1, 2)] == [1, 2]


def test_a_job_that_succeeded_runs_again_only_if_that_state_is_named(shared):
    shared.cli("wait", job := shared.submit('[ "$ACTORSCHED_ATTEMPT" = 1 ]'))
    said = shared.cli("retry", job).stdout
    assert said.startswith("retried 0 jobs; none is failed") and "--state succeeded" in said
    assert shared.cli("retry", job, "--state", "failed").stdout == "retried 0 jobs; no job matches\n"
    assert shared.cli("retry", job, "--state", "succeeded").stdout == "retried 1 job\n"
    shared.cli("wait", job, code=1)
    assert states(shared, job) == {job: "failed"}
    assert "cannot change --env; `actorsched clone`" in refused(shared, "retry", job, "--env=A=1")
    assert "say which jobs" in refused(shared, "retry")
    assert "no job 999999" in refused(shared, "retry", 999999)
