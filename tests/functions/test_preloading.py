"""A call's packages are imported once, in its template, and the call cannot tell.

NumPy reads SETTING once, when it is imported, so it shows with which variables that happened.
"""

import builtins
import functools
import os
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import numpy
import psutil
import pytest

from actorsched import Client, JobFailed
from actorsched.nodes.worker.functions.templates import MOST_IDLE
from tests.harness import until

SETTING = "NUMPY_MADVISE_HUGEPAGE"
LOOK = """
def look(*_):
    import os, sys
    core = sys.modules.get("numpy._core.multiarray")
    with open(f"/proc/{os.getppid()}/maps") as maps:
        return "/numpy/" in maps.read(), core and core._get_madvise_hugepage()
"""
COUNTED = "with open('imports', 'a') as file: file.write('x')\n"
PRELOADED, PRELOADED_WITH_IT_OFF = (True, True), (True, False)
IMPORTED, IMPORTED_WITH_IT_OFF, ABSENT = (False, True), (False, False), (False, None)

exec(LOOK)
look = globals()["look"]


@pytest.fixture(autouse=True)
def importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(SETTING, "1")


def write(path, source):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(source))


class Named:
    """Is pickled as a module's function is, without the module being imported here."""

    def __init__(self, module, name="look"):
        self.module, self.__name__ = module, name

    def __call__(self):
        raise NotImplementedError

    def __reduce__(self):
        return getattr, (_Module(self.module), self.__name__)


class _Module:
    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        return eval, (f"__import__({self.name!r}, fromlist=['_'])",)


def in_turn(executor, function, *arguments):
    return [executor.submit(function, argument).result() for argument in arguments or range(3)]


def at_the_top(_):
    """A docstring is no statement."""
    import json  # noqa: F401

    from numpy import linalg  # noqa: F401

    return look()


def as_a_global(_):
    return numpy.ones(1).all() and look()


class Callable:
    def __call__(self, _):
        import numpy  # noqa: F401

        return look()


async def awaited(_):
    import numpy  # noqa: F401

    return look()


def announced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        print(function.__name__)
        return function(*args, **kwargs)

    return wrapper


WRAPPED = [functools.partial(at_the_top), lambda n: at_the_top([n + 1]), announced(at_the_top)]


@pytest.mark.parametrize("function", [at_the_top, as_a_global, Callable(), awaited, *WRAPPED])
def test_even_the_first_call_finds_its_package_preloaded(client, function):
    assert in_turn(client, function) == [PRELOADED] * 3


def test_arguments_results_of_other_jobs_and_chunks_count_too(client):
    assert client.submit(look, numpy.ones(2)).result() == PRELOADED
    assert client.submit(look, client.submit(numpy.ones, 2)).result() == PRELOADED
    assert list(client.map(at_the_top, range(4), chunksize=2)) == [PRELOADED] * 4


def test_each_call_still_has_a_process_of_its_own_and_all_share_one_template(client):
    def mark(_):
        import numpy

        marked, numpy.marked = hasattr(numpy, "marked"), True
        return marked, os.getpid(), os.getppid()

    marks, pids, templates = zip(*client.map(mark, range(8)), strict=True)
    assert (set(marks), len(set(pids)), len(set(templates))) == ({False}, 8, 1)


def test_preload_false_turns_it_off(client):
    assert in_turn(client.options(preload=False), at_the_top) == [IMPORTED] * 3


def test_a_call_never_finds_what_only_another_imports(client):
    same_name = client.options(name="same")
    assert in_turn(same_name, at_the_top, 1) == [PRELOADED]
    assert in_turn(same_name, look, 1, numpy.ones(1), 1) == [ABSENT, PRELOADED, ABSENT]


def test_a_function_that_sets_a_variable_before_its_import_is_heeded(client):
    def sets(value):
        if value is not None:
            os.environ[SETTING] = value
        import numpy  # noqa: F401

        return look()

    assert in_turn(client, at_the_top, 1) == [PRELOADED]
    assert in_turn(client, sets, None, None, "0", "1") == [IMPORTED, IMPORTED, IMPORTED_WITH_IT_OFF, IMPORTED]


def test_a_package_is_found_through_the_users_modules_which_run_once_in_every_call(client):
    write("lab/__init__.py", "from .model import look")
    write("lab/model.py", '"""A model."""\nimport os\nfrom . import data\n' + LOOK)
    write("lab/data.py", "import numpy as np\n" + COUNTED)
    assert in_turn(client, Named("lab")) == [PRELOADED] * 3
    assert Path("imports").read_text() == "xxx"


def test_what_a_module_imports_after_other_work_is_preloaded_from_the_second_call(client):
    write("model.py", COUNTED + "import numpy\n" + LOOK)
    calls = [functools.partial(Named("model"), n) for n in range(3)]  # No two are pickled alike.
    assert [client.submit(call).result() for call in calls] == [IMPORTED, PRELOADED, PRELOADED]
    assert Path("imports").read_text() == "xxx"


def test_a_module_that_sets_a_variable_gets_a_template_that_imported_with_it(client):
    write("model.py", COUNTED + f"import os\nbefore = os.environ[{SETTING!r}]\n"
          f"os.environ[{SETTING!r}] = '0'\nimport numpy\nassert before == '1'\n" + LOOK)  # fmt: skip
    assert in_turn(client, at_the_top, 1) == [PRELOADED]
    assert in_turn(client, Named("model")) == [IMPORTED_WITH_IT_OFF, *[PRELOADED_WITH_IT_OFF] * 2]
    assert Path("imports").read_text() == "xxx"


@pytest.mark.parametrize(
    "first",
    [
        f"import os; os.putenv({SETTING!r}, '01')",
        "import os; os.chdir('/')",
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
        "import sys, importlib.machinery as m; sys.meta_path.insert(0, m.BuiltinImporter)",
        "import warnings; warnings.simplefilter('error', FutureWarning)",
        "import sys; sys.modules['yaml'] = None",
        "import importlib; importlib.import_module('numpy')",
    ],
)
def test_nothing_is_preloaded_past_a_change_that_a_template_cannot_repeat(client, first):
    if "affinity" in first and len(os.sched_getaffinity(0)) == 1:
        pytest.skip("one core cannot be narrowed")
    write("model.py", f"{first}\nimport numpy\n{LOOK}")
    assert in_turn(client, Named("model")) == [IMPORTED] * 3


def test_an_edit_that_sets_a_variable_is_heeded_at_once(client):
    write("model.py", COUNTED + "import numpy\n" + LOOK)
    assert in_turn(client, Named("model"), 1, 2)[1] == PRELOADED
    write("model.py", COUNTED + f"import os; os.environ[{SETTING!r}] = '0'\nimport numpy\n" + LOOK)
    assert in_turn(client, Named("model"), 1, 2) == [IMPORTED_WITH_IT_OFF, PRELOADED_WITH_IT_OFF]
    write("model.py", COUNTED + LOOK)
    assert in_turn(client, Named("model"), 1) == [ABSENT]
    assert Path("imports").read_text() == "x" * 5


def test_a_module_whose_variable_comes_from_a_file_is_heeded_each_time_in_one_attempt(client):
    write("model.py", COUNTED + f"import os; os.environ[{SETTING!r}] = open('env').read()\nimport numpy\n"
          + LOOK + "def both(_): return look()[1], os.environ['ACTORSCHED_ATTEMPT']")  # fmt: skip
    for value in "11001010":
        write("env", value)
        assert client.options(once=True).submit(Named("model", "both"), 0).result() == (value == "1", "1")
    assert Path("imports").read_text() == "x" * 9  # The one wrong guess is not repeated.


def test_a_module_that_refuses_to_come_after_a_package_does_not(client):
    write("site-packages/picky.py", "import sys\nif 'numpy' in sys.modules: raise ImportError('me first')")
    write("model.py", "import picky\nimport numpy\n" + LOOK)
    sys.path.append(os.path.abspath("site-packages"))
    assert in_turn(client, Named("model"), *range(4)) == [IMPORTED] * 4


def test_a_package_of_the_users_own_with_a_safe_name_is_not_preloaded(client):
    write("numpy.py", COUNTED)
    write(
        "vendored/model.py", "import sys; sys.path.insert(0, 'copies')\nimport pandas\nwhere = pandas.where"
    )
    write("copies/pandas.py", "def where(_): return 'the copy'")
    sys.path.append(os.path.abspath("vendored"))
    in_turn(client, Callable())
    assert Path("imports").read_text() == "xxx"
    assert in_turn(client, Named("model", "where")) == ["the copy"] * 3


def test_calls_draw_different_numbers_unless_they_set_a_seed(client):
    def draw(_):
        import random

        import numpy

        return numpy.random.rand(), numpy.random.default_rng().random(), random.random()

    assert len({number for numbers in client.map(draw, range(6)) for number in numbers}) == 18
    write("seeded.py", "import numpy\nnumpy.random.seed(7)\ndef draw(_): return numpy.random.rand()")
    assert in_turn(client, Named("seeded", "draw")) == [numpy.random.RandomState(7).rand()] * 3


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Writes a package with a safe name, for what no real one on the list does."""
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    (tmp_path / "site-packages").mkdir()
    return lambda source: write(
        tmp_path / "site-packages/networkx.py", f"import os; pid = os.getpid()\n{source}"
    )


def is_preloaded(_):
    import networkx

    return networkx.pid != os.getpid(), os.environ["ACTORSCHED_ATTEMPT"]


def test_a_seed_that_is_set_before_an_import_which_draws_gives_the_same_numbers(client, installed):
    installed("import random; random.random()")
    write("seeded.py", "import random; random.seed(7)\nimport networkx\ndraw = lambda _: random.random()")
    assert in_turn(client, is_preloaded, 1) == [(True, "1")]
    assert in_turn(client, Named("seeded", "draw")) == [0.15084917392450192] * 3


def test_the_same_holds_for_numpys_generator_and_a_seed_costs_no_other_import_its_preloading(
    client, installed
):
    installed("import numpy; numpy.random.rand()")
    seed, draw = "import numpy; numpy.random.seed(7)\n", "draw = lambda _: numpy.random.rand()"
    write("before.py", f"{seed}import networkx\n{draw}")
    write("after.py", f"{COUNTED}import networkx\n{seed}import numpy.linalg\n{LOOK}")
    assert in_turn(client, is_preloaded, 1) == [(True, "1")]
    assert in_turn(client, Named("before", "draw")) == [numpy.random.RandomState(7).rand(2)[1]] * 3
    assert in_turn(client, Named("after")) == [IMPORTED, PRELOADED, PRELOADED]
    assert Path("imports").read_text() == "xxx"


@pytest.mark.parametrize(
    "source",
    [
        "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()",
        "if 'ACTORSCHED_JOB_ID' not in os.environ: raise RuntimeError",
        "if 'ACTORSCHED_JOB_ID' not in os.environ: os.abort()",
    ],
)
def test_a_package_that_a_template_cannot_import_is_left_to_the_calls(client, installed, source):
    installed(source)
    assert in_turn(client, is_preloaded) == [(False, "1")] * 3
    assert in_turn(client, at_the_top, 1) == [PRELOADED]


def test_a_package_that_is_installed_anew_is_imported_anew(client, installed):
    def version(_):
        import networkx

        return networkx.version, networkx.pid != os.getpid()

    for number in 1, 22:
        Path("site-packages/networkx.py").unlink(missing_ok=True)
        installed(f"version = {number}")
        assert in_turn(client, version, 1, 2) == [(number, True)] * 2


def test_a_settings_file_is_read_from_the_calls_folder_and_read_again_after_an_edit(client, installed):
    def style(_):
        import networkx

        return networkx.style, networkx.pid != os.getpid()

    installed("style = os.path.exists('matplotlibrc') and open('matplotlibrc').read()")
    assert in_turn(client, style, 1) == [(False, True)]
    for text in "a", "bb":
        write("matplotlibrc", text)
        assert in_turn(client, style, 1) == [(text, True)]


def test_a_failed_import_at_the_top_runs_once_and_is_the_functions_own_error(client):
    def train():
        import broken  # noqa: F401
        import numpy  # noqa: F401

    def with_fallback():
        try:
            import numpy.nothing.here  # noqa: F401
        except ImportError:
            return builtins.__import__.__name__

    write("broken.py", COUNTED + "raise ValueError('no data')")
    error = client.submit(train).exception()
    assert repr(error) == "ValueError('no data')" and Path("imports").read_text() == "x"
    assert [it.name for it in traceback.extract_tb(error.__traceback__)][-2:] == ["train", "<module>"]
    assert client.submit(with_fallback).result() == "__import__"


def test_a_module_that_does_its_work_when_imported_and_exits_does_it_once(client):
    def run():
        import experiment  # noqa: F401

    write("experiment.py", "import numpy, sys\n" + COUNTED + "sys.exit(3)")
    for _ in range(2):
        with pytest.raises(JobFailed, match=r"sys\.exit\(3\)"):
            client.submit(run).result()
    assert Path("imports").read_text() == "xx"


def test_an_import_that_fails_inside_a_package_does_not_cost_the_preloading(client):
    def optional(_):
        try:  # noqa: SIM105
            import numpy.nothing.here  # noqa: F401
        except ImportError:
            pass
        return look()

    assert in_turn(client, optional) == [PRELOADED] * 3


def test_several_packages_end_up_in_one_template_which_the_next_program_finds(shared):
    script = """
import os, actorsched
def work(_):
    import numpy.linalg, scipy.sparse, scipy.linalg
    return os.getppid()
with actorsched.Client() as client:
    print(*set(client.map(work, range(4))))
"""
    options = {"env": shared.env | {"UNIQUE": "several"}, "cwd": shared.work, "text": True}
    first, second = (subprocess.check_output([sys.executable, "-c", script, it], **options) for it in "ab")
    assert first == second and len(first.split()) == 1


def with_numpy(_):
    import numpy  # noqa: F401

    return os.getppid(), "pandas" in sys.modules


def with_pandas(_):
    import pandas  # noqa: F401

    return os.getppid(), "numpy" in sys.modules


def test_a_template_goes_on_to_a_package_that_builds_on_its_own_and_another_takes_its_place(client):
    first, _ = client.submit(with_numpy, 0).result()
    assert in_turn(client, with_pandas) == [(first, True)] * 3
    ((second, finds_pandas),) = set(in_turn(client, with_numpy))
    assert second != first and not finds_pandas


def test_a_package_that_does_not_import_what_was_expected_gets_a_template_without_it(client, installed):
    write("site-packages/pandas.py", "")
    first, _ = client.submit(with_numpy, 0).result()
    ((template, finds_numpy),) = set(in_turn(client, with_pandas))
    assert template != first and not finds_numpy


def templates_of(cluster, worker):
    children = psutil.Process(cluster.await_worker(worker)["pid"]).children()
    return {child.pid for child in children if child.status() != psutil.STATUS_ZOMBIE}


def test_idle_templates_are_bounded_in_number_and_in_memory(cluster, installed):
    def large(_):
        import networkx

        return networkx.pid

    cluster.distributor()
    cluster.worker(1, "--memory", "1G", name="w")
    installed("table = b'x' * (100 << 20)")
    with Client() as client:
        for number in range(MOST_IDLE + 4):
            client.options(env={"N": str(number)}).submit(os.getpid).result()
        until(lambda: len(templates_of(cluster, "w")) <= MOST_IDLE + 2, "the oldest to go")
        held = [client.options(env={"M": str(number)}).submit(large, 0).result() for number in range(4)]
        until(lambda: templates_of(cluster, "w").isdisjoint(held[:-1]), "the large ones to go")
        assert client.options(env={"M": "3"}).submit(large, 0).result() == held[-1]
