"""Each member of an array can have a name and a folder of its own."""

import os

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
