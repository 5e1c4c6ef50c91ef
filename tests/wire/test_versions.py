"""Workers, clients and distributors of different releases."""

import http.client
import shutil
import ssl
import sys
from pathlib import Path

import pytest

import actorsched
from actorsched.actors import codec
from actorsched.nodes.protocol import VERSION_HEADER, reasons
from actorsched.nodes.protocol.messages import payloads, work
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.transport.access import Locator
from tests.harness import DEADLINE

PROCESS = ["host", "machine", "boot", 1, 2, 3]
HEARTBEAT = ["Heartbeat", 5.0, 6.0, [1.0, 2, 3, []], True]
ENDED = [
    "Ended",
    7,
    1,
    "failed",
    ["exit_code", {"status": 3}],
    3,
    1.0,
    2.0,
    3.0,
    4,
    5,
    6,
    7,
    8,
    b"o",
    b"e",
    False,
    9,
    b"r",
    None,
    1,
    True,
]
ITEMS = [["Started", 7, 1, 1.0], ["Output", 7, 1, 2, 3, b"text", None], ["Checkpointed", 7, 1, 4, 5], ENDED]
WORKER = ["ab", "name", 2, PROCESS, None, "3.11", 4, ["label"], None, False, None]

# As version 2 sends them. A message may gain fields at its end, but nothing here may ever change.
PINNED = [
    (
        [
            "Hello",
            WORKER,
            1,
            [[7, 1]],
            2.0,
            HEARTBEAT,
            ["Condition", [], [], [], None, None],
            None,
            None,
            2,
            [],
        ],
        {"connection": 1, "holds": [(7, 1)], "lease_left": 2.0, "protocol": 2},
    ),
    (HEARTBEAT, {"sent_at": 5.0, "oldest_job_age": 6.0, "has_outcomes": True}),
    (["Report", 1, ITEMS, True], {"number": 1, "is_bulky": True}),
    (ITEMS[0], {"job": 7, "attempt": 1, "at": 1.0}),
    (ITEMS[1], {"job": 7, "attempt": 1, "stream": 2, "offset": 3, "data": b"text"}),
    (ITEMS[2], {"job": 7, "attempt": 1, "stream": 4, "size": 5}),
    (
        ENDED,
        {
            "outcome": Outcome.FAILED,
            "reason": reasons.exit_code(3),
            "status": 3,
            "run_time": 2.0,
            "stdout_size": 6,
        }
        | {"stderr_size": 7, "dropped": 8, "stdout": b"o", "stderr": b"e", "result_size": 9, "result": b"r"},
    ),
    (["Returned", [[7, 1]]], {"attempts": [(7, 1)]}),
    (["Leaving", "why"], {"reason": "why"}),
    (["Gone", "ab", "why", True], {"worker": "ab", "reason": "why", "has_reported_all": True}),
    (
        ["Welcome", 1, 8.0, ["Lease", 5.0, 9.0], [[7, 1]]],
        {"epoch": 1, "shortest_lease": 8.0, "replaced": [(7, 1)]},
    ),
    (["Lease", 5.0, 9.0], {"sent_at": 5.0, "seconds": 9.0}),
    (["Ack", 1], {"report": 1}),
    (["Cancel", 7, 1], {"job": 7, "attempt": 1}),
    (["Evict", 7, 1, ["moved", {"worker": "w"}]], {"job": 7, "attempt": 1, "reason": reasons.moved("w")}),
    (["Retire", "why"], {"reason": "why"}),
    (["Farewell"], {}),
    (["ReadBlob", "0" * 64, 1, 2], {"name": "0" * 64, "offset": 1, "limit": 2}),
    (["ReadStream", 7, 1, 2, 3, 4], {"job": 7, "attempt": 1, "stream": 2, "offset": 3, "limit": 4}),
    (["ReadResults", 7, 8, 1.0, 2], {"first": 7, "last": 8, "timeout": 1.0, "limit": 2}),
]


def begins_with(now, pinned):
    if isinstance(pinned, list):
        return len(now) >= len(pinned) and all(map(begins_with, now, pinned))
    return now == pinned


@pytest.mark.parametrize(("pinned", "meaning"), PINNED, ids=[it[0][0] for it in PINNED])
def test_the_messages_that_see_a_job_out_keep_their_bytes(pinned, meaning):
    kind = work.FromWorker | work.ToWorker | work.Item | payloads.Read
    message = codec.decode(codec.encode(pinned), kind)
    assert {name: getattr(message, name) for name in meaning} == meaning
    assert begins_with(codec.decode(codec.encode(message), list), pinned)
    assert codec.decode(codec.encode([*codec.decode(codec.encode(message), list), "new"]), kind) == message


def release(cluster, changes):
    """A program that runs a copy of the source, with text replaced."""
    copy = cluster.root / "release" / "actorsched"
    shutil.copytree(Path(actorsched.__file__).parent, copy, ignore=shutil.ignore_patterns("static"))
    for name, (old, new) in changes.items():
        text = (copy / name).read_text()
        assert old in text
        (copy / name).write_text(text.replace(old, new, 1))
    boot = (
        f"import sys; sys.path.insert(0, {str(copy.parent)!r}); from actorsched.cli.main import main; main()"
    )
    return [sys.executable, "-Pc", boot]


def test_a_worker_of_another_version_sees_its_jobs_out_and_retires(cluster):
    old = cluster.distributor()
    worker = cluster.worker(2)
    said, gate = cluster.channel(), cluster.channel()
    job = cluster.submit(f"{said.say()}; {gate.wait}; echo done", "--once")
    said.hear()
    old.crash()
    later = release(cluster, {"nodes/protocol/__init__.py": ("VERSION = 2", "VERSION = 3")})
    cluster.distributor(program=later)
    worker.await_log("retiring, as it speaks protocol version 2 and the distributor 3")
    cluster.spawn("submit", "--", "true", program=later).wait(DEADLINE)
    gate.tell()
    assert worker.wait(DEADLINE) == 0
    assert cluster.spawn("logs", job, program=later).communicate()[0] == "done\n"
    assert "1 queued" in cluster.spawn("status", program=later).communicate()[0]


def test_a_worker_of_version_1_is_refused(cluster):
    cluster.distributor()
    access, context = Locator(str(cluster.folder)).read(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", access.port, context=context)
    connection.request("GET", "/worker", headers=access.headers | {VERSION_HEADER: "1"})
    assert connection.getresponse().status == 426
    connection.close()


def test_a_field_that_a_later_release_adds_is_never_dropped_in_silence(cluster):
    last_field = "    function: Function | None = None  # In place of `argv`.\n"
    added = last_field + "    container: str | None = None\n\n    def __post_init__(self):\n"
    added += "        if self.name == 'boxed':\n            force_setattr(self, 'container', 'debian')\n"
    later = release(cluster, {"nodes/protocol/specs.py": (last_field, added)})
    specs = cluster.root / "release/actorsched/nodes/protocol/specs.py"
    specs.write_text(specs.read_text() + "from msgspec.structs import force_setattr\n")

    def submit(name):
        return cluster.spawn("submit", "--name", name, "--", "true", program=later).communicate()

    old = cluster.distributor()
    assert "too old to know 'Spec.container'" in submit("boxed")[1]
    old.crash()
    cluster.distributor(program=later)
    cluster.worker(1, name="old")
    boxed, plain = submit("boxed")[0].strip(), submit("plain")[0].strip()
    cluster.wait(plain)
    assert "needs a worker of a newer release, which knows Spec.container" in cluster.ask("why", boxed)
    cluster.worker(1, name="new", program=later)
    cluster.wait(boxed)
    assert [it["worker"] for it in cluster.show(boxed)["attempts"]] == ["new"]
