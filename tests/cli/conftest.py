import pytest

from tests.harness import shared_cluster

pytest.register_assert_rewrite("tests.cli.support")


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with shared_cluster(tmp_path_factory.mktemp("shared"), slots=4) as cluster:
        yield cluster


@pytest.fixture
def shared(_shared_cluster, tmp_path):
    """A cluster with four slots that other tests have used, and an empty folder to work in."""
    _shared_cluster.work = tmp_path
    return _shared_cluster
