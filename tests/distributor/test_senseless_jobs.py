"""Requests with the right types that no client of ours would make. Each may harm only itself."""

import pytest
from msgspec.structs import replace

from actorsched.actors import codec
from actorsched.nodes.protocol import calls, ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.allocations import Offer, Plan
from actorsched.nodes.protocol.messages.cluster import Publish
from actorsched.nodes.protocol.messages.requests import Done, Selection
from actorsched.nodes.protocol.specs import Function, Members, Options, Spec, Submission
from tests.distributor.support import hello, stop, submission


def test_a_malformed_job_fails_alone_touches_no_file_and_can_be_shown(cluster, api):
    distributor, worker = cluster.distributor(), cluster.worker(2)
    (precious := cluster.work / "precious").write_text("kept")
    call = Function(calls.PYTHON, 1, b"")
    nowhere = ids.PROVISIONAL << ids.BITS
    functions = [
        replace(call, values=("", str(precious))),
        replace(call, values=("", "\0")),
        replace(call, results=((nowhere, nowhere, True),)),
    ]
    jobs = [
        *(Submission(Spec("call", (), "/", function=it), Options()) for it in functions),
        Submission(Spec("no command", (), "/"), Options()),
        Submission(Spec("no values", ("echo",), "/", columns=("line",)), Options(), Members(((1, 1, 1),))),
        Submission(Spec("no path", ("true",), "/", output="\0"), Options()),
    ]
    api.submit_all([*jobs, submission()])
    api.wait()

    assert api.counts() == {"failed": len(jobs), "succeeded": 1}
    for job in "1", "2", "3", "4", "5.1", "6":
        assert "malformed" in cluster.ask("show", job) and "malformed" in cluster.ask("why", job)
    assert precious.read_text() == "kept"
    assert "lost" not in worker.log + distributor.log

    with pytest.raises(BadInput, match="past the highest id"):
        api.submit_all([replace(submission(), after=((1, nowhere),))])


def test_a_client_that_publishes_over_the_notifiers_place_does_not_stop_the_notices(cluster, api):
    node, notices = cluster.distributor(), cluster.channel()
    api.ask(Publish("notifier", "last event", b"\xff"), Done)
    stop(node)
    cluster.distributor("--notify", f"cat > {notices.path}")
    cluster.worker(1, name="w")
    cluster.ask("drain", "w")
    assert "drained" in notices.hear()


def test_an_allocator_for_more_workers_than_scaling_can_plan_for_is_refused():
    plan = Plan("slurm", 1000, Offer(), time=60.0, nodes=10)
    with pytest.raises(ValueError, match="at most 10,000 workers"):
        codec.decode(codec.encode(plan).replace(b"\x0a", b"\x0b"), Plan)


def test_an_endless_pattern_for_names_is_refused():
    assert Selection(name="*a" * 2100)
    with pytest.raises(BadInput, match="at most 4,200 characters"):
        Selection(name="*a" * 2101)


def test_a_worker_with_more_slots_than_a_reservation_can_count_is_refused():
    assert codec.decode(codec.encode(hello("wide", 100_000)), work.FromWorker)
    with pytest.raises(codec.Malformed, match="<= 100000"):
        codec.decode(codec.encode(hello("wider", 100_001)), work.FromWorker)
