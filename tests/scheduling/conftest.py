import pytest

from tests.scheduling.bench import Bench


@pytest.fixture
def bench():
    return Bench()
