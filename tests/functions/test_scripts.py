"""What goes wrong when functions and classes are sent whole, as those of a script or notebook are."""

import sys


def run(cluster, script):
    output, errors = cluster.spawn(program=[sys.executable, "-c", script]).communicate()
    assert errors == ""
    return output.split()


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
