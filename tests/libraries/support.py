import importlib.util
from pathlib import Path

from tests.harness import require

STARTUP = str(Path(__file__).with_name("startup"))
PATIENCE = 200  # Seconds. Only a hang takes this long.


def require_libraries(*names):
    for name in names:
        require(importlib.util.find_spec(name), f"{name}, which `make test-libraries` installs")
