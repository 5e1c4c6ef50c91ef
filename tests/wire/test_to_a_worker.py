"""Nonsense from a distributor, and on the line from jobs. A job that it starts only ever runs `true`."""

import asyncio
import socket
import sys
from functools import reduce
from operator import or_
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from actorsched.actors import codec
from actorsched.client import inside
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages import job_line, payloads, work
from actorsched.nodes.protocol.messages.live_views import ReadTree, Tree
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.specs import Options, Spec
from tests.harness import DEADLINE, MARK
from tests.wire.mock_distributor import mock_distributor
from tests.wire.nonsense import BYTES, SEEDS, Nonsense

# Without their bounds, since a worker asks for whatever ids the nonsense has named.
READS = [
    msgspec.defstruct(it.__name__, it.__struct_fields__, bases=(work.Message,))
    for it in get_args(payloads.Read)
]
HEARD = reduce(or_, READS, work.FromWorker | Tree)
ANSWERS = payloads.Piece | payloads.Results | Refused
ORDERS = (
    work.Welcome | work.Lease | work.AboutJobs | work.Check | work.Repair | work.Resumed
)  # It is to stay.
BYSTANDER = ids.whole(1000)[1]
REDIALS_AT_ONCE = [
    sys.executable,
    "-Pc",
    "from actorsched.nodes.protocol.transport import websocket; websocket.LONGEST_PAUSE = 0.01\n"
    "from actorsched.cli.main import main; main()",
]


class Overseer:
    """Keeps a worker connected, and a job of its own running there."""

    def __init__(self, cluster, lines, seed):
        self.lines, self.said, self.gate = lines, cluster.channel(), cluster.channel()
        self.answers = Nonsense(seed)
        self.worker = cluster.worker(4, ready=False, program=REDIALS_AT_ONCE)
        self.variables = codec.encode({it.encode(): cluster.env[it].encode() for it in ("PATH", MARK)})
        self.spec = Spec("bystander", ("sh", "-c", f"{self.said.say()}; {self.gate.wait}"), str(cluster.work))
        self.identity, self.ended = None, None

    async def begin(self):
        await self.welcome()
        await self.line.tell(work.Start(BYSTANDER, 1, self.spec, Options(), b"known", ()))
        await asyncio.to_thread(self.said.hear)

    async def welcome(self):
        self.line = await asyncio.wait_for(self.lines.get(), DEADLINE)
        while not isinstance(hello := (await self.line.hear(HEARD))[1], work.Hello):
            pass  # A job may ask for its inputs first.
        assert self.identity in (None, hello.worker), "the worker has crashed"
        self.identity, lease = hello.worker, work.Lease(hello.heartbeat.sent_at, 300.0)
        await self.line.tell(work.Welcome((1 << 64) - 1, 300.0, lease, []))
        await self.line.tell(work.Environment(b"known", self.variables, False))

    async def catch_up(self):
        """Returns whether the worker has kept the connection."""
        await self.line.tell(ReadTree(), number=1)
        async with asyncio.timeout(DEADLINE):
            while not isinstance(message := await self.hear(), Tree | None):
                pass
        return message is not None

    async def hear(self):
        if (heard := await self.line.hear(HEARD)) is None:
            await self.welcome()
            return None
        number, message = heard
        if number > 0:
            await self.line.tell(self.answers.of(ANSWERS), number=-number)
        for item in message.items if isinstance(message, work.Report) else ():
            if isinstance(item, work.Ended) and item.job == BYSTANDER:
                self.ended = item
        return message

    async def end(self):
        self.gate.tell()
        async with asyncio.timeout(DEADLINE):
            while self.ended is None:
                await self.hear()
        assert (self.ended.outcome, self.ended.attempt) == ("succeeded", 1)
        assert "crashed" not in self.worker.log
        await self.line.tell(work.Farewell())


@pytest.mark.parametrize("seed", SEEDS)
async def test_nonsense_from_a_distributor_neither_crashes_a_worker_nor_harms_its_other_job(cluster, seed):
    harmless = {"argv": ("true",), "cwd": str(cluster.work), "output": None, "error": None, "env": ()}
    harmless["sent_at"] = 0.0  # It is the worker's own reading of its clock, sent back.
    draw = Nonsense(seed, **{name: lambda it=it: it for name, it in harmless.items()})
    draw.fields["environment"] = lambda: draw.choice([b"known"] * 8 + [BYTES[0], BYTES[2]])
    draw.fields["options"] = lambda: draw.choice([Options(), draw.of(Options)])
    async with mock_distributor(cluster.folder) as lines:
        await (overseer := Overseer(cluster, lines, seed)).begin()
        for data in [  # First, while it has no other cause to hang up.
            codec.encode([(0, Refused("no"))]),
            codec.encode([(2, work.Retire())]),
            draw.damaged(codec.encode([(0, work.Ack(1))]), list[tuple[int, work.ToWorker]]),
        ]:
            await overseer.line.websocket.send_bytes(data)
            assert not await overseer.catch_up()
        assert "dropped the connection: malformed message: a Refused that is out" in overseer.worker.log
        for _ in range(150):
            message = draw.of(draw.choice([work.Start, ORDERS]))
            if isinstance(message, work.Environment):
                message = replace(message, variables=draw.choice([message.variables, overseer.variables]))
            await overseer.line.tell(message)
            await overseer.catch_up()
            if draw.random() < 0.1:  # It may have begun to wait for jobs that were replaced, or hung up.
                await overseer.line.tell(message)
                await overseer.catch_up()
        await overseer.end()


@pytest.mark.parametrize("seed", SEEDS)
async def test_nonsense_on_the_line_from_jobs_is_refused_and_drains_nothing(cluster, seed):
    draw = Nonsense(seed)
    async with mock_distributor(cluster.folder) as lines:
        await (overseer := Overseer(cluster, lines, seed)).begin()
        for _ in range(200):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
                line.settimeout(DEADLINE)
                line.connect(job_line.address(overseer.identity.id))
                line.send(codec.encode(draw.of(job_line.Awaits)))
                line.send(question := codec.encode(draw.of(job_line.Complaint)))
                assert b"is not running on worker" in line.recv(job_line.LONGEST_MESSAGE)
                line.send(draw.choice([b"", bytes(70_000), draw.damaged(question, job_line.Request)]))
                assert not line.recv(job_line.LONGEST_MESSAGE)
        await overseer.end()
        assert "fault" not in overseer.worker.log.replace(str(cluster.root), "")


async def test_a_checkpoint_of_another_size_than_was_stored_is_named_and_not_handed_to_the_job(cluster):
    async with mock_distributor(cluster.folder) as lines:
        await (overseer := Overseer(cluster, lines, seed=0)).welcome()
        spec = Spec("resumed", ("true",), str(cluster.work))
        start = work.Start(BYSTANDER, 2, spec, Options(), b"known", (), checkpoint=1, checkpoint_size=5)
        overseer.answers.of = lambda _: payloads.Piece(b"ha", is_last=True)
        await overseer.line.tell(start)
        async with asyncio.timeout(DEADLINE):
            while overseer.ended is None:
                await overseer.hear()
        assert str(overseer.ended.reason).startswith(
            "its checkpoint from attempt 1 is damaged: it has 2 bytes, not 5"
        )
        assert (overseer.ended.outcome, overseer.ended.run_time) == ("failed", None)
        await overseer.line.tell(work.Farewell())


async def test_the_distributor_hears_the_union_of_a_jobs_waits_until_the_last_has_ended(cluster, monkeypatch):
    async def awaited():
        while True:
            for item in getattr(await overseer.hear(), "items", ()):
                if isinstance(item, work.Awaiting):
                    return item.jobs

    async with mock_distributor(cluster.folder) as lines, asyncio.timeout(DEADLINE):
        await (overseer := Overseer(cluster, lines, seed=0)).begin()
        with inside.awaiting([(1, 1)]):  # Outside a job it does nothing.
            for name, value in ("WORKER_ID", overseer.identity.id), ("JOB_ID", "1000"), ("ATTEMPT", "1"):
                monkeypatch.setenv(f"ACTORSCHED_{name}", value)
        with inside.awaiting([(5, 6)]):
            assert await awaited() == ((5, 6),)
            with inside.awaiting([(7, 7), (20, 20)]):
                assert await awaited() == ((5, 7), (20, 20))
            assert await awaited() == ((5, 6),)
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:  # As from another process.
                line.connect(job_line.address(overseer.identity.id))
                line.send(codec.encode(job_line.Awaits(BYSTANDER, 1, [(1, 2)])))
                assert await awaited() == ((1, 2), (5, 6))
            assert await awaited() == ((5, 6),)
        assert await awaited() == ()
        await overseer.end()
    monkeypatch.setenv("ACTORSCHED_WORKER_ID", "has-ended")
    with inside.awaiting([(5, 6)]):
        pass


async def test_an_attempt_that_was_given_back_runs_as_it_is_sent_the_second_time(cluster):
    def start(gpu):
        spec = Spec("wide", ("printenv", "CUDA_VISIBLE_DEVICES"), str(cluster.work))
        return work.Start(ids.whole(1)[1], 1, spec, Options(slots=4, gpus=1), b"known", (), gpus=(gpu,))

    async with mock_distributor(cluster.folder) as lines, asyncio.timeout(DEADLINE):
        await (overseer := Overseer(cluster, lines, seed=0)).begin()
        for gpu in "0", "1":
            await overseer.line.tell(start(gpu))
            while gpu == "0" and not isinstance(await overseer.hear(), work.Returned):
                pass
        overseer.gate.tell()
        printed = b""
        while not printed:
            message = await overseer.hear()
            if isinstance(message, work.Returned):  # The other job was slow to end.
                await overseer.line.tell(start("1"))
            for item in getattr(message, "items", ()):
                printed += getattr(item, "stdout", b"") + getattr(item, "data", b"")
        assert printed == b"1\n"
        await overseer.line.tell(work.Farewell())
