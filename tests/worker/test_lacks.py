"""A worker tells the jobs that another worker might start from those that fail by their own doing."""

import asyncio
import json
import pickle
import sys

from actorsched.actors import codec
from actorsched.nodes.protocol import calls, ids, python_setup
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.specs import Function, Options, Spec
from tests.harness import DEADLINE, MARK
from tests.wire.mock_distributor import mock_distributor

OTHER_MACHINE = b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + b"\x02\0\xfe\xff".ljust(112, b"\0")


def endings(cluster, specs, preload=()):
    """As the worker w reports them."""
    variables = {it.encode(): cluster.env[it].encode() for it in ("PATH", MARK)}
    variables[python_setup.IMPORTS_VARIABLE] = json.dumps(
        python_setup.Imports(sys.path, preload, "")
    ).encode()

    async def run():
        async with mock_distributor(cluster.folder) as lines:
            worker = cluster.worker(len(specs), name="w", ready=False)
            line = await asyncio.wait_for(lines.get(), DEADLINE)
            lease = work.Lease((await line.hear(work.FromWorker))[1].heartbeat.sent_at, 300.0)
            await line.tell(work.Welcome(1, 300.0, lease, []))
            await line.tell(work.Environment(b"known", codec.encode(variables), False))
            jobs = [ids.whole(number)[1] for number in range(1, len(specs) + 1)]
            for job, spec in zip(jobs, specs, strict=True):
                await line.tell(work.Start(job, 1, spec, Options(), b"known", ()))
            ended = {}
            while len(ended) < len(jobs):
                if isinstance(report := (await line.hear(work.FromWorker))[1], work.Report):
                    ended |= {it.job: it for it in report.items if isinstance(it, work.Ended)}
            worker.crash()
            return [ended[job] for job in jobs]

    return asyncio.run(run())


def call(folder, code, *arguments):
    values = (pickle.dumps((arguments, {})).decode("latin-1"),)
    return Spec("call", (), folder, function=Function(calls.PYTHON, 1, code, values=values))


def test_only_a_job_that_never_began_for_want_of_something_here_is_marked(cluster):
    here = str(cluster.work)

    def script(name, text, mode=0o755):
        (cluster.work / name).write_bytes(text)
        (cluster.work / name).chmod(mode)
        return Spec(name, (f"./{name}",), here)

    def shell(text):
        return Spec("x", ("/bin/sh", "-c", text), here)

    lacking = {
        "the folder /no/folder": Spec("x", ("true",), "/no/folder"),
        "no program 'no-program'": Spec("x", ("no-program",), here),
        "/no/program": Spec("x", ("/no/program",), here),
        "Permission denied": script("forbidden", b"#!/bin/sh\n", 0o644),
        "its interpreter /no/shell": script("direct", b"#!/no/shell -e\n"),
        "no program 'no-python'": script("through-env", b"#!/usr/bin/env no-python\n"),
        "another kind of machine": script("foreign", OTHER_MACHINE),
        "cannot write to /proc/no/out": Spec("x", ("true",), here, output="/proc/no/out"),
        "no program 'no-tool'": shell("A=1 no-tool > /dev/null && touch ran"),
        "no program '/no/tool'": shell("/no/tool 2>&1"),
        "no program './forbidden'": shell("./forbidden"),
        "its interpreter no-python": shell("./through-env"),
        "the folder /no/calls": call("/no/calls", pickle.dumps(abs), 1),
        "the module 'no_module'": call(here, b"cno_module\nfunction\n."),
    }
    own = [
        shell("touch ran; no-program"),
        shell("no-program; exit 127"),
        shell("./failing"),
        shell("./crlf"),
        shell(script("vanishing", b'#!/bin/sh\nrm "$0"; no-program\n').argv[0]),
        script("crlf", b"#!/bin/sh\r\n"),
        script("plain", b"true\n"),
        script("failing", b"#!/usr/bin/env sh\nexit 127\n"),
        call(here, pickle.dumps(__import__), "no_module"),
    ]
    ended = endings(cluster, [*lacking.values(), *own])
    assert {it.outcome for it in ended} == {"failed"}
    assert [it.worker_lacks for it in ended] == [True] * len(lacking) + [False] * len(own)
    for what, it in zip(lacking, ended, strict=False):
        assert what in str(it.reason) and "worker w" in str(it.reason)


def test_a_missing_preload_is_marked(cluster):
    [ended] = endings(cluster, [call(str(cluster.work), pickle.dumps(abs), 1)], ["no_module"])
    assert ended.worker_lacks and "no_module on worker w" in str(ended.reason)


def test_a_command_that_no_worker_has_fails_with_the_message_of_its_shell_once(running):
    running.worker(1, name="other")
    job = running.submit("no-such-tool 1", "--retries", 0)
    running.await_state(job, "failed")
    attempts = running.show(job)["attempts"]
    assert [(it["outcome"], it["exit_code"]) for it in attempts] == [("evicted", 127), ("failed", 127)]
    assert "no program 'no-such-tool'" in attempts[-1]["reason"]
    assert running.ask("logs", job, "--stderr").count("no-such-tool") == 1
