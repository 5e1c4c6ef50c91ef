"""`torch._dynamo` is preloaded for a function that makes an optimizer, and the function cannot tell."""

import json
import os
import subprocess
import sys

import pytest

from actorsched.nodes.worker.functions.preloading import first_use
from tests.libraries.support import require_libraries

pytestmark = pytest.mark.usefixtures("like_a_script")
RECORDER = """
import json, os, torch
read, usual, before = set(), type(os.environ).__getitem__, dict(os.environ)
type(os.environ).__getitem__ = lambda self, name: read.add(os.fsdecode(name)) or usual(self, name)
import torch._dynamo
print(json.dumps([sorted(read), sorted({name for name, _ in os.environ.items() ^ before.items()})]))
"""


@pytest.fixture(autouse=True)
def has_torch():
    require_libraries("torch")


def test_its_import_reads_and_sets_only_the_variables_that_are_watched():
    read, written = json.loads(subprocess.check_output([sys.executable, "-c", RECORDER]))
    assert "TORCH_COMPILE_DISABLE" in read
    assert [name for name in read if not first_use.READS.match(name.encode())] == []
    assert written == ["TORCHINDUCTOR_CACHE_DIR"]


def step(torch):
    """Whether the module was preloaded, whether it has seen the variable, and which attempt this is."""
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight], 0.5).step()
    assert weight.item() == 0.5
    was_preloaded = first_use.MODULE in sys.modules["sitecustomize"].inherited
    return was_preloaded, torch._dynamo.config.disable, int(os.environ["ACTORSCHED_ATTEMPT"])


def disable():
    os.environ["TORCH_COMPILE_DISABLE"] = os.environ["TORCHDYNAMO_DISABLE"] = "1"


def in_turn(executor, function, *arguments):
    return [executor.submit(function, argument).result() for argument in arguments]


def test_it_is_preloaded_once_a_call_has_made_an_optimizer(client):
    def train(_):
        import torch

        return step(torch)

    assert in_turn(client, train, 1) == [(False, False, 1)]
    assert list(client.map(train, range(4))) == [(True, False, 1)] * 4


def test_a_function_that_always_sets_a_variable_does_without(client):
    def always(_):
        import torch

        os.environ["TORCH_COMPILE_DISABLE"] = os.environ["TORCHDYNAMO_DISABLE"] = "1"
        return step(torch)

    assert in_turn(client, always, 1, 2) == [(False, True, 1)] * 2


def sometimes(is_disabled):
    import torch

    if is_disabled:
        disable()
    return step(torch)


def test_a_function_that_sets_one_unforeseen_runs_again(client):
    results = in_turn(client, sometimes, False, False, True)
    assert results == [(False, False, 1), (True, False, 1), (False, True, 2)]


def test_a_call_that_may_run_only_once_is_never_stopped(client):
    def counted(is_disabled):
        import torch

        with open("starts", "a") as file:
            file.write("x")
        if is_disabled:
            disable()
        return step(torch)

    assert in_turn(client, counted, False, False)[1] == (True, False, 1)
    assert in_turn(client.options(once=True), counted, True) == [(False, True, 1)]
    assert os.path.getsize("starts") == 3


def test_a_variable_that_is_set_after_the_optimizer_was_made_stops_nothing(client):
    def afterwards(is_disabled):
        import torch

        result = step(torch)
        if is_disabled:
            disable()
        return result

    assert in_turn(client, afterwards, False, True) == [(False, False, 1), (True, False, 1)]
