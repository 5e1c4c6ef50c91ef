"""What goes wrong when functions and classes are sent whole, as those of a script or notebook are."""

import re
import sys

import pytest


def python(cluster, *arguments, **options):
    output, errors = cluster.spawn(*arguments, program=[sys.executable], **options).communicate()
    assert errors == ""
    return output.split()


def run(cluster, script, *arguments):
    return python(cluster, "-c", script, *arguments)


DRAWS = """
from random import random
from numpy.random import rand
import actorsched
with actorsched.Client() as client:
    for draw in random, lambda: rand():
        executor = client.options(preload="numpy.random")
        print(*[job.result() for job in [executor.submit(draw) for _ in range(3)]])
"""


def test_calls_do_not_all_get_a_copy_of_the_clients_random_generator(shared):
    assert len(set(run(shared, DRAWS))) == 6


CLASSES = """
import actorsched
SCALE = 1
class Model(Exception):
    version = "old"
    def scale(self): return SCALE
def fail(): raise Model
with actorsched.Client() as client:
    gate = client.command(["true"], hold=True)
    returned, raised = (client.options(after_any=gate).submit(it) for it in (Model, fail))
    SCALE, Model.version = 2, "new"
    gate.cancel()
    print(type(returned.result()) is type(raised.exception()) is Model, Model().scale(), Model.version)
"""


def test_a_result_does_not_overwrite_the_scripts_class_with_its_old_copy(shared):
    assert run(shared, CLASSES) == ["True", "2", "new"]


def test_a_package_does_not_shadow_the_standard_library_unless_it_does_in_the_client(
    client, tmp_path, monkeypatch
):
    for folder, module in ("first", "colorsys"), ("site-packages", "sched"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{module}.py").write_text("is_impostor = True\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "first"), *sys.path, str(tmp_path / "site-packages")])
    impostors = client.map(lambda name: hasattr(__import__(name), "is_impostor"), ["colorsys", "sched"])
    assert list(impostors) == [True, False]


REUSE = """
import actorsched, os, pickle
RATE, SCALE, CALLS = 1, 1, []
class Model:
    version = 1
    def scale(self): return SCALE
def first():
    CALLS.append(1)
    return RATE, Model.version, len(CALLS), pickle.loads(pickle.dumps(Model)) is Model
def second(): return RATE, Model.version
def use(model): CALLS.append(1); return model.scale(), model.version, len(CALLS)
def lookup(name): CALLS.append(1); return eval(name), len(CALLS)
with actorsched.Client() as client:
    executor = client.options(reuse=True, slots=2)
    def show(*call): print(str(executor.submit(*call).result()).replace(" ", ""))
    show(first)
    RATE = Model.version = 2
    show(second)
    RATE = Model.version = 1
    show(first)
    for SCALE in 1, 2:
        Model.version = 10 * SCALE
        show(use, Model())
    for SCALE in 3, 4:
        show(lookup, "SCALE")
"""


def test_in_a_reused_process_each_function_keeps_its_own_globals_and_each_argument_brings_its_own(shared):
    assert run(shared, REUSE) == [
        *("(1,1,1,True)", "(2,2)", "(1,1,2,True)"),
        *("(1,10,1)", "(2,20,2)"),
        *("(3,1)", "(4,2)"),
    ]


EARLIER = """
import actorsched
SCALE = 1
class Model:
    version = "old"
    def scale(self): return SCALE
def make():
    global SCALE
    SCALE = Model.version = 100
    return Model()
def use(earlier, fresh): return earlier.scale(), earlier.version, type(earlier) is type(fresh)
def change(earlier):
    global SCALE
    SCALE = 7
    return earlier.scale()
with actorsched.Client() as client:
    made, stored = client.submit(make), client.put(Model())
    print(type(made.result()) is Model, SCALE, Model.version)
    SCALE, Model.version = 2, "new"
    for earlier in made, stored:
        print(*client.submit(use, earlier, Model()).result(), client.submit(change, earlier).result())
        print(*client.submit(lambda: (earlier.scale(), SCALE)).result())
"""


def test_what_was_pickled_earlier_shares_the_globals_of_the_call_and_does_not_overwrite_them(shared):
    assert run(shared, EARLIER) == ["True", "1", "old", *["2", "new", "True", "7", "2", "2"] * 2]


SUBMITS = """
import actorsched, dataclasses, sys
SCALE = int(sys.argv[1])
@dataclasses.dataclass
class Score:
    n: int
    def scaled(self): return self.n * SCALE
if len(sys.argv) == 2:
    print(actorsched.Client().submit(Score, 3).id)
else:
    [score] = actorsched.Client().results(sys.argv[2])
    print(score == Score(3), score.scaled(), SCALE)
"""
COLLECTS = """
import actorsched, sys
SCALE = 5
class Score: pass
client = actorsched.Client()
[score] = client.results(sys.argv[1])
print(score.scaled(), isinstance(score, Score), SCALE)
print(*client.submit(lambda it: (it.scaled(), SCALE), client.job(sys.argv[1])).result())
"""


def test_another_program_gets_a_working_copy_of_a_class_unless_it_defines_the_same_one(shared):
    [job] = run(shared, SUBMITS, "2")
    assert run(shared, COLLECTS, job) == ["6", "False", "5", "6", "5"]
    assert run(shared, SUBMITS, "10", job) == ["True", "30", "10"]


SPAWNS = """
import collections, concurrent.futures, multiprocessing, actorsched
{imports}
Pair = collections.namedtuple("Pair", "a b")
def double(n): return Pair(n, FACTOR * n)
def work(method):
    {imports}
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(double, FACTOR).result()
if __name__ == "__main__":
    print(*[it == Pair(2, 4) for it in actorsched.Client().map(work, ["spawn", "forkserver"])])
"""


@pytest.mark.parametrize(
    ("command", "imports"),
    [
        (["tool/train.py"], "from settings import FACTOR"),
        (["-m", "tool.train"], "from .settings import FACTOR"),
    ],
)
def test_a_spawned_child_finds_the_scripts_function(shared, tmp_path, command, imports):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "settings.py").write_text("FACTOR = 2\n")
    (tmp_path / "tool" / "train.py").write_text(SPAWNS.format(imports=imports))
    assert python(shared, *command, cwd=tmp_path) == ["True", "True"]


UNGUARDED = """
import actorsched, multiprocessing
assert actorsched.current_job() is None
def work():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(abs, [-1]).get(30)
print(actorsched.Client().submit(work).result())
"""


def test_a_spawned_child_does_not_run_a_script_that_has_no_guard(shared, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    assert python(shared, "script.py", cwd=tmp_path) == ["1"]
    with open(tmp_path / "script.py") as file:
        assert python(shared, "-", stdin=file) == ["1"]


NOTEBOOK = """
import actorsched, inspect, linecache, traceback
CELL = '''RATE = 2

def scaled(x):
    return RATE / x

def source():
    return inspect.getsource(scaled)
'''
linecache.cache["/cells/1.py"] = len(CELL), None, CELL.splitlines(True), "/cells/1.py"
exec(compile(CELL, "/cells/1.py", "exec"))
client = actorsched.Client()
print(client.submit(source).result() == source())
def fail():
    try:
        scaled(0)
    except ZeroDivisionError:
        return traceback.format_exc()
print("return RATE / x" in client.submit(fail).result())
"""


def test_the_source_of_a_notebooks_function_comes_with_it(shared):
    assert run(shared, NOTEBOOK) == ["True", "True"]


WRITES = """
import actorsched, logging
logging.basicConfig(filename="run.log", level=logging.INFO, format="%(levelname)s:%(message)s")
log, ROWS = logging.getLogger("train"), open("rows", "a")
def work(n):
    log.info("named")
    log.debug("hidden")
    print(n, file=ROWS)
def own_setup():
    logging.basicConfig(filename="own.log", format="%(message)s")
    logging.warning("own")
client = actorsched.Client()
ROWS.write("first\\n")
for call in (work, 1), (lambda: logging.info("root"),), (own_setup,):
    client.submit(*call).result()
print(open("run.log").read(), open("rows").read(), open("own.log").read())
"""


def test_a_call_writes_to_the_scripts_log_and_to_a_file_that_it_appends_to(shared, tmp_path):
    assert python(shared, "-c", WRITES, cwd=tmp_path) == ["INFO:named", "INFO:root", "first", "1", "own"]


LOGS = """
import actorsched, logging, logging.handlers, pathlib
pathlib.Path("model.py").write_text("import logging\\ndef fit(): logging.getLogger(__name__).info('module')")
import model
logging.basicConfig(filename="main.log", level=logging.INFO, format="%(message)s")
rotated = logging.getLogger("rotated")
rotated.addHandler(logging.handlers.RotatingFileHandler("rotated.log", maxBytes=1 << 20))
rotated.propagate = False
def per_run():
    logging.getLogger("run").addHandler(logging.FileHandler("run.log"))
    logging.getLogger("run").info("added")
for call in model.fit, per_run, lambda: rotated.info("rotating"):
    actorsched.Client().submit(call).result()
print(*(open(f"{name}.log").read() for name in ("main", "run", "rotated")))
"""


def test_the_scripts_logging_holds_for_its_modules_and_beside_a_calls_own_handlers(shared, tmp_path):
    assert python(shared, "-c", LOGS, cwd=tmp_path) == ["module", "added", "added", "rotating"]


CONFIGURED = """
import actorsched, pathlib
pathlib.Path("config.py").write_text("cfg, SEEN = {}, []\\ndef rate(): return cfg['rate']")
from config import SEEN, cfg, rate
def work(): return SEEN.append(1) or (cfg["rate"], rate(), len(SEEN))
reusing = actorsched.Client().options(reuse=True)
for cfg["rate"] in 1, 1, 2, 1:
    print(*reusing.submit(work).result(), sep="")
"""


def test_in_a_reused_process_a_modules_object_is_as_each_call_was_sent_it(shared, tmp_path):
    assert python(shared, "-c", CONFIGURED, cwd=tmp_path) == ["111", "112", "221", "111"]


CULPRITS = """
import actorsched, queue, sqlite3, threading
client = actorsched.Client()
DB, PROGRESS, OUT, LARGE = sqlite3.connect(":memory:"), queue.Queue(), open("out", "w"), bytes(1 << 20)
def helper(): return DB
class Holder:
    def __init__(self): self.parts = {"lock": threading.Lock()}
    def query(self): return DB
class Plain:
    def query(self): return DB
try:
    client.submit(%s).result()
except Exception as error:
    print(type(error).__name__, error, *getattr(error, "__notes__", ()))
"""


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            "lambda: helper()",
            "BadInput .* the global 'DB', a Connection .through the global 'helper'.*make it",
        ),
        ("lambda: PROGRESS.put(1)", "BadInput .* the global 'PROGRESS', a Queue.* threads of one process"),
        ("lambda: OUT.write('')", "BadInput .* the global 'OUT'.*/out is open in mode 'w'"),
        ("lambda: client.submit(abs, 1)", "BadInput .*client"),
        ("print, Holder()", r"BadInput argument 1, .* holds a lock at .parts\['lock'\]"),
        ("lambda it: it.query(), Plain()", "NameError .* 'DB' was not sent .* cannot be pickled"),
        ("lambda: globals()['large'.upper()]", "KeyError .* 'LARGE' was not sent .* is large"),
    ],
)
def test_an_error_names_the_global_or_attribute_that_cannot_be_sent(shared, tmp_path, call, words):
    assert re.match(words, " ".join(python(shared, "-c", CULPRITS % call, cwd=tmp_path)))


CHANGES = """
import actorsched, pickle
OPTIONS = {"rate": 1}
class Base:
    sizes = [1]
class Saved(Base):
    version = 1
    def facts(self): return self.version, OPTIONS["rate"], self.sizes[0]
DATA = pickle.dumps(Saved())
for reuse in False, True:
    executor = actorsched.Client().options(reuse=reuse, slots=2)
    for change in "pass", "Saved.version += 1", "OPTIONS['rate'] += 1", "Base.sizes[0] += 1":
        exec(change)
        print(executor.submit(lambda: pickle.loads(DATA).facts()).result() == Saved().facts())
"""


def test_a_class_that_the_call_only_unpickles_is_as_it_was_at_the_submit(shared):
    assert run(shared, CHANGES) == ["True"] * 8


CAUGHT = """
import actorsched, sqlite3
class Diverged(Exception):
    def __init__(self, step): self.step = step
    def where(self): return DB
class Model:
    connection = None
DB = None
def fail():
    global DB
    DB = sqlite3.connect(":memory:")
    raise Diverged(3)
def connect():
    Model.connection = sqlite3.connect(":memory:")
    return Model()
client = actorsched.Client()
error = client.submit(fail).exception()
print(type(error) is Diverged, error.step, DB, client.submit(connect).result().connection)
"""


def test_what_a_call_leaves_in_a_class_or_its_globals_does_not_keep_an_instance_from_coming_back(shared):
    assert run(shared, CAUGHT) == ["True", "3", "None", "None"]


TEST = """
import actorsched, dataclasses, pickle
@dataclasses.dataclass
class Row:
    n: int
def work(row):
    assert row.n == 1
    return pickle.loads(pickle.dumps(Row(2)))
def test_work():
    with actorsched.Client() as client:
        assert client.submit(work, Row(1)).result() == Row(2)
"""


def test_a_test_that_pytest_loaded_from_its_file_can_submit_its_functions(shared, tmp_path):
    for folder in "project/checks", "elsewhere/checks":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "project/checks/test_work.py").write_text(TEST)
    arguments = "-P", "-m", "pytest", "-q", "--import-mode=importlib"
    variables = {"PYTHONPATH": str(tmp_path / "elsewhere"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in " ".join(python(shared, *arguments, cwd=tmp_path / "project", env=variables))
