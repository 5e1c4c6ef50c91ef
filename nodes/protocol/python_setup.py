"""How the submitter's Python is set up. It travels with the environment, so that it is sent once."""

import os
from collections.abc import Sequence
from typing import NamedTuple

IMPORTS_VARIABLE = b"ACTORSCHED_PYTHON"  # `Imports`, as a JSON list.
STANDARD_FOLDERS = (_standard := os.path.dirname(os.__file__)), os.path.join(_standard, "lib-dynload")
STANDARD_LIBRARY = ""  # Stands for those in `Imports.path`, whose other entries are absolute.


class Imports(NamedTuple):
    """Stored with each environment, so a new field goes last and has a default."""

    path: Sequence[str]
    preload: Sequence[str]
    client: str  # Imported modules are not shared between clients, since they may have been edited since.
