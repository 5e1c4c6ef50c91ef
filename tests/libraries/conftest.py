import sys

import cloudpickle
import pytest

from actorsched import Client
from tests.harness import shared_cluster
from tests.libraries.support import STARTUP


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One cluster, with a worker named w1 with two slots, for the tests that do it no harm."""
    with shared_cluster(tmp_path_factory.mktemp("shared"), slots=2) as cluster:
        yield cluster


@pytest.fixture
def client(shared, tmp_path, monkeypatch):
    """Its calls can ask `sitecustomize` what was preloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", STARTUP)
    client = Client(shared.folder)
    yield client
    shared.ask("cancel", "--all")  # So that a failed test does not hang.
    client.shutdown()


@pytest.fixture
def like_a_script(request):
    """A test's functions are sent whole, as those of a script or notebook are."""
    module = sys.modules[request.module.__name__]
    cloudpickle.register_pickle_by_value(module)
    yield
    cloudpickle.unregister_pickle_by_value(module)
