import json
import signal
import socket
import stat
import threading

from actorsched.actors import codec
from actorsched.nodes.distributor import ownership
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Submitted
from tests.distributor.support import read_to_end, refusal, state_files, stop, submission, unshared
from tests.harness import ACTORSCHED, DEADLINE, require_program, until

NAMED_LOCALHOST = ["sh", "-c", 'hostname localhost && exec "$@"', "sh"]


def on_another_host():
    return [*unshared("--uts", "hostname elsewhere"), *ACTORSCHED]


def standby(cluster, **options):
    node = cluster.distributor("--standby", "--lease=2s", ready=False, **options)
    node.await_log("standing by")
    return node


def test_of_several_that_start_at_once_one_owns_the_folder_and_the_others_are_told_where_it_is(cluster, api):
    nodes = [cluster.distributor(ready=False) for _ in range(4)]
    until(lambda: sum(node.poll() is not None for node in nodes) == 3, "three to give up")
    (owner,) = (node for node in nodes if node.poll() is None)
    owner.await_log("listening on")
    for node in set(nodes) - {owner}:
        assert node.returncode == 2
        assert "already running" in node.log and f"(pid {owner.pid})" in node.log
    assert f"(pid {owner.pid})" in refusal(cluster, code=2, program=on_another_host())
    assert api.submit() == 1


def test_standbys_take_over_in_turn_with_the_same_port_and_token_while_a_job_runs_on(cluster, api):
    owner, events, gate = cluster.distributor("--lease=2s"), cluster.channel(), cluster.channel()
    access = api.locator.read()
    cluster.worker(1)
    job = api.submit(f"{events.say()}; {gate.wait}; echo done")
    events.hear()

    crash = type(owner).crash
    for end, program in (crash, ACTORSCHED), (stop, on_another_host()), (crash, ACTORSCHED):
        successor = standby(cluster, program=program)
        assert "listening on" not in successor.log
        end(owner)
        (owner := successor).await_log("is back")
        assert api.locator.read() == access

    gate.tell()
    api.wait(job)
    assert (api.outcomes(job), api.output(job)) == (["succeeded"], b"done\n")
    assert events.is_silent()


def test_where_locks_lie_a_stopped_owner_that_wakes_after_a_takeover_writes_and_says_nothing(
    cluster, api, locks_that_answer
):
    old = cluster.distributor("--lease=2s", env=locks_that_answer(0))
    api.submit(name="before")
    api.close()
    waiting = api.tls()
    successor = standby(cluster, env=locks_that_answer(0))
    old.send_signal(signal.SIGSTOP)
    waiting.sendall(api.post(codec.encode(api.submit_request(submission(name="too late")))))
    successor.await_log("listening on")
    api.submit(name="after")
    before = state_files(cluster.folder)

    old.terminate()  # An orderly stop would close the database, and so write to it.
    old.send_signal(signal.SIGCONT)
    assert old.wait(DEADLINE) == 1
    assert "another distributor has taken over" in old.log
    assert Submitted.__name__.encode() not in read_to_end(waiting)
    assert state_files(cluster.folder) == before
    assert [job.name for job in api.jobs()] == ["before", "after"]


def test_a_standby_waits_for_a_stopped_owners_lock_and_a_deposed_standby_stands_by_again(cluster, api):
    old = cluster.distributor("--standby", "--lease=2s")
    api.submit()
    successor = standby(cluster)
    old.send_signal(signal.SIGSTOP)
    until(lambda: not (cluster.folder / "owner.1").exists(), "the takeover")
    old.send_signal(signal.SIGCONT)
    old.await_log("standing by")
    successor.await_log("listening on")
    assert api.submit() == 2
    successor.crash()
    old.await_log("listening on", times=2)
    assert api.submit() == 3


def test_an_owner_that_is_still_loading_its_queue_is_not_deposed_from_another_host(cluster):
    cluster.folder.mkdir()
    with ownership.claim(str(cluster.folder), period=0.5, standby=False) as owned:
        assert "already running" in refusal(cluster, code=2, program=on_another_host())
        owned.check()


def test_claims_that_race_never_give_two_owners(tmp_path):
    start, finish, epochs = threading.Barrier(8), threading.Barrier(8), []

    def claim():
        start.wait()
        try:
            with ownership.claim(str(tmp_path), period=1.0, standby=False) as owned:
                epochs.append(owned.epoch)
                finish.wait()
        except BadInput:
            finish.wait()

    for _ in range(10):
        threads = [threading.Thread(target=claim) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert epochs == list(range(1, 11))


def test_a_distributor_whose_folder_is_deleted_ends_and_says_so(cluster):
    node = cluster.distributor("--lease=1s")
    cluster.folder.rename(cluster.root / "elsewhere")
    assert node.wait(DEADLINE) == 1
    assert "or it was deleted" in node.log


def test_only_the_user_can_read_the_state_whatever_the_umask(cluster, api):
    cluster.distributor(umask=0)
    api.submit()
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in cluster.folder.iterdir()}
    names = "access.json ids last-log owner.1 pulse reserve secrets.pem state.db state.db-wal".split()  # noqa: SIM905
    assert modes == dict.fromkeys(names, 0o600)
    assert stat.S_IMODE(cluster.folder.stat().st_mode) == 0o700


def test_by_default_it_listens_on_every_interface_and_publishes_their_addresses(cluster):
    require_program("ip")
    require_program("nsenter")
    network = unshared("--net", "ip link set lo up && ip address add 10.77.0.1/32 dev lo")
    node = cluster.start("distributor", program=[*network, "unshare", "--uts", *NAMED_LOCALHOST, *ACTORSCHED])
    node.await_log("listening on")
    access = json.loads((cluster.folder / "access.json").read_text())
    assert access["hosts"] == ["localhost", "10.77.0.1", "127.0.0.1"]

    inside = ["nsenter", f"--target={node.pid}", "--user", "--preserve-credentials", "--net", *ACTORSCHED]
    for host in access["hosts"][1:]:
        (cluster.work / "access.json").write_text(json.dumps(access | {"hosts": [host]}))
        assert cluster.spawn("status", "--dir", cluster.work, program=inside).wait(DEADLINE) == 0


def test_a_port_that_was_taken_meanwhile_is_replaced_unless_it_was_asked_for(cluster, api):
    node = cluster.distributor()
    before = api.locator.read()
    stop(node)
    with socket.create_server(("127.0.0.1", before.port)):
        insisting = cluster.distributor("--port", before.port, ready=False)
        assert insisting.wait(DEADLINE) == 2 and f"port {before.port} is taken" in insisting.log
        assert "old join strings no longer work" in cluster.distributor().log
        assert api.submit() == 1
    assert api.locator.read().token == before.token
