import pytest

from actorsched import Client
from tests.harness import MARK, shared_cluster

pytest.register_assert_rewrite("tests.client.support")


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with shared_cluster(tmp_path_factory.mktemp("shared"), slots=2) as cluster:
        yield cluster


@pytest.fixture
def shared(_shared, monkeypatch, tmp_path):
    """Like `running`, but one for all the tests of a file. A test leaves no job unfinished in it."""
    monkeypatch.delenv("ACTORSCHED_JOIN", raising=False)
    for name in "ACTORSCHED_DIR", MARK:
        monkeypatch.setenv(name, _shared.variables[name])
    monkeypatch.chdir(tmp_path)
    return _shared


@pytest.fixture
def client(shared):
    client = Client()
    yield client
    for job in client._backend.own_unfinished():  # So that a failed test does not hang.
        job.cancel()
    client.shutdown()
