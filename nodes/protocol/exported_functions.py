"""Functions that are exported from bash, such as `module`. Only bash takes them: dash drops them."""

import os
from collections.abc import Iterable

from actorsched.nodes.protocol.shell import SH


def shell_for(variables: Iterable[bytes]) -> tuple[str, str]:
    """The words before a script, for a job with variables of these names."""
    if any(name.startswith(b"BASH_FUNC_") for name in variables):
        return "/bin/bash" if os.path.exists("/bin/bash") else "bash", "-c"
    return SH
