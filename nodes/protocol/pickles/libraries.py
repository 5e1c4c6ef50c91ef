"""What the decorators of some libraries make, or note outside the class that they decorate."""

import contextlib
import copyreg
import io
import sys
from typing import Any

from actorsched.nodes.protocol.pickles import rebuilding

Registration = tuple[Any, ...]  # A function, and what it takes after the class.


def registrations_of(cls: type) -> list[Registration]:
    found: list[Registration] = []
    if (reducer := copyreg.dispatch_table.get(cls)) and reducer.__module__ != "tblib.pickling_support":
        found.append((copyreg.pickle, reducer))
    if entry := getattr(sys.modules.get("jax._src.tree_util"), "_registry", {}).get(cls):
        found.append((register_pytree, entry.to_iter, entry.from_iter))
    return found


def register_pytree(cls: type, flatten: object, unflatten: object) -> None:
    with contextlib.suppress(ValueError):  # An earlier call or a base class has registered it.
        __import__("jax").tree_util.register_pytree_node(cls, flatten, unflatten)


def of_torchscript(value: Any) -> tuple[Any, ...] | None:
    if type(value).__name__ not in ("ScriptFunction", "RecursiveScriptModule") or "torch" not in sys.modules:
        return None
    return torchscript, (value.save_to_buffer(),)


def torchscript(data: bytes) -> object:
    """A function comes back as a module, which is called in the same way."""
    return __import__("torch").jit.load(io.BytesIO(data))


def of_storage(value: Any, met: dict[object, object]) -> Any:
    """A tensor wraps its memory anew for each pickle, so its views would each get a copy of the whole."""
    if type(value).__name__ != "TypedStorage" or "torch" not in sys.modules:
        return None
    first = met.setdefault((value._untyped_storage._cdata, value.dtype), value)
    return value.__reduce_ex__(5) if first is value else (rebuilding.first, (first,))
