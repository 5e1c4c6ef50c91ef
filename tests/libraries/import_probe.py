"""A plain program that does a sample's imports, reports what they did to it, and then runs the sample."""

import ast
import gc
import inspect
import json
import os
import pickle
import random
import sys
import tempfile
import threading
import traceback

import psutil

from actorsched.nodes.worker.functions.preloading import packages
from tests.libraries.package_samples import SAMPLES

BEGIN, END = "/imports-begin", "/imports-end"  # They mark the part of strace's output that counts.


def imports_of(sample):
    body = ast.parse(inspect.getsource(sample)).body[0].body
    return [ast.unparse(it) for it in body if isinstance(it, ast.Import | ast.ImportFrom)]


class WatchedArguments(list):
    def __init__(self, arguments):
        super().__init__(arguments)
        self.readers = set()

    def _read(self):
        self.readers.add(sys._getframe(2).f_globals["__name__"])
        return super().copy()

    def __getitem__(self, index):
        return self._read()[index]

    def __iter__(self):
        return iter(self._read())

    def __len__(self):
        return len(self._read())

    def __contains__(self, item):
        return item in self._read()


def descriptors():
    paths = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return {f"{path}: {os.readlink(path)}" for path in paths if os.path.lexists(path)}


def state_of(generator):
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "initial_seed"):
        return generator.get_state().tolist()
    return pickle.dumps(generator.state)


def generators():
    """Every one in the process. Each of NumPy's generators draws from a BitGenerator."""
    kinds = [random.Random, sys.modules["numpy.random"].BitGenerator]
    kinds += [sys.modules["torch"].Generator] if "torch" in sys.modules else []
    kinds = tuple(kinds)
    found = {id(it): it for it in gc.get_referents(*gc.get_objects()) if issubclass(type(it), kinds)}
    for it in gc.get_objects():
        if type(it) is tempfile._RandomNameSequence:  # It notices a fork by itself.
            found.pop(id(getattr(it, "_rng", None)), None)
    return [it for it in found.values() if not isinstance(it, random.SystemRandom)]


def name_of(generator):
    for module_name, module in list(sys.modules.items()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is generator:
                return f"{module_name}.{name}"
    return type(generator).__name__


def generators_that_forks_share():
    before = [(it, state_of(it)) for it in generators()]
    assert len(before) >= 2, "the global generators of `random` and NumPy were not found"
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            packages.reseed()
            os.write(writer, json.dumps([name_of(it) for it, old in before if state_of(it) == old]).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    os.waitpid(pid, 0)
    with open(reader) as answer:
        return sorted(json.load(answer))


def main(sample):
    statements, open_before = imports_of(sample), descriptors()
    sys.argv = arguments = WatchedArguments(sys.argv)
    os.access(BEGIN, os.F_OK)
    import numpy.random

    watched = {"numpy": numpy.random.get_bit_generator()}
    if "import torch" in statements:
        import torch

        watched["torch"] = torch.default_generator
    states = {name: state_of(it) for name, it in watched.items()}
    for statement in statements:
        exec(statement, {})
    packages.warm_up()
    os.access(END, os.F_OK)
    effects = {
        "threads": [it.name for it in threading.enumerate() if it is not threading.main_thread()],
        "children": [it.cmdline() for it in psutil.Process().children()],
        "descriptors": sorted(descriptors() - open_before),
        "draws from": [name for name, it in watched.items() if state_of(it) != states[name]],
        "readers of sys.argv": sorted(arguments.readers),
        "generators that forks share": generators_that_forks_share(),
    }
    report = {"effects": effects, "settings files": packages.settings_files()}
    print(json.dumps(report | {"values": sample()["values"]}))


if __name__ == "__main__":
    main(SAMPLES[sys.argv[1]])
