import sys

from tests.distributor import sabotaged
from tests.harness import DEADLINE, until

SABOTAGED = [sys.executable, "-P", sabotaged.__file__]


async def test_a_crash_in_each_actor_is_logged_and_contained_while_a_job_runs_on(cluster, api):
    cluster.crashes_expected = True
    node = cluster.distributor(program=SABOTAGED)
    cluster.worker(2)
    events, gate = cluster.channel(), cluster.channel()
    long = api.submit(f"{events.say()}; for n in 1 2 3 4 5; do {gate.wait}; echo $n; done")
    events.hear()

    for count, name in enumerate(sabotaged.ACTORS, 1):
        (cluster.work / name).touch()
        gate.tell()
        job = api.submit(f"echo {name}")
        if name == "listener":  # All that it handles is the end of a peer.
            async with api.websocket("/client"):
                pass
        node.await_log(f"crashed: RuntimeError('a fault in the {name}')")
        node.await_log("is back", times=count)
        api.wait(job)
        assert (job, api.outcomes(job), api.output(job)) == (
            long + count,
            ["succeeded"],
            f"{name}\n".encode(),
        )

    api.wait(long)
    assert (api.outcomes(long), api.output(long)) == (["succeeded"], b"1\n2\n3\n4\n5\n")
    assert api.counts() == {"succeeded": 6}
    assert events.is_silent()


def test_an_actor_that_keeps_crashing_ends_the_distributor_with_a_reason_and_loses_nothing(cluster, api):
    cluster.crashes_expected = True
    node = cluster.distributor("--lease=1s", program=SABOTAGED)
    api.submit()
    for count in range(1, 12):
        (cluster.work / "distributor").touch()
        until(lambda: not (cluster.work / "distributor").exists(), f"crash {count}")
    assert node.wait(DEADLINE) == 1
    assert "stopped after repeated crashes" in node.log
    cluster.distributor()
    assert api.counts() == {"queued": 1}
