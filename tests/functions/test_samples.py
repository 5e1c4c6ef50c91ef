"""Ordinary code gives the same value as a call as it does when the script runs it."""

from pathlib import Path

import pytest

from tests.functions import comparing

FILES = sorted(Path(__file__).with_name("samples").glob("*.txt"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_call_gives_what_the_script_would_get(shared, tmp_path, path):
    found = comparing.differences(shared, path, tmp_path)
    assert list(found) == list(comparing.samples_in(path))
    assert not any(found.values()), "\n".join(f"{name}: {it}" for name, it in found.items() if it)
