"""A worker whose link to the distributor moves few bytes a second."""

import asyncio
import contextlib
import os
import threading
import zlib

import pytest
from msgspec.structs import replace

from actorsched import Client
from actorsched.nodes.protocol.transport.access import Locator
from tests.worker.support import FOREVER, worker_of

LEASE = 4
SPEED = 40_000  # Bytes a second, each way.


@pytest.fixture
def far(cluster):
    """Starts a worker behind a relay that is as slow as that."""

    async def pass_on(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(SPEED // 20):
                await asyncio.sleep(len(data) / SPEED)
                writer.write(data)

    async def relay(reader, writer):
        onward = await asyncio.open_connection("127.0.0.1", access.port)
        await asyncio.gather(pass_on(reader, onward[1]), pass_on(onward[0], writer))

    async def serve():
        async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
            ports.append(server.sockets[0].getsockname()[1])
            stops.append(lambda loop=asyncio.get_running_loop(): loop.call_soon_threadsafe(ended.set))  # noqa: B008
            is_up.set()
            await ended.wait()

    cluster.distributor("--lease", LEASE)
    access, ports, stops = Locator(str(cluster.folder)).read(), [], []
    is_up, ended = threading.Event(), asyncio.Event()
    (thread := threading.Thread(target=asyncio.run, args=[serve()])).start()
    is_up.wait()
    worker = cluster.worker(
        2, name="far", env={"ACTORSCHED_JOIN": replace(access, port=ports[0]).join_string()}
    )
    yield worker
    worker.terminate()
    worker.wait()
    stops[0]()
    thread.join()


def test_output_that_takes_longer_than_the_lease_arrives_and_so_does_another_outcome(cluster, far):
    size, said = 3 * LEASE * SPEED, cluster.channel()
    chatty = cluster.submit(f"head -c {size} /dev/zero; {said.say()}")
    said.hear()
    cluster.wait(cluster.submit("echo bystander"))
    cluster.wait(chatty)
    assert cluster.ask("logs", chatty) == "\0" * size


def test_an_argument_that_takes_longer_than_the_lease_arrives_and_no_other_job_is_frozen(cluster, far):
    said, gate = cluster.channel(), cluster.channel()
    thawed = cluster.root / "thawed"
    watch = f"trap 'touch {thawed}' CONT; {said.say()}; ({gate.wait}) & until wait; do :; done"
    bystander = cluster.submit(watch)
    said.hear()
    argument = os.urandom(3 * LEASE * SPEED)
    with Client() as client:
        assert client.submit(zlib.crc32, argument).result() == zlib.crc32(argument)
    gate.tell()
    cluster.wait(bystander)
    assert not thawed.exists()


def test_a_warden_hands_in_a_checkpoint_that_takes_longer_than_the_lease(cluster, far):
    said, gate = cluster.channel(), cluster.channel()
    (saved := cluster.root / "saved").write_bytes(os.urandom(3 * LEASE * SPEED))
    file = '"$ACTORSCHED_CHECKPOINT"'
    job = cluster.submit(
        f"[ $ACTORSCHED_ATTEMPT = 1 ] || exec cmp {saved} {file}; {said.say()}; {gate.wait}; "
        f"cp {saved} {file}.new; mv {file}.new {file}; {said.say()}; {FOREVER}"
    )
    said.hear()
    cluster.worker(1, name="near")
    cluster.cli("drain", "far")
    gate.tell()
    said.hear()
    worker_of(far).kill()
    cluster.wait(job)
    assert [it["outcome"] for it in cluster.show(job)["attempts"]] == ["lost", "succeeded"]
