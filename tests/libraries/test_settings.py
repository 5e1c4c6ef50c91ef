"""What a user sets before importing a real library is heeded, though the library is preloaded."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.libraries.support import require_libraries

pytestmark = pytest.mark.usefixtures("like_a_script")


def is_preloaded(name):
    return name in sys.modules["sitecustomize"].inherited


def test_a_matplotlibrc_is_read_and_read_again_after_an_edit(client):
    def line_width():
        import matplotlib

        return matplotlib.rcParams["lines.linewidth"], is_preloaded("matplotlib")

    require_libraries("matplotlib")
    assert client.submit(line_width).result() == (1.5, True)
    for width in 3, 4.5:
        Path("matplotlibrc").write_text(f"lines.linewidth: {width}")
        assert client.submit(line_width).result() == (width, True)
    Path("matplotlibrc").unlink()
    assert client.submit(line_width).result() == (1.5, True)


def test_so_is_numbas_file(client):
    def cache_size():
        import numba

        return numba.config.FUNCTION_CACHE_SIZE, is_preloaded("numba")

    require_libraries("numba", "yaml")
    for number in 1, 2:
        Path(".numba_config.yaml").write_text(f"function_cache_size: {number}")
        assert client.submit(cache_size).result() == (number, True)


def test_a_seed_that_is_set_before_jax_is_imported_gives_the_numbers_of_a_plain_program(client, monkeypatch):
    """The import draws one number from NumPy's global generator."""

    def draw():
        import seeded

        return seeded.np.random.rand()

    require_libraries("jax")
    Path("seeded.py").write_text("import numpy as np\nnp.random.seed(7)\nimport jax\n")
    monkeypatch.syspath_prepend(Path.cwd())
    program = [sys.executable, "-c", "import seeded; print(seeded.np.random.rand())"]
    expected = float(subprocess.check_output(program))
    assert [client.submit(draw).result() for _ in range(3)] == [expected] * 3
