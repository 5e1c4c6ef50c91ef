"""`torch._dynamo`, which PyTorch imports when the first optimizer is made. That takes over a second.

It is the one module that is preloaded though a call imports it only after its function has begun. That
differs only if the function first sets a variable that the module reads. A function that is seen to do so
does without, and one that does so unforeseen is stopped right there and runs again.
"""

import builtins
import os
import posix
import re
import sys
from collections.abc import Callable, Collection, Mapping
from types import CodeType
from typing import Any

from actorsched.nodes.worker.functions.preloading.trace import covers

MODULE, PACKAGE = "torch._dynamo", "torch"
# tests/libraries/test_fork_safety.py checks that the import reads no other variable.
READS = re.compile(
    rb"(?!TORCH_HOME$|PYTORCH_(CUDA_)?ALLOC_CONF$)"
    rb"((PY)?TORCH|TRITON|INDUCTOR|AOT|PT2_|CUTLASS|CUTEDSL|SYMPY|MPMATH|SAGE_|PARTITIONER_|_?PYTHON[_U]"
    rb"|ENABLE_\w*TMA|DUMP_AOTI|FAKE_ALLOW|LOG_AUTOTUNE|LOG_TLPARSE|UNSAFE_SKIP"
    rb"|(CI|CXX|HOME|LNAME|LOGNAME|USER|USERNAME|TEMP|TMP|TMPDIR)$)"
)
_SETS = b"TORCHINDUCTOR_CACHE_DIR"


def has_changed_its_variables(before: Mapping[bytes, bytes]) -> bool:
    changed = {name for name, _ in posix.environ.items() ^ before.items()}
    if _SETS not in before and posix.environ.get(_SETS, b"").rpartition(b"/")[2].startswith(
        b"torchinductor_"
    ):
        changed.discard(_SETS)  # The import itself has set that.
    return any(map(READS.match, changed))


def may_add(
    names: Collection[str], held: Collection[str], entry: CodeType | None, variables: Mapping[bytes, bytes]
) -> bool:
    """For a call that has imported these names, which left the variables so, and is about to run `entry`."""
    if not covers(names, [PACKAGE]) or covers(names, [MODULE]):
        return False
    if MODULE in sys.modules and MODULE not in held:  # It came with another package, such as Lightning.
        return False
    words = [
        constant.encode()
        for constant in (entry.co_consts if entry else ())
        if type(constant) is str and constant.isascii()
    ]
    return not any(map(READS.match, words)) and not has_changed_its_variables(variables)


class VariableWatch:
    """Watches the variables from now until the call would have imported the module by itself."""

    def __init__(self, on_set: Callable[[str], None]) -> None:
        self._on_set, self._pid = on_set, os.getpid()
        self._usual: dict[str, Any] = {"__import__": builtins.__import__}
        self._usual |= {"putenv": os.putenv, "unsetenv": os.unsetenv}  # `os.environ` calls these two.
        builtins.__import__, os.putenv, os.unsetenv = self._import, self._putenv, self._unsetenv

    def end(self) -> None:
        self._pid = 0
        for name, usual in self._usual.items():
            module = builtins if name == "__import__" else os
            if (
                getattr(getattr(module, name), "__self__", None) is self
            ):  # Or a hook has been put around ours.
                setattr(module, name, usual)

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if name.startswith(MODULE):
            self.end()
        return self._usual["__import__"](name, *args, **kwargs)

    def _putenv(self, name: Any, value: Any) -> None:
        self._check(os.fsencode(name), os.fsencode(value))
        self._usual["putenv"](name, value)

    def _unsetenv(self, name: Any) -> None:
        self._check(os.fsencode(name), None)
        self._usual["unsetenv"](name)

    def _check(self, name: bytes, value: bytes | None) -> None:
        if self._pid == os.getpid() and READS.match(name) and posix.environ.get(name) != value:
            self._on_set(os.fsdecode(name))
