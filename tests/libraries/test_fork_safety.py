"""Every package that is preloaded unasked behaves in a fork as it does in a program that imports it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from actorsched import Client
from actorsched.nodes.worker.functions.preloading import packages
from tests.harness import require_program
from tests.libraries import import_probe, package_samples
from tests.libraries.package_samples import SAMPLES
from tests.libraries.support import PATIENCE, STARTUP, require_libraries

ROOT = Path(__file__).parents[2]
STRACE = "strace", "--follow-forks", "--seccomp-bpf", "--trace=%file", "--decode-fds=path", "--output"
# Folders whose files are all read can show that only if they hold some.
USERS_FILES = {
    "home/.config/fsspec/conf.json": "{}",
    "home/.config/matplotlib/stylelib/paper.mplstyle": "font.size: 8",
}
# Fonts are listed only to fill a cache. The others are made absolute, and not read.
NO_SETTINGS = re.compile(r".*font.*|work/(_classes\.py|_ops\.py|src)")
JAX_DRAWS = {"draws from": ["numpy"]}  # test_settings.py shows that a seeded module does not notice.
EXPECTED_EFFECTS = {
    "jax": JAX_DRAWS,
    "optax": JAX_DRAWS,
    # The defaults of two private classes, to which the estimators always give a generator of their own.
    "sklearn": {"generators that forks share": ["MT19937", "PCG64"]},
}


@pytest.fixture(scope="module", autouse=True)
def samples_are_sent_whole():
    cloudpickle.register_pickle_by_value(package_samples)
    yield
    cloudpickle.unregister_pickle_by_value(package_samples)


def test_every_safe_package_has_a_sample():
    assert sorted(SAMPLES) == sorted(packages.SAFE)


def probe(name, user, variables):
    """What importing it does in a plain program, and the values that the sample then gives."""
    log = user.with_name("strace")
    command = [*STRACE, log, sys.executable, "-P", "-m", import_probe.__name__, name]
    output = subprocess.check_output(command, env=os.environ | variables | {"PYTHONPATH": str(ROOT)})
    report = json.loads(output.splitlines()[-1])
    calls = log.read_text().partition(import_probe.BEGIN)[2].partition(import_probe.END)[0]
    named = re.findall(r'^\d+ +(\w+)\((?:\w+<([^>]*)>, )?"([^"]+)"', calls, re.MULTILINE)
    assert any(f"/{name}" in path for *_, path in named)
    known = {Path(it).absolute() for it in report["settings files"]}
    known |= {(user / it).parent for it in USERS_FILES if user / it in known}
    files = set()
    for call, *parts in named:
        path = Path(os.path.abspath(os.path.join(*parts)))
        if user in path.parents and path not in known and (call.startswith("open") or not path.is_dir()):
            files.add(str(path.relative_to(user)))
    unknown = sorted(it for it in files if not NO_SETTINGS.fullmatch(it))
    return report["effects"] | {"files that are not watched": unknown}, report["values"]


@pytest.mark.timeout(3 * PATIENCE)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_package_is_safe_to_preload(shared, tmp_path, monkeypatch, name):
    require_libraries(name)
    require_program("strace")
    user = tmp_path / "user"
    for path, text in USERS_FILES.items():
        (user / path).parent.mkdir(parents=True)
        (user / path).write_text(text)
    (user / "work").mkdir()
    monkeypatch.chdir(user / "work")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    variables = {"HOME": str(user / "home"), "XDG_CACHE_HOME": str(shared.tmp), "PYTHONPATH": STARTUP}
    effects, values = probe(name, user, variables)
    assert {kind: found for kind, found in effects.items() if found} == EXPECTED_EFFECTS.get(name, {})

    with Client(shared.folder) as client:
        ways = {}, {"slots": 2}, {"slots": 2}, {"slots": 2, "preload": False}
        executor = client.options(env=variables, time=PATIENCE)
        reports = [executor.options(**way).submit(SAMPLES[name]).result() for way in ways]
    assert [name in it["inherited"] for it in reports] == [True, True, True, False]
    assert [it["values"] for it in reports] == [values] * 4
    for draws in zip(*(it["unseeded"] for it in reports), strict=True):
        assert len(set(draws)) == 4
