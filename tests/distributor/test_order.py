import pytest

from actorsched.nodes.distributor import sort_keys
from actorsched.nodes.protocol.errors import BadInput
from tests.distributor.support import submission

KEYS = """
def by_name(job):
    return eval(job.name)
"""


def order_of_starts(cluster, api, submissions):
    starts = cluster.channel()
    api.submit_all([submission(starts.say("$ACTORSCHED_JOB_ID"), **options) for options in submissions])
    cluster.worker(1)
    return [submissions[int(starts.hear()) - 1] for _ in submissions]


def test_a_users_key_sorts_within_a_priority_even_if_it_raises_or_mixes_types(cluster, api):
    (cluster.work / "keys.py").write_text(KEYS)
    node = cluster.distributor("--order", "keys:by_name")
    sortable = ["-1.5", "2", "10**400", "'a'", "'b'", "(1, 2)", "(1, 'a')", "[2]"]
    last = ["None", "1/0", "2/0", "float('nan')", "{}", "exit()"]
    urgent = {"name": "None", "priority": 1}
    submitted = [*({"name": name} for name in last + sortable[::-1]), urgent]
    assert order_of_starts(cluster, api, submitted) == [urgent, *({"name": it} for it in sortable + last)]
    assert node.log.count("ZeroDivisionError") == 1 and "for job 2; such jobs go last" in node.log


def test_shortest_goes_by_the_time_limit_with_unlimited_jobs_last(cluster, api):
    cluster.distributor("--order", "shortest")
    submitted = [{}, {"time": 300.0}, {"name": "second without"}, {"time": 100.0}]
    assert order_of_starts(cluster, api, submitted) == [submitted[at] for at in (3, 1, 0, 2)]


@pytest.mark.parametrize(
    ("order", "complaint"),
    [
        ("random", "fifo, shortest or module:function"),
        ("absent:key", "No module named 'absent'"),
        ("math:key", "no attribute 'key'"),
        ("math:pi", "not a function"),
        ("exiting:key", "SystemExit"),
    ],
)
def test_an_order_that_cannot_be_loaded_is_refused_with_the_cause(cluster, order, complaint):
    (cluster.work / "exiting.py").write_text("raise SystemExit(0)")
    with pytest.raises(BadInput, match=complaint):
        sort_keys.load(order)
