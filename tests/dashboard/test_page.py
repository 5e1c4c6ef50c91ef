"""The page in a real Chromium, over a real cluster."""

import os
import re
import signal

from playwright.sync_api import expect

from actorsched import Client
from actorsched.nodes.protocol.specs import Members
from tests.distributor.test_actor_crashes import SABOTAGED
from tests.gpus.fakes import FakeGpus

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def go(page, tab):
    page.get_by_role("navigation").get_by_role("link", name=tab).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(tab)


def confirm(page, within, button, answer):
    within.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=answer).click()


def test_on_an_empty_cluster_each_view_is_a_key_away_says_what_to_do_and_fits_a_phone(cluster, visit):
    cluster.distributor()
    page = visit()
    page.set_viewport_size({"width": 360, "height": 700})
    texts = (
        "actorsched submit",
        "No jobs yet",
        "actorsched worker",
        "Nothing ran",
        "dag run",
        "alloc add",
        "store",
    )
    for key, text in enumerate(texts, 1):
        page.keyboard.press(str(key))
        expect(page.get_by_role("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_role("button", name="light and dark").click()
    assert background() == light


def test_jobs_are_found_retried_and_cancelled_and_a_huge_array_is_one_row(running, api, visit):
    mended = running.work / "mended"
    api.wait(api.submit(f"test -e {mended} || ! echo no input >&2", "flaky", Members(((1, 3, 1),))))
    api.submit(name="huge", members=Members(((1, 5_000_000, 1),)), gpus=1)
    page = visit()
    expect(region(page, "Failures by cause")).to_contain_text("3exited with code 1no input")
    expect(row(page, "huge")).to_contain_text("5,000,000 queued · needs a GPU")
    expect(region(page, "Queue length")).to_contain_text("not started5M")

    go(page, "Jobs")
    page.get_by_role("group", name="State").get_by_role("link", name="failed").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("flaky")])
    mended.touch()
    confirm(page, page, "Retry all failed", "Yes, retry")
    expect(page.get_by_text("Retrying 3 jobs.")).to_be_visible()
    api.wait(1)

    page.get_by_role("link", name="all", exact=True).click()
    expect(row(page, "flaky")).to_contain_text("3 succeeded")
    page.keyboard.press("/")
    page.keyboard.type("hug")
    expect(page.locator("tbody tr")).to_have_text([re.compile("huge")])
    row(page, "huge").get_by_role("button", name="Cancel").focus()
    api.submit(name="hug me", hold=True)
    expect(row(page, "hug me")).to_be_visible()
    page.keyboard.press("Enter")  # The focus has moved with its row.
    expect(page.get_by_role("dialog")).to_contain_text("Cancel 5,000,000 unfinished jobs of 2?")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(row(page, "huge")).to_contain_text("5,000,000 cancelled")
    assert api.counts() == {"succeeded": 3, "cancelled": 5_000_000, "held": 1}


def test_a_log_stays_text_and_goes_on_through_a_restart_of_the_distributor(cluster, visit):
    distributor, gate = cluster.distributor(), cluster.channel()
    cluster.worker(1, name=f"w{MARKUP}")
    script = rf"printf '{MARKUP}\n\033[1m10%%\r99%%\n\303'; {gate.wait}; printf '\251 after\n'; {gate.wait}"
    job = cluster.submit(script, "--name", MARKUP)
    page = visit(f"job?id={job}")
    expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\n99%\n")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{job} {MARKUP}")
    expect(page.locator("main img")).to_have_count(0)

    distributor.crash()
    expect(page.get_by_role("alert")).to_contain_text("No distributor answers")
    gate.tell()
    cluster.distributor()
    expect(page.get_by_role("log")).to_have_text(f"{MARKUP}\n99%\né after\n")
    expect(page.get_by_role("alert")).to_be_hidden()

    page.served.process.send_signal(signal.SIGINT)
    assert page.served.process.communicate() == ("", "")
    expect(page.get_by_role("alert")).to_contain_text("The dashboard has stopped")


def test_workers_and_gpus_are_drained_and_resumed_and_the_timeline_shows_what_that_cost(cluster, api, visit):
    cluster.distributor()
    cluster.worker(1, name="w1", env=FakeGpus(cluster, 2).env)
    events, gate = cluster.channel(), cluster.channel()
    api.submit(f"{events.say()}; {gate.wait}")
    events.hear()
    page = visit("workers")
    worker, dialog = row(page, "w1"), page.get_by_role("dialog")
    expect(worker).to_contain_text("1 / 1")

    worker.get_by_role("button", name="Drain").click()
    dialog.get_by_label("Reason").fill("new fan")
    dialog.get_by_label("Evict").check()
    dialog.get_by_role("button", name="Drain").click()
    expect(worker).to_contain_text("drainednew fan")
    confirm(page, worker, "Resume", "Resume")
    events.hear()
    worker.get_by_role("button", name="Drain").click()
    dialog.get_by_role("combobox").select_option("GPU 1")
    dialog.get_by_role("button", name="Drain").click()
    expect(worker.get_by_role("img", name="GPU 1")).to_have_attribute("title", re.compile("drained by hand"))

    os.kill(cluster.await_worker("w1")["pid"], signal.SIGKILL)
    go(page, "Timeline")
    expect(region(page, "Losses and evictions").locator(".badge")).to_have_text(["lost", "evicted"])
    page.locator(".stint[data-state=evicted]").dispatch_event("click")
    expect(row(page, "#1")).to_contain_text("new fan")


def test_a_workflows_graph_follows_its_states_and_leads_to_its_jobs(running, visit):
    gate, wide = running.channel(), [f"part{n}" for n in range(20)]
    for name, script in ("good", gate.wait), ("bad", "echo broken; exit 3"):
        (running.work / f"{name}.sh").write_text(script)
        (running.work / f"{name}.sub").write_text(f"executable = /bin/sh\narguments = {name}.sh\nqueue\n")
    lines = ["JOB first good.sub", "JOB second bad.sub", *(f"JOB {it} good.sub" for it in wide)]
    lines += ["PARENT first CHILD second", f"PARENT second CHILD {' '.join(wide)}"]
    (running.work / "flow.dag").write_text("\n".join(lines))
    run = running.spawn("dag", "run", "flow.dag")
    page = visit("workflows")
    page.get_by_role("link", name="flow.dag").click()
    graph = region(page, "Graph")
    expect(graph.get_by_role("link", name="part*: 20 waiting")).to_be_visible()
    gate.tell()
    assert run.wait() == 1
    expect(graph.get_by_role("link", name="part*: 20 skipped")).to_be_visible()
    expect(graph.get_by_role("link", name="first")).to_have_attribute("data-state", "succeeded")
    graph.get_by_role("link", name="second: failed").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("second")


def test_an_allocator_is_shown_with_its_trouble_but_without_its_setup(cluster, api, visit):
    cluster.distributor(env={"PATH": "/nowhere"})
    cluster.cli("alloc", "add", "slurm", "--max", 2, "--setup", "export KEY=hush", "--", "--export=KEY=hush")
    api.submit()
    page = visit("allocations")
    expect(region(page, "Allocator 1: Slurm")).to_contain_text(re.compile("failing.*there is no sbatch"))
    assert "hush" not in str(page.served.view("allocations"))


def test_the_tree_counts_restarts_and_a_workers_is_shown_too(cluster, visit):
    cluster.crashes_expected = True
    cluster.distributor(program=SABOTAGED)
    cluster.worker(1, name="w1")
    page = visit("actors")
    expect(page.locator(".actor", has_text="pulse").get_by_label("0 restarts")).to_be_visible()
    (cluster.work / "pulse").touch()
    expect(page.locator(".actor", has_text="pulse").get_by_label("1 restart")).to_be_visible()
    expect(page.locator(".actor", has_text="store").get_by_label("0 restarts")).to_be_visible()
    expect(region(page, "Worker w1")).to_contain_text("uplink")
    page.get_by_label("Choose a worker").fill("w9")
    expect(region(page, "Worker w9")).to_contain_text("no worker w9 is connected")


def test_the_page_of_a_call_gives_its_arguments_as_text(running, visit):
    with Client() as client:
        job = client.submit(max, "<b>x</b>", "a", key=len)
    expect(visit(f"job?id={job.id}").get_by_text("max('<b>x</b>', 'a', key=len)")).to_be_visible()
