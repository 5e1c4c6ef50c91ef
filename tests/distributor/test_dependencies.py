import pytest

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Verb
from actorsched.nodes.protocol.specs import Members


def test_killed_with_a_graph_half_done_the_rest_runs_once_and_in_order(cluster, api):
    node = cluster.distributor()
    events, gate, record = cluster.channel(), cluster.channel(), cluster.work / "record"

    def step(script="true", **options):
        return api.submit(f"echo $ACTORSCHED_JOB_ID >> {record}; {script}", **options)

    root = step()
    middle = step(f"{events.say()}; {gate.wait}; {events.say()}", after=[root], members=Members(((1, 2, 1),)))
    bad = step(f"{events.say()}; {gate.wait}; false", after=[middle])
    skipped = step(after=[bad])
    cleanup = step(after_any=[skipped])
    last = step(after=[f"{root}-{middle}", cleanup])
    cluster.worker(2)

    events.hear(), events.hear()
    node.crash()
    gate.tell(2)
    events.hear(), events.hear()
    node = cluster.distributor()
    events.hear()
    node.crash()
    cluster.distributor()
    assert api.counts(f"{skipped}-{last}") == {"waiting": 3}
    gate.tell()
    api.wait()

    ran = record.read_text().split()
    assert [ran[0], *sorted(ran[1:3]), *ran[3:]] == ["1", "2.1", "2.2", "3", "5", "6"]
    assert str(api.show(skipped).info.reason) == "it depends on job 3, which failed"


def test_what_finished_before_a_restart_counts_and_what_never_was_or_is_forgotten_is_refused(cluster, api):
    node = cluster.distributor()
    api.submit(members=Members(((1, 3, 1),)))
    api.change(Verb.CANCEL, "1.2")
    node.crash()
    cluster.distributor()
    assert str(api.show(api.submit(after=[1])).info.reason) == "it depends on job 1.2, which was cancelled"
    assert str(api.show(api.submit(after=["1.3"])).info.reason) == "waits for job 1.3"
    assert api.show(api.submit(after_any=["1.2"])).info.state == "queued"
    api.forget("1.2")
    for job in "1.2", "1.4", "5":
        with pytest.raises(BadInput, match=f"there is no job {job};"):
            api.submit(after=[job])
    assert api.submit() == 5
