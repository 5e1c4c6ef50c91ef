"""A function is pickled again whenever anything that it refers to may have changed."""

import pickle

import cloudpickle
import pytest

from actorsched.client.functions.memo import Memo

SCRIPT = """
import math
RATE, TABLE = 1, [1]
def helper(): return RATE
def plain(x=1): return [math.floor(helper() * x) for _ in range(1)][0]
def tabled(): return TABLE[0]
def recursive(n=2): return RATE if not n else recursive(n - 1)
"""


@pytest.fixture(autouse=True)
def like_a_script():
    assert not cloudpickle.list_registry_pickle_by_value()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("plain", "RATE = 5"),
        ("plain", "def helper(): return 5"),
        ("plain", "plain.__defaults__ = (5,)"),
        ("plain", "helper.__code__ = (lambda: 5).__code__"),
        ("tabled", "TABLE[0] = 5"),
        ("recursive", "RATE = 5"),
    ],
)
def test_a_change_reaches_the_next_call(name, change):
    memo, script = Memo(), {"__name__": "__main__"}
    exec(SCRIPT, script)
    before, _ = memo.pickled(script[name])
    assert pickle.loads(before)() == 1
    assert (memo.pickled(script[name])[0] is before) == (name != "tabled")
    exec(change, script)
    assert pickle.loads(memo.pickled(script[name])[0])() == 5
