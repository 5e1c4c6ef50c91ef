"""Code that uses the large libraries gives the same value as a call as it does when the script runs it."""

import tempfile
from pathlib import Path

from tests.functions import comparing


def test_a_call_gives_what_the_script_would_get(cluster, tmp_path):
    cluster.distributor()
    path = Path(__file__).with_name("sent_code.txt")
    # A DataLoader's workers make a socket under $TMPDIR, and a socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        cluster.env["TMPDIR"] = short
        cluster.worker(2)
        found = comparing.differences(cluster, path, tmp_path)
    assert list(found) == list(comparing.samples_in(path))
    assert not any(found.values()), "\n".join(f"{name}: {it}" for name, it in found.items() if it)
