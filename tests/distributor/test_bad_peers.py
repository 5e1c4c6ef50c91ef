"""Peers that have the token, but are broken."""

import contextlib
import math
import signal
import socket
import struct
import sys

import aiohttp
import msgpack
import msgspec
import psutil

from actorsched.actors import codec
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages import payloads, work
from actorsched.nodes.protocol.messages import requests as asks
from actorsched.nodes.protocol.specs import Function, Members, Outcome, State
from tests.distributor.support import (
    EVERYTHING,
    HEARTBEAT,
    blob_pieces,
    call,
    frame,
    hello,
    read_to_end,
    receive,
    select,
    submission,
)
from tests.harness import until

ODD = [
    None,
    -1,
    0,
    -(1 << 63),
    (1 << 64) - 1,
    math.nan,
    math.inf,
    "",
    "\0\udcff'[",
    "*a" * 30_000,
    b"\xc1",
    [],
]
COUNTS_OBJECTS = [
    sys.executable,
    "-Pc",
    "import gc, signal, weakref; from actorsched.cli.main import main\n"
    # The caches of `abc` are made of these, and a first `isinstance` on any rare path adds about 80.
    "CACHES = weakref.ref, set, type(len)\n"
    "def count(): return sum(type(it) not in CACHES for it in gc.get_objects())\n"
    "def report(*_): gc.collect(); print(f'{count()} objects', flush=True)\n"
    "signal.signal(signal.SIGUSR1, report); main()",
]


def spoiled(message):
    """The message as it travels, with each of its parts in turn replaced by each odd value."""

    def variants(value):
        yield from ODD
        if isinstance(value, list | tuple):
            for at, part in enumerate(value):
                yield from ([*value[:at], variant, *value[at + 1 :]] for variant in variants(part))
        elif isinstance(value, dict):
            yield from ({key: variant} for key in value for variant in ODD)

    return variants(msgspec.to_builtins(message, builtin_types=(bytes,)))


def pack(value):
    return msgpack.packb(value, unicode_errors="surrogateescape")


def accepted(values, kind):
    """Those that get past the decoder. All others take one path, which has a test of its own."""
    for value in values:
        with contextlib.suppress(ValueError):
            yield codec.decode(pack(value), kind)


def assert_unharmed(cluster, api, node):
    assert "crashed" not in node.log
    node.crash()
    cluster.distributor()
    for job in (jobs := api.jobs()):
        detail = api.ask(asks.ShowJob((job.first, job.last)), asks.JobDetail)
        assert all(math.isfinite(time or 0) for it in detail.attempts for time in (it.ended, it.cpu_time))
    assert sum(api.counts().values()) == sum(len(job.jobs) for job in jobs)


def test_odd_values_in_any_field_of_a_request_get_an_answer_and_poison_nothing(cluster, api):
    node = cluster.distributor()
    array = submission(members=Members.of_rows([("a",), ("b",)]), hold=True)
    api.submit_all([array, submission(hold=True)])
    selection, (first, last) = asks.Selection((ids.whole(1),), (State.HELD,), "j*"), ids.whole(1)
    function = Function("3.11", 1, b"code", (), ((first, last, True),), ("arguments",))
    call_spec = msgspec.structs.replace(array.spec, argv=(), function=function)
    samples = [
        asks.CountJobs(selection),
        asks.ListJobs(selection),
        asks.ShowJob((first, last)),
        asks.ReadOutput(asks.Cursor(first), last, (1, 2), follow=True, timeout=0.0),
        asks.Wait(selection, 0.0),
        asks.Change(asks.Verb.UPDATE, selection, {"priority": 1, "time": 1.0, "nonsense": 1}),
        asks.Forget(selection, 1.0, 0),
        work.Gone("worker", "reason"),
        api.submit_request(array),
        api.submit_request(
            msgspec.structs.replace(submission(after=[1], after_any=[2], memory=1), spec=call_spec)
        ),
        payloads.ReadBlob("0" * 64, 0),
        payloads.ReadBlobEnd("0" * 64),
        payloads.ReadStream(first + 1, 1, work.RESULT, 0),
        payloads.ReadResults(first, last),
    ]
    tried = 0
    for sample in samples:
        for request in accepted(spoiled(sample), asks.Request):
            if isinstance(request, asks.Submit):
                request = msgspec.structs.replace(request, key=request.key + b"%d" % tried, resent=True)
            with contextlib.suppress(ValueError):  # A refusal.
                api.exchange(request)
            tried += 1
    assert tried > 100
    assert_unharmed(cluster, api, node)


async def test_a_piece_of_a_blob_with_odd_values_is_refused_and_the_right_one_is_taken(cluster, api):
    node = cluster.distributor()
    name, pieces = blob_pieces(b"data")
    submit = api.submit_request(submission(blobs=(name,)))
    async with api.websocket("/client") as client:
        beyond = payloads.BlobPiece(name, payloads.PIECE, payloads.PIECE, b"")
        for piece in [beyond, *accepted(spoiled(pieces[0]), payloads.BlobPiece)]:
            if piece != pieces[0]:
                assert isinstance(await call(client, payloads.PutBlobs([piece])), asks.Refused)
        assert await call(client, submit) == payloads.Missing([name])
        assert await call(client, payloads.PutBlobs(pieces)) == asks.Done()
        assert await call(client, submit) == asks.Submitted(1)
    assert_unharmed(cluster, api, node)


async def test_odd_values_in_any_field_of_a_workers_message_poison_nothing(cluster, api):
    node = cluster.distributor()
    samples = [
        work.Started(0, 1, 1.0),
        work.Output(0, 1, 1, 0, b"data", 0),
        work.Ended(
            0, 1, Outcome.FAILED, "why", 1, 1.0, 1.0, 1.0, 1, 1, 1, 1, 1, b"out", b"err", False, 1, b"r", True
        ),
    ]
    items = [item for sample in samples for item in accepted(spoiled(sample), work.Item)]
    api.submit(members=Members(((1, len(items), 1),)))
    async with api.websocket("/worker") as worker:
        await worker.send_bytes(frame(hello("odd", slots=len(items))))
        for start, item in zip(await receive(worker, work.Start, len(items)), items, strict=True):
            item = msgspec.structs.replace(item, job=item.job or start.job)
            await worker.send_bytes(frame(work.Report(1, [item, item])))
            await receive(worker, work.Ack)
        others = [HEARTBEAT, work.Returned([(1, 1)]), work.Gone("other", "reason"), work.Report(1, [])]
        for message in accepted((it for sample in others for it in spoiled(sample)), work.FromWorker):
            await worker.send_bytes(frame(message))
        await worker.send_bytes(frame(work.Report(77, [])))
        while 77 not in [ack.report for ack in await receive(worker, work.Ack)]:
            pass

    for number, greeting in enumerate(accepted(spoiled(hello("new")), work.FromWorker)):
        identity = msgspec.structs.replace(greeting.worker, id=f"new-{number}")
        async with api.websocket("/worker") as worker:
            await worker.send_bytes(frame(msgspec.structs.replace(greeting, worker=identity)))
            await receive(worker, work.Welcome)
    assert len(cluster.json("workers")) > 10
    assert_unharmed(cluster, api, node)


async def test_a_message_that_does_not_belong_on_a_connection_ends_it_or_is_ignored(cluster, api):
    node = cluster.distributor()
    api.submit_all([submission(hold=True)] * 2)
    for path, data in [
        ("/client", frame(hello("intruder"))),
        ("/client", frame(("Follow", [ids.parse("1-2")]))),
        ("/worker", frame(api.submit_request(submission()))),
        ("/worker", b"\xc1"),
        ("/worker", b"\x91" * 100_000),
        ("/worker", b"\xdd\xff\xff\xff\xff"),
    ]:
        async with api.websocket(path) as connection:
            await connection.send_bytes(data)
            assert (await connection.receive()).type is not aiohttp.WSMsgType.BINARY
    node.await_log("dropped a connection: malformed message", times=6)

    async with api.websocket("/worker") as worker:
        early = work.Report(1, [work.Ended(ids.whole(1)[1], 1, Outcome.SUCCEEDED)]), HEARTBEAT, work.Leaving()
        await worker.send_bytes(frame(*early, hello("one"), hello("two"), early[0]))
        await receive(worker, work.Ack)
    assert [worker["name"] for worker in cluster.json("workers")] == ["one"]
    assert api.counts() == {"held": 2}
    assert_unharmed(cluster, api, node)


def test_bad_http_gets_an_error_and_no_traceback(cluster, api):
    cluster.distributor()
    close = "Connection: close"
    for request, status in [
        (api.head("POST /api", close, "Content-Length: 1") + b"\xc1", 400),
        (api.head("POST /api", close, "Content-Length: x"), 400),
        (api.head("POST /api", close, "Content-Length: 1", "Content-Encoding: gzip") + b"x", 400),
        (api.head("POST /api", close), 413),
        (api.head("GET /worker", close), 400),
        (api.head("NO SENSE"), 400),
    ]:
        (connection := api.tls()).sendall(request)
        assert int(read_to_end(connection).split()[1]) == status


def test_hundreds_of_clients_that_vanish_in_mid_request_leave_nothing_behind(cluster, api):
    node, objects = cluster.distributor(program=COUNTS_OBJECTS), iter(range(1, 1000))
    job = api.submit()
    first, last = ids.whole(job)
    upgrade = "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"
    follow = frame(asks.Follow([(last, last)]))
    requests = [
        b"POST /ap",
        api.post(bytes(1000))[:-500],
        api.post(codec.encode(asks.Wait(EVERYTHING))),
        api.post(codec.encode(asks.ReadOutput(asks.Cursor(first), last, (1,), follow=True))),
        api.head("GET /client", *upgrade, "Sec-WebSocket-Key: " + "A" * 22 + "==")
        + bytes([0x82, 0x80 | len(follow), 0, 0, 0, 0])
        + follow,
    ]
    process = psutil.Process(node.pid)
    descriptors = process.num_fds()

    def vanish(rounds, unheard):
        connections = [api.tls() for _ in range(rounds * len(requests))]
        if unheard:
            node.send_signal(signal.SIGSTOP)
        for connection, request in zip(connections, requests * rounds, strict=True):
            connection.sendall(request)
        if not unheard:
            api.counts()
        for number, connection in enumerate(connections):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", number % 2, 0))
            connection.close()
        node.send_signal(signal.SIGCONT)
        until(lambda: process.num_fds() <= descriptors, "the connections to be closed")

    def count_objects():
        api.exchange(asks.Wait(select(job), 0.0))
        node.send_signal(signal.SIGUSR1)
        node.await_log("objects\n", times=next(objects))
        return int(node.log.split()[-2])

    vanish(2, unheard=False)
    vanish(2, unheard=True)
    before = count_objects()
    vanish(40, unheard=False)
    vanish(20, unheard=True)
    until(lambda: count_objects() < before + 40, "what they held to be freed", timeout=10)


def test_followers_that_stop_reading_disturb_nobody(cluster, api):
    node = cluster.distributor()
    cluster.worker(2)
    gate = cluster.channel()
    flood = api.submit(f"head -c 8000000 /dev/zero; {gate.wait}")
    first, last = ids.whole(flood)
    until(lambda: len(api.output(flood)) == 8_000_000)
    memory = psutil.Process(node.pid).memory_info().rss

    with api.tls() as stuck:
        stuck.sendall(api.post(codec.encode(asks.ReadOutput(asks.Cursor(first), last, (1,)))) * 200)
        stuck.recv(1)
        for _ in range(200):
            api.counts()
        api.wait(job := api.submit("echo hello"))
        assert api.output(job) == b"hello\n"
        assert api.change(asks.Verb.CANCEL, flood) == 1
        api.wait(flood)
        assert psutil.Process(node.pid).memory_info().rss < memory + (100 << 20)
