import shlex

from tests.harness import ACTORSCHED, IDLE


def logs_by_attempt(cluster, job):
    attempts = cluster.show(job)["attempts"]
    return [cluster.cli("logs", job, "--attempt", it["attempt"]).stdout for it in attempts]


def test_a_checkpoint_is_absent_at_first_and_follows_its_job_through_failure_and_eviction(cluster):
    cluster.distributor()
    leaving, events = cluster.worker(1, name="old"), cluster.channel()
    script = f"""
        file=$ACTORSCHED_CHECKPOINT
        if [ -e $file ]; then cat $file; else echo absent; fi
        case $ACTORSCHED_ATTEMPT in
            1) echo failed > $file; exit 1;;
            2) trap 'echo evicted >> $file; exit 0' TERM; {events.say()}; {IDLE};;
        esac
    """
    job = cluster.submit(script, "--retries", 1)
    events.hear()
    leaving.terminate()
    leaving.wait()
    cluster.worker(1, name="new", ready=False)
    cluster.cli("wait", job)

    assert logs_by_attempt(cluster, job) == ["absent\n", "failed\n", "failed\nevicted\n"]
    assert cluster.show(job)["worker"] == "new"


def test_a_checkpoint_that_is_too_large_is_named_and_the_one_before_it_stays(shared):
    script = """
        case $ACTORSCHED_ATTEMPT in
            1) echo small > $ACTORSCHED_CHECKPOINT; exit 1;;
            2) truncate -s 65M $ACTORSCHED_CHECKPOINT; exit 1;;
        esac
        cat $ACTORSCHED_CHECKPOINT
    """
    job = shared.submit(script, "--retries", 2)
    shared.cli("wait", job)
    assert "checkpoint was not kept, as it is past the limit of 64 MiB" in shared.cli("show", job).stdout
    assert shared.cli("logs", job).stdout == "small\n"


def test_the_command_says_why_there_is_nothing_to_store(shared):
    store = f"{shlex.join(ACTORSCHED)} checkpoint; echo $?"
    script = f"""
        {store}
        truncate -s 65M $ACTORSCHED_CHECKPOINT; {store}
        rm $ACTORSCHED_CHECKPOINT; mkdir $ACTORSCHED_CHECKPOINT; {store}
    """
    done = shared.cli("run", "--shell", "--", script)
    assert done.stdout == "2\n2\n2\n"
    assert [line.partition(", as ")[2] for line in done.stderr.splitlines()] == [
        "there is no file at $ACTORSCHED_CHECKPOINT",
        "it is past the limit of 64 MiB",
        "it is not a file",
    ]
    assert "only a job can store a checkpoint" in shared.cli("checkpoint", code=2).stderr


def test_an_attempt_that_deletes_its_checkpoint_makes_the_next_start_without_one(shared):
    script = """
        case $ACTORSCHED_ATTEMPT in
            1) echo one > $ACTORSCHED_CHECKPOINT; exit 1;;
            2) rm $ACTORSCHED_CHECKPOINT; kill -SEGV $$;;
            3) cat $ACTORSCHED_CHECKPOINT; rm $ACTORSCHED_CHECKPOINT; exit 1;;
        esac
        [ -e $ACTORSCHED_CHECKPOINT ] || echo absent
    """
    job = shared.submit(script, "--retries", 3)
    shared.wait(job)
    assert logs_by_attempt(shared, job) == ["", "", "one\n", "absent\n"]
