"""What a worker downloads before a call can start."""

import os


def test_the_worker_keeps_a_bounded_number_of_inputs(client, shared):
    arguments = [os.urandom(5000) for _ in range(600)]
    assert list(client.options(reuse=True).map(len, arguments)) == [5000] * 600
    assert 0 < len(list(shared.tmp.glob("*/inputs/*"))) <= 512
