"""Tokens by which a class or function that was sent by value is recognised in another pickle or process."""

import os
import sys
import weakref
from types import ModuleType
from typing import Any, NamedTuple


class DefinitionId(NamedTuple):
    token: str
    is_copy: bool  # It came with a result, so a later result may bring it up to date.
    reference: "weakref.ref[Any]"


_identities: dict[int, DefinitionId] = {}  # By `id`, since a metaclass may define equality.
_definitions: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_process = ""


def token_of(definition: object) -> str:
    known = _identities.get(id(definition))
    return (known or remember(definition, os.urandom(8).hex())).token


def remember(definition: object, token: str, is_copy: bool = False) -> DefinitionId:
    """The first token stays, if two threads give it one."""
    key, forget = id(definition), _identities.pop
    reference = weakref.ref(definition, lambda _: forget(key, None))
    identity = _identities.setdefault(key, DefinitionId(token, is_copy, reference))
    _definitions[identity.token] = definition
    return identity


def find(token: str) -> Any:
    return _definitions.get(token)


def is_own(definition: object) -> bool:
    known = _identities.get(id(definition))
    return known is not None and not known.is_copy


def key_of(namespace: dict[str, Any]) -> str:
    """Names a dictionary of globals. A call's `__main__` goes by the key of the script that it came from."""
    main = sys.modules.get("__main__")
    if main is not None and (namespace is vars(main) or namespace.get("__name__") == "__mp_main__"):
        return _main_keys.get(main) or _main_keys.setdefault(main, f"main {os.urandom(8).hex()}")
    return f"{_process} {id(namespace):x}"


def is_main(key: str) -> bool:
    return key.startswith("main ")


def adopt_main(module: ModuleType, key: str) -> None:
    _main_keys[module] = key


def _name_process() -> None:
    """Processes that are forked from one template put different things at the same address."""
    global _process
    _process = os.urandom(6).hex()


_main_keys: weakref.WeakKeyDictionary[ModuleType, str] = weakref.WeakKeyDictionary()
_name_process()
os.register_at_fork(after_in_child=_name_process)
