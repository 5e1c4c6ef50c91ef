"""A call's process starts and ends as a program does: fresh, preloaded or reused."""

import asyncio
import gzip
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from actorsched import Client, JobFailed
from tests.harness import require_program, until

WAYS = {"fresh": {}, "preloaded": {"preload": "journal"}, "last of several": {"reuse": 2}}


@pytest.fixture(autouse=True)
def importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)


def note(text):
    return __import__("journal").note(text)


def write_journal(top, body):
    """A template has no folder of the call's, so the path is absolute."""
    Path("journal.py").write_text(f"PATH = {os.path.abspath('out')!r}\n{top}\ndef note(text):\n    {body}\n")


LOGGER = """
import logging.handlers
log = logging.getLogger("journal")
log.addHandler(logging.handlers.MemoryHandler(100, target=logging.FileHandler(PATH, delay=True)))
"""
PLAIN = {
    "text": ("out = open(PATH, 'a')", "out.write(text + '\\n')"),
    "csv": ("import csv; out = csv.writer(open(PATH, 'a'), lineterminator='\\n')", "out.writerow([text])"),
    "cycle": ("", "cycle = [open(PATH, 'a')]; cycle.append(cycle); cycle[0].write(text + '\\n')"),
    "reopened": ("out = None", "global out; out = None; out = open(PATH, 'a'); out.write(text + '\\n')"),
    "log": (LOGGER, "log.warning(text)"),
}
AT_THE_END = {
    "atexit": (
        "import atexit; rows = []; atexit.register(lambda: open(PATH, 'a').writelines(rows))",
        "rows.append(text + '\\n')",
    ),
    "finalize": (
        "import weakref; rows = []; weakref.finalize(weakref, lambda: open(PATH, 'a').writelines(rows))",
        "rows.append(text + '\\n')",
    ),
    "del": (
        "class Rows(list):\n"
        " def __del__(self, open=open, path=PATH): open(path, 'ab', 0).write(b''.join(self))\n"
        "rows = Rows()",
        "rows.append(text.encode() + b'\\n')",
    ),
    "thread": (
        "import threading\ndef later(text): threading.main_thread().join(); open(PATH, 'a').write(text)",
        "threading.Thread(target=later, args=[text + '\\n']).start()",
    ),
    "process": (
        "import multiprocessing, time\ndef later(text): time.sleep(0.6); open(PATH, 'a').write(text)",
        "multiprocessing.get_context('fork').Process(target=later, args=[text + '\\n']).start()",
    ),
    "pipe": (
        "import subprocess as s",
        "global p; p = s.Popen(['cat'], stdin=s.PIPE, stdout=open(PATH, 'a'), text=True); "
        "print(text, file=p.stdin)",
    ),
}


@pytest.mark.parametrize("kind", PLAIN | AT_THE_END)
def test_what_a_module_has_left_unwritten_is_there_when_the_call_has_succeeded(client, kind):
    write_journal(*(PLAIN | AT_THE_END)[kind])
    for way, options in WAYS.items():
        Path("out").write_text("")
        for text in "ab":
            client.options(**options).submit(note, text).result()
        assert sorted(Path("out").read_text().split()) == ["a", "b"], way


@pytest.mark.parametrize("kind", PLAIN)
def test_a_reused_process_flushes_after_each_call(client, kind):
    write_journal(*PLAIN[kind])
    reusing = client.options(reuse=True)
    for count in range(1, 4):
        reusing.submit(note, "x").result()
        assert Path("out").read_text() == "x\n" * count


def test_what_a_template_has_buffered_is_written_once(client):
    write_journal("out = open(PATH, 'a'); out.write('header\\n')", "out.write(text + '\\n')")
    for text in "ab":
        client.options(preload="journal").submit(note, text).result()
    assert Path("out").read_text() == "header\na\nb\n"


def test_an_archive_that_was_never_closed_is_whole(client):
    write_journal("import gzip; out = gzip.open(PATH, 'wt')", "out.write(text)")
    client.submit(note, "a").result()
    assert gzip.decompress(Path("out").read_bytes()) == b"a"
    write_journal("import zipfile; out = zipfile.ZipFile(PATH, 'w')", "out.writestr('name', text)")
    client.submit(note, "b").result()
    with zipfile.ZipFile("out") as archive:
        assert archive.read("name") == b"b"


def test_the_exit_handlers_of_the_users_native_code_run(client):
    require_program("gcc")
    source = (
        '#include <stdio.h>\n#include <stdlib.h>\nstatic void save(void) { fputs("a", fopen("out", "w")); }\n'
        "void begin(void) { atexit(save); }"
    )
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "own.so"], input=source, text=True, check=True
    )
    write_journal("import ctypes; own = ctypes.CDLL('./own.so')", "own.begin()")
    client.submit(note, "").result()
    assert Path("out").read_text() == "a"


@pytest.mark.parametrize("reuse", [False, True])
def test_a_call_whose_file_cannot_be_written_fails_and_names_it(client, reuse):
    write_journal("out = open('/dev/full', 'w')", "out.write(text)")
    with pytest.raises(JobFailed, match="its open file '/dev/full' could not be written: No space left"):
        client.options(reuse=reuse).submit(note, "a").result()
    assert client.options(reuse=reuse).submit(abs, -1).result() == 1


def test_a_crash_while_the_process_ends_fails_the_call_if_a_file_is_unfinished(client):
    crashing = "import gzip, os\nclass Bad:\n def __del__(self, abort=os.abort): abort()\nbad = Bad()"
    write_journal(crashing, "return text")
    assert client.submit(note, "a").result() == "a"
    write_journal(crashing, "bad.out = gzip.open(PATH, 'w')")
    with pytest.raises(JobFailed, match="killed by SIGABRT before it had closed its files"):
        client.submit(note, "a").result()


def test_temporary_files_go_with_the_call_or_the_template_that_made_them(cluster):
    Path("journal.py").write_text(
        "import atexit, os, shutil, tempfile\n"
        "folder, file = tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile()\n"
        "class Slow:\n def __del__(self): pass\n"
        "def note(other):\n"
        " global own, slow; own, slow = tempfile.TemporaryDirectory(), Slow()\n"
        " return own.name, [folder.name, file.name], os.path.exists(other)\n"
        f"atexit.register(lambda: shutil.rmtree({os.path.abspath('kept')!r}))\n"
    )
    os.mkdir("kept")
    sys.path.insert(0, os.getcwd())
    with Client.local(slots=1) as client:
        for _ in range(2):
            own, templates, is_kept = client.options(preload="journal").submit(note, "kept").result()
            assert is_kept and not os.path.exists(own) and all(map(os.path.exists, templates))
    assert not any(map(os.path.exists, templates))


def test_an_idle_process_finishes_up_when_its_worker_stops(cluster):
    sys.path.insert(0, os.getcwd())
    write_journal("import gzip; out = gzip.open(PATH, 'wt')", "out.write(text)")
    with Client.local(slots=1) as client:
        list(client.options(reuse=True).map(note, "abc"))
    assert gzip.decompress(Path("out").read_bytes()) == b"abc"


def test_a_daemonic_process_is_stopped_in_order(client):
    def start():
        import multiprocessing

        def serve(ready):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(Path("out").write_text("stopped") and 0))
            ready.send(None)
            while True:
                signal.sigtimedwait([], 0.05)

        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=serve, args=[theirs], daemon=True).start()
        ours.recv()

    client.options(preload="multiprocessing.util").submit(start).result()
    assert Path("out").read_text() == "stopped"


def test_a_call_has_the_programs_arguments_as_they_were_at_its_submit(client, monkeypatch):
    write_journal("import sys; ARGV = sys.argv[:]", "return ARGV")
    for argv in ["train.py", "--epochs", "50"], ["train.py", "\udcff", "é", ""]:
        monkeypatch.setattr(sys, "argv", argv)
        for options in *WAYS.values(), {"reuse": True}:
            assert client.options(**options).submit(note, "").result() == argv
    sys.argv.extend(f"data/part-{number:06}.parquet" for number in range(50_000))
    assert client.submit(lambda: sys.argv).result() == sys.argv


SETS_UP = """
import multiprocessing, sys, warnings, actorsched
def look():
    method = multiprocessing.get_start_method()
    return sys.flags.optimize, sys.getrecursionlimit(), method, warnings.filters[0][0]
sys.setrecursionlimit(5000)
multiprocessing.set_start_method("spawn")
with actorsched.Client() as client:
    print(*client.submit(look).result())
"""


def test_a_call_has_the_programs_flags_recursion_limit_and_start_method(shared):
    run = shared.spawn(program=[sys.executable, "-O", "-Wonce::UserWarning", "-c", SETS_UP])
    assert run.communicate() == ("1 5000 spawn once\n", "")


SETS_LIBRARIES = """
import sys, actorsched, numpy, pandas, sklearn
def at_the_top():
    import numpy, pandas, sklearn
    return numpy.geterr()["divide"], pandas.get_option("display.precision"), sklearn.get_config()["display"]
def later():
    assert "pandas" not in sys.modules
    return at_the_top()
with actorsched.Client() as client:
    print(*client.submit(at_the_top).result())
    numpy.seterr(divide="raise")
    pandas.set_option("display.precision", 2, "display.float_format", lambda number: "cannot be pickled")
    sklearn.set_config(display="text")
    for function in at_the_top, later:
        print(*client.submit(function).result())
"""


def test_a_call_has_the_settings_that_the_program_has_given_its_libraries(shared):
    run = shared.spawn(program=[sys.executable, "-c", SETS_LIBRARIES])
    assert run.communicate() == ("warn 6 diagram\nraise 2 text\nraise 2 text\n", "")


def test_an_async_function_is_run_to_its_end(client):
    async def double(number):
        await asyncio.sleep(0)
        return 2 // number

    assert client.submit(double, 1).result() == 2
    assert list(client.options(reuse=True).map(double, [1, 2, 1], chunksize=2)) == [2, 1, 2]
    assert isinstance(client.submit(double, 0).exception(), ZeroDivisionError)


def test_a_retired_process_runs_its_handlers(client):
    write_journal(*AT_THE_END["atexit"])
    client.options(reuse=True).submit(note, "a").result()
    for number in range(3):  # A worker keeps no more idle processes than it has slots.
        client.options(reuse=True, env={"N": str(number)}).submit(abs, 1).result()
    until(lambda: Path("out").exists() and Path("out").read_text() == "a\n", "the handler to write")
