"""Who the dashboard's server answers, and what it never tells."""

import json

import psutil
import pytest

from actorsched.nodes.protocol import ids
from tests.dashboard.support import Served
from tests.distributor.support import submission
from tests.harness import shared_cluster

VIEWS = "overview", "jobs", "workers", "timeline", "workflows", "allocations", "actors"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with shared_cluster(tmp_path_factory.mktemp("cluster"), 2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def served(cluster):
    """With only a join string, as on a laptop."""
    join = cluster.ask("join-string").strip()
    return Served(cluster, env={"ACTORSCHED_JOIN": join, "ACTORSCHED_DIR": str(cluster.root / "elsewhere")})


def test_without_the_key_nothing_is_served_and_the_key_is_nowhere_that_others_can_read(served):
    key = served.prefix.strip("/")
    wrong = "", f"/{key[:-1]}", f"/{key}x", f"/{key.swapcase()}", f"/x/{key}", "/%ff"
    paths = [f"{prefix}/{rest}" for prefix in wrong for rest in ("", "main.js", "api/jobs", f"?key={key}")]
    ((status, _),) = {(it.status, it.body) for it in map(served.request, paths)}
    assert status == 403
    assert served.request(f"{served.prefix}../server.py").status == 404

    page, process = served.request(served.prefix), psutil.Process(served.process.pid)
    assert page.status == 200 and page.getheader("Set-Cookie") is None
    assert "frame-ancestors 'none'" in page.getheader("Content-Security-Policy")
    assert page.getheader("Referrer-Policy") == "no-referrer"
    assert key not in repr((process.cmdline(), process.environ()))
    assert [it.laddr.ip for it in process.net_connections() if it.status == "LISTEN"] == ["127.0.0.1"]


def test_even_with_the_key_another_site_can_do_nothing_but_a_tunnel_can(served, api):
    job = api.submit(hold=True)
    cancel = {"type": "Cancel", "jobs": str(job)}
    for headers in (
        {"Host": f"example.invalid:{served.port}"},
        {"Host": "127.0.0.1.example.invalid"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},  # Another port of this machine.
        {"Content-Type": "text/plain"},  # A form.
    ):
        assert served.act(cancel, headers).status in (403, 404)
    assert api.counts(job) == {"held": 1}
    assert served.act(cancel, {"Host": "localhost:9000", "Sec-Fetch-Site": "same-origin"}).status == 200
    assert api.counts(job) == {"cancelled": 1}


def test_no_view_shows_the_environment_or_the_token(cluster, served, api):
    options = "--env", "GIVEN=hush-given", "--sweep", "n=1,2", "--", "false"
    job = cluster.cli("submit", *options, env={"INHERITED": "hush-inherited"}).stdout.strip()
    api.wait(job)
    details = [served.view("job", id=it) for it in (job, f"{job}.1")]
    assert [it["parameters"] for it in details[0]["members"]] == ["n=1", "n=2"]
    told = json.dumps([*details, *map(served.view, VIEWS)])
    assert "hush" not in told and api.locator.read().token not in told


def test_lists_come_in_pages_that_miss_nothing(cluster, served, api):
    def every(view, field, **query):
        pages = [served.view(view, **query)]
        while pages[-1]["next"]:
            pages.append(served.view(view, **query, **{"from": pages[-1]["next"]}))
        assert len(pages) == 3
        return [it["id"] for page in pages for it in page[field]]

    first = api.submit_all([submission(name="paged", hold=True)] * 120)
    assert every("jobs", "submissions", q="aged") == [str(n) for n in reversed(range(first, first + 120))]
    sweep = "x=" + ",".join(map(str, range(120)))
    job = cluster.submit("true", "--hold", "--sweep", sweep)
    assert every("job", "members", id=job) == [f"{job}.{n}" for n in range(1, 121)]


def test_the_overview_counts_no_idle_slot_of_a_drained_worker(cluster, served):
    (worker,) = served.view("workers")["workers"]
    cluster.ask("drain", worker["name"])
    while_drained = served.view("overview")["totals"]["slots"]
    cluster.ask("resume", worker["name"])
    assert (while_drained, served.view("overview")["totals"]["slots"]) == (0, 2)


def test_of_a_flood_only_the_end_is_sent(served, api):
    api.wait(job := api.submit("head -c 3000000 /dev/zero"))
    assert served.view("log", id=job, attempt=1)["chunks"][0]["offset"] == 3_000_000 - (64 << 10)
    assert served.view("log", id=job, attempt=1, stdout=3_000_000)["chunks"] == []


def test_a_bad_question_gets_a_sentence(served):
    for view, query, words in (
        ("job", {"id": ids.LAST_NUMBER}, "there is no job"),
        ("job", {"id": "1-2"}, "range"),
        ("job", {}, "not a job id"),
        ("jobs", {"state": "sleepy"}, "sleepy"),
        ("jobs", {"q": "9-1"}, "backwards"),
        ("overview", {"window": "nan"}, "window"),
        ("workflow", {"id": "/no.dag"}, "no workflow"),
    ):
        assert words in served.view(view, 400, **query)["error"]
    for action in {"type": "Submit"}, {"type": "Cancel"}, {"type": "Cancel", "jobs": "", "state": "held"}, []:
        assert served.act(action).status == 400


def test_it_refuses_to_start_without_its_port_or_a_distributor(cluster, served):
    assert "give another --port" in cluster.cli("dashboard", "--port", served.port, code=2).stderr
    assert "actorsched up" in cluster.cli("dashboard", "--dir", cluster.root / "none", code=3).stderr
