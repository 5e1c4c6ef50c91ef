"""`drain`, `resume`, `retire` and `move`, and the notices and events that they make."""

import json
import os
import signal


def test_a_drain_outlasts_both_sides_and_ends_with_resume(cluster, notices):
    worker = cluster.worker(name="box")
    assert cluster.cli("drain", "box", "--reason", "new disk").stdout == "drained worker box\n"
    notice = notices("drained")
    assert (notice["worker"], notice["reason"], notice["cause"]) == ("box", "new disk", "person")
    job = cluster.submit("true")

    worker.terminate()
    worker.wait()
    notices.distributor.crash()
    cluster.distributor()
    assert "away, and drained: new disk" in cluster.cli("workers").stdout
    cluster.worker(name="box", ready=False)
    assert cluster.await_worker("box", "drained")["reason"] == "new disk"
    assert cluster.show(job)["reason"] == "worker box is drained: new disk"

    assert cluster.cli("resume", "box").stdout == "resumed worker box\n"
    cluster.wait(job)
    assert [it["event"] for it in cluster.json("events")] == [
        "joined",
        "drained",
        "left",
        "joined",
        "resumed",
    ]
    assert "there is no worker bx" in cluster.cli("resume", "bx", code=2).stderr


def test_drain_now_and_move_carry_a_job_and_its_checkpoint_to_other_workers_for_free(cluster):
    cluster.distributor()
    cluster.worker(1, name="a")
    channel = cluster.channel()
    save = "file=$ACTORSCHED_CHECKPOINT; echo $(cat $file) $ACTORSCHED_WORKER > $file.new; mv $file.new $file"
    job = cluster.submit(f"{save}; {channel.say('$(echo $(cat $ACTORSCHED_CHECKPOINT))')}; sleep 1000")
    assert channel.hear() == "a"
    cluster.worker(1, name="b")
    cluster.await_state(job, "running")
    assert "evicting" in cluster.cli("drain", "a", "--now").stdout
    assert channel.hear() == "a b"
    cluster.worker(1, name="c")
    cluster.await_state(job, "running")
    assert "worker a cannot take" in cluster.cli("move", job, "--to", "a", code=2).stderr
    cluster.cli("move", job, "--to", "c")
    assert channel.hear() == "a b c"
    assert [it["outcome"] for it in cluster.show(job)["attempts"][:2]] == ["evicted", "evicted"]


def test_a_drained_gpu_is_left_out_and_the_other_goes_on(cluster):
    cluster.distributor()
    cluster.worker(2, "--gpu-ids", "4,6", name="box")
    cluster.cli("drain", "box", "--gpu", "4")
    printed = cluster.cli("run", "--array", "1-3", "--gpus", "1", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert printed.stdout.split() == ["6"] * 3
    assert [it["state"] for it in cluster.await_worker("box")["gpus"]] == ["drained", "ready"]
    assert cluster.cli("resume", "box", "--gpu", "4").stdout == "resumed GPU 4 of worker box\n"
    cluster.cli("run", "--gpus", "2", "--", "true")


def test_a_notice_that_a_crash_interrupts_is_given_again_and_text_stays_text(cluster):
    channel, gate = cluster.channel(), cluster.channel()
    option = f"--notify=cat > {channel.path}; {gate.wait}"
    node = cluster.distributor(option)
    cluster.worker(name="box")
    cluster.cli("drain", "box", "--reason", reason := "$(touch hacked)\n\x1b[2J")
    assert json.loads(channel.hear())["reason"] == reason
    node.crash()
    node = cluster.distributor(option)
    assert json.loads(channel.hear())["reason"] == reason
    gate.tell()

    follower = cluster.spawn("events", "-f", "-n", "1")
    assert "\x1b" not in (line := follower.stdout.readline()) and "is drained" in line
    cluster.await_worker("box", "drained")
    cluster.cli("resume", "box")
    assert "back in use" in follower.stdout.readline()
    assert not (cluster.work / "hacked").exists()


def test_a_notify_command_may_leave_a_child_to_do_the_sending_and_its_failure_is_logged(cluster):
    channel, gate = cluster.channel(), cluster.channel()
    node = cluster.distributor(f"--notify=({gate.wait}; {channel.say('sent')}) & echo slow mail >&2; exit 3")
    cluster.worker(name="box")
    cluster.cli("drain", "box")
    node.await_log("the --notify command failed with status 3: slow mail")
    gate.tell()
    assert channel.hear() == "sent"


def test_the_loss_of_a_worker_is_notified(cluster, notices):
    cluster.worker(name="box")
    channel = cluster.channel()
    cluster.submit(f"{channel.say()}; sleep 1000")
    channel.hear()
    os.kill(cluster.await_worker("box")["pid"], signal.SIGKILL)
    notice = notices("lost")
    assert (notice["worker"], notice["jobs"]) == ("box", 1)
