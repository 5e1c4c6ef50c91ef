"""The manual says what is so."""

import re
import subprocess
import sys
from pathlib import Path

from actorsched import actors
from tests.actors.support import PATIENCE

MANUAL = (Path(__file__).parents[2] / "docs" / "actors.md").read_text()


def test_the_example_prints_what_the_manual_shows():
    [code] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    [shown] = re.findall(r"```text\n(.*?)```", MANUAL, re.DOTALL)
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE)
    assert (ran.returncode, ran.stdout) == (0, shown), ran.stderr


def test_the_manual_names_everything_that_the_package_exports():
    assert [name for name in actors.__all__ if not re.search(rf"`{name}\b", MANUAL)] == []
