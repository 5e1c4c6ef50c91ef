"""Where code comes from, and so whether a worker can import it by name."""

import os
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import cloudpickle

_STANDARD = os.path.dirname(os.__file__) + "/"
MAIN_NAMES = "__main__", "__mp_main__"  # The second is the script in a child that multiprocessing spawned.

_search_path: tuple[list[str], str | None] = [], None
_found: dict[str, tuple[ModuleType, bool]] = {}  # Holds for as long as `_search_path` does.
_libraries: dict[str, ModuleType] = {}  # These are taken to stay importable.


def is_importable(name: str) -> bool:
    """Whether importing this name on a worker gives the module that it stands for here."""
    return name not in MAIN_NAMES and not is_registered(name) and _is_found(name)


def can_be_found(name: str) -> bool:
    """As `is_importable`, but also for a module that the user has asked to be sent by value."""
    return name in MAIN_NAMES or _is_found(name)


def is_registered(name: str) -> bool:
    """With `cloudpickle.register_pickle_by_value`."""
    registry = cloudpickle.list_registry_pickle_by_value()
    return bool(registry) and any(name == entry or name.startswith(entry + ".") for entry in registry)


def is_installed(module: object) -> bool:
    """Whether it is a library, and not the user's own code."""
    file = _attribute(module, "__file__")
    return (
        not isinstance(file, str)
        or file.startswith(_STANDARD)
        or "/site-packages/" in file
        or "/dist-packages/" in file
    )


def is_the_users(name: str, module: object) -> bool:
    """Whether it is a module of the user's own, other than the script."""
    return not (is_installed(module) or name in MAIN_NAMES or name.partition(".")[0] == "actorsched")


def kept_by_libraries(kind: type) -> list[object]:
    """The globals of just that type, in all the libraries that have been imported."""
    return [
        value
        for name, module in sys.modules.copy().items()
        if isinstance(module, ModuleType) and name not in MAIN_NAMES and is_installed(module)
        for value in object.__getattribute__(module, "__dict__").copy().values()  # A lazy module stays so.
        if type(value) is kind
    ]


def is_imported_by_name(definition: Any) -> bool:
    """For a function, a class, or a wrapper that has taken a function's name."""
    module = getattr(definition, "__module__", None)
    return isinstance(module, str) and is_at_home(definition) and is_importable(module)


def module_name(value: Any) -> str:
    """A module's own, or that of the module which defines a function or class."""
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__)


def is_at_home(definition: Any) -> bool:
    """Whether `pickle` would find it by its name."""
    found: object = sys.modules.get(definition.__module__)
    for name in getattr(definition, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is definition


def _is_found(name: str) -> bool:
    global _search_path
    if not isinstance(module := sys.modules.get(name), ModuleType):
        return module is not None
    if _libraries.get(name) is module:
        return True
    known = _found.get(name)
    if (search_path := (sys.path, _current_folder())) != _search_path:
        _search_path = sys.path.copy(), search_path[1]
        _found.clear()
    elif known and known[0] is module:
        return known[1]
    _found[name] = module, (is_found := _search(name, module))
    if is_found and is_installed(module):
        _libraries[name] = module
    return is_found


def _current_folder() -> str | None:
    try:
        return os.getcwd() if "" in sys.path or "." in sys.path else None
    except OSError:
        return None


def _search(name: str, module: ModuleType) -> bool:
    parent, file = name.rpartition(".")[0], _attribute(module, "__file__")
    if parent and not _is_found(parent):
        return False
    if not isinstance(file, str):
        if parent or type(module) is not ModuleType:  # Its package makes it, or it stands in for a module.
            return True
        if (spec := _find(name, None)) is None:
            return False
        # A namespace package, or one that pytest has made up, may share its name with another.
        folders = _real(_attribute(module, "__path__") or ())
        return folders <= _real(spec.submodule_search_locations or ())
    if file.endswith(".so"):
        return True  # It could not be sent in any case.
    if is_installed(module):
        return True
    spec = _find(name, _attribute(sys.modules[parent], "__path__") or [] if parent else None)
    return bool(spec and spec.origin and os.path.realpath(spec.origin) == os.path.realpath(file))


def _real(folders: Iterable[str]) -> set[str]:
    return {os.path.realpath(folder) for folder in folders if os.path.isdir(folder)}


def _find(name: str, path: Sequence[str] | None) -> Any:
    """Unlike `importlib.util.find_spec`, it does not answer from `sys.modules`."""
    for finder in sys.meta_path:
        try:
            if (spec := finder.find_spec(name, path)) is not None:
                return spec
        except (ImportError, AttributeError, KeyError):
            continue
    return None


def _attribute(module: object, name: str) -> Any:
    """A module's `__getattr__` may import, warn or raise."""
    return getattr(module, "__dict__", {}).get(name)
