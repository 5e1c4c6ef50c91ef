"""Each member of an array can have a name and a folder of its own."""

import json
import os
import subprocess

from actorsched import Client


def test_commands_and_calls_run_in_their_own_folders(shared, tmp_path):
    folders = [tmp_path / f"run{it}" for it in (1, 2)]
    for folder in folders:
        folder.mkdir()
    options = (
        "--array",
        "1-2",
        "--cwd",
        tmp_path / "run{index}",
        "--name",
        "al-{index}",
        "--error",
        "e{index}",
    )
    job = shared.ask("submit", *options, "--shell", "pwd -P; echo {index} >&2").strip()
    shared.wait(job)
    assert shared.ask("logs", job).split() == [*map(str, folders)]
    assert shared.ask("logs", job, "--stderr") == "1\n2\n" and (folders[1] / "e2").exists()
    shown = [(it["name"], it["cwd"]) for it in map(shared.show, (f"{job}.2", job))]
    assert shown == [("al-2", str(folders[1])), ("al-{index}", f"{tmp_path}/run{{index}}")]

    with Client(dir=shared.folder) as client:
        calls = client.options(cwd=tmp_path / "run{index}", reuse=True)
        seen = list(calls.map(lambda _: (os.getcwd(), os.environ["PWD"]), "ab"))
    assert seen == [(str(it), str(it)) for it in folders]


def test_a_value_may_name_the_folder_in_full(shared, tmp_path):
    (tmp_path / "near").mkdir()
    options, lines = ("--each-line", "-", "--cwd", "{line}"), f"near\n{shared.work}"
    done = shared.cli("run", *options, "--", "printenv", "PWD", input=lines, cwd=tmp_path)
    assert done.stdout.split() == [f"{tmp_path}/near", str(shared.work)]


def test_hooks_and_one_relative_output_path_follow_the_members_folder(cluster):
    cluster.distributor()
    cluster.worker(2, "--prolog", "echo $TMPDIR > prolog", "--epilog", "pwd > epilog")
    folders = [cluster.work / "near", cluster.root / "far"]
    for folder in folders:
        folder.mkdir()
    options = "--each-line", "-", "--cwd", "{line}", "--output", "out"
    lines, env = f"near\n{folders[1]}", {"TMPDIR": "/no/folder"}
    done = cluster.cli("submit", *options, "--", "printenv", "PWD", input=lines, env=env)
    cluster.wait(done.stdout.strip())
    assert not done.stderr
    for folder in folders:
        written = [(folder / it).read_text().strip() for it in ("out", "epilog", "prolog")]
        assert written == [str(folder), str(folder), str(cluster.tmp)]


def test_members_have_their_own_folders_in_a_snapshot(shared, tmp_path):
    (repository := tmp_path / "repository" / "a").mkdir(parents=True)
    (repository / "file").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=repository.parent, check=True)
    options = "--snapshot", tmp_path / "copies", "--sweep", "x=a,b", "--cwd", "{x}"
    assert (
        shared.cli("run", *options, "--shell", "echo {x} *", cwd=repository.parent).stdout == "a file\nb *\n"
    )


def test_braces_in_the_name_of_the_current_folder_are_no_placeholders(shared, tmp_path):
    (here := tmp_path / "exp_{lr}_{id}").mkdir()
    (here / "file").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=here, check=True)
    assert shared.cli("run", "--sweep", "lr=1", "--", "pwd", cwd=here).stdout == f"{here}\n"
    options = "--sweep", "lr=1", "--snapshot", tmp_path / "copies", "--output", "o{lr}"
    job = shared.cli("submit", *options, "--", "ls", cwd=here).stdout.strip()
    shared.wait(job)
    assert (here / "o1").read_text() == shared.ask("logs", job) == "file\n"
    assert shared.show(job)["output"] == f"{here}/o{{lr}}"
    (here / "w.dag").write_text("JOB a {\nshell = echo a\noutput = a.out\n}\n")
    shared.cli("dag", "run", "w.dag", cwd=here)
    assert (here / "a.out").read_text() == "a\n"


def test_members_are_listed_and_picked_by_their_own_names(shared):
    def names(*filters):
        return [it["name"] for it in shared.json("jobs", *filters)]

    job = shared.submit("false", "--hold", "--name", "al-{sample}", "--sweep", "sample=a1,b1,a2,a3,b2")
    assert names(job) == names("--name", "al-{sample}") == ["al-a1", "al-b1", "al-a2", "al-a3", "al-b2"]
    assert names("--name", "al-b?") == ["al-b1", "al-b2"]
    for limit in "0", "9":
        listed = shared.ask("jobs", "--name", "al-b2", "-n", limit).splitlines()
        assert [it.split()[:2] for it in listed[1:]] == [[f"{job}.5", "al-b2"]]
    assert f"{job}  " in (folded := shared.ask("jobs", "--name", "al-*")) and "al-{sample}" in folded

    shared.ask("cancel", "--name", "al-a*")
    shared.ask("release", "--name", "al-b1")
    counts = json.loads(shared.ask("wait", "--json", "--name", "al-?1", code=1))["jobs"]
    assert {state: count for state, count in counts.items() if count} == {"failed": 1, "cancelled": 1}
    assert names(job, "--state", "cancelled") == ["al-a1", "al-a2", "al-a3"]
    shared.ask("forget", "--name", "al-a2")
    shared.ask("retry", "--name", "al-a3", "--state", "cancelled")
    shared.wait("--name", "al-a3", code=1)
    states = [(it["name"], it["state"]) for it in shared.json("jobs", job)]
    assert states == [("al-a1", "cancelled"), ("al-b1", "failed"), ("al-a3", "failed"), ("al-b2", "held")]
    assert {"al-b1", "al-a3"} & {it["name"] for it in shared.json("top")["failures"]}
    shared.ask("cancel", job)
