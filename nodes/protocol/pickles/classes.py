"""Takes a class apart, and builds it again, for one that is sent by value."""

import abc
import enum
import hashlib
import sys
import types
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from actorsched.nodes.protocol.pickles import identities, libraries, origins, rebuilding
from actorsched.nodes.protocol.pickles.scope import loading

_NEEDED_AT_CREATION = "__module__", "__qualname__", "__slots__", "__orig_bases__"
_NOT_SENT = frozenset({"__dict__", "__weakref__", "_abc_impl", "__slotnames__", *_NEEDED_AT_CREATION})
NEEDED_BY_INSTANCES = "__hash__", "__eq__", "__setstate__"
_SLOTS = types.MemberDescriptorType, types.GetSetDescriptorType
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_fingerprints: dict[str, bytes] = {}  # By token.
_rebuilt: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def is_written_in_python(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def skeleton_of(cls: type, token: str) -> tuple[Any, ...]:
    """The arguments of `make`."""
    body = {name: vars(cls)[name] for name in _NEEDED_AT_CREATION if name in vars(cls)}
    body["__qualname__"] = cls.__qualname__
    if isinstance(vars(cls).get("__dict__"), property):
        body["__dict__"] = vars(cls)["__dict__"]
    if token not in _fingerprints:
        _fingerprints[token] = _fingerprint(cls)
    meta = None if type(cls) is type(cls.__bases__[0]) else type(cls)  # One in C may have no public name.
    return token, _fingerprints[token], cls.__name__, meta, cls.__bases__, body


def attributes_of(cls: type) -> dict[str, Any]:
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name not in _NOT_SENT and not (isinstance(value, _SLOTS) and value.__objclass__ is cls)
    }
    if "_fields_" in attributes:  # ctypes makes a descriptor for each.
        attributes = {name: it for name, it in attributes.items() if type(it).__name__ != "CField"}
    if isinstance(cls, enum.EnumType):  # A Flag adds each combination that is used.
        members: dict[Any, Any] = attributes["_value2member_map_"]
        attributes["_value2member_map_"] = {
            value: it for value, it in members.items() if it._name_ in attributes["_member_map_"]
        }
    return attributes


def registrations_of(cls: type) -> list[libraries.Registration]:
    """What was noted about it outside its own attributes."""
    registry = abc._get_dump(cls)[0] if isinstance(cls, abc.ABCMeta) else ()  # type: ignore[attr-defined]
    subclasses = [it for reference in registry if (it := reference()) is not None]
    return [*((abc.ABCMeta.register, subclass) for subclass in subclasses), *libraries.registrations_of(cls)]


def _fingerprint(cls: type) -> bytes:
    """The same in two runs of a script, unless the class was edited between them."""
    facts: list[object] = [[base.__qualname__ for base in cls.__mro__]]
    facts.append(list(vars(cls).get("__annotations__", ())))
    for name, value in vars(cls).items():
        value = value.fget if isinstance(value, property) else value
        value = value.__func__ if isinstance(value, classmethod | staticmethod) else value
        value = value._value_ if isinstance(value, enum.Enum) else value
        if isinstance(value, types.FunctionType):
            code = value.__code__
            constants = [constant for constant in code.co_consts if isinstance(constant, int | float | str)]
            facts.append((name, code.co_code, code.co_names, constants))
        elif type(value) in (bool, int, float, str) and not name.startswith("_"):
            facts.append((name, value))
    facts.append(vars(cls).get("_fields") if issubclass(cls, tuple) else None)
    return hashlib.blake2b(repr(facts).encode(), digest_size=8).digest()


def make(
    token: str,
    fingerprint: bytes,
    name: str,
    meta: type | None,
    bases: tuple[type, ...],
    body: dict[str, Any],
) -> type:
    if loading.scope is None and rebuilding.known(token) is None:
        # The result of an earlier run of this script has this run's class, as it would with `pickle`.
        namesake = vars(sys.modules["__main__"]).get(name) if body.get("__module__") == "__main__" else None
        if isinstance(namesake, type) and _fingerprint(namesake) == fingerprint:
            identities.token_of(namesake)
            return namesake
    _fingerprints.setdefault(token, fingerprint)
    cls: type = rebuilding.tracked(token, _create, meta or type(bases[0]), name, bases, body)
    return cls


def _create(meta: type, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
    cls: type
    if meta.__name__ == "_TypedDictMeta":  # It refuses `dict`, the base that it gives its own classes.
        cls = type.__new__(meta, name, bases, body)
    else:
        with _without_sent_hooks(meta, bases):
            cls = types.new_class(name, bases, {"metaclass": meta}, lambda it: _update(it, body))
    _rebuilt[id(cls)] = cls
    return cls


def _update(namespace: dict[str, Any], body: dict[str, Any]) -> None:
    for name, value in body.items():  # An enum's namespace must see each.
        namespace[name] = value


def _is_sent(cls: type) -> bool:
    return id(cls) in _rebuilt or (is_written_in_python(cls) and not origins.is_importable(cls.__module__))


@contextmanager
def _without_sent_hooks(meta: type, bases: tuple[type, ...]) -> Iterator[None]:
    """The script's own hooks ran when it defined the class, and what they did is in the pickle. Here they
    would see an empty class, without its keywords, and register it twice."""
    places = [(parent, "__init_subclass__") for base in bases for parent in base.__mro__]
    places += [(parent, name) for parent in meta.__mro__ for name in ("__prepare__", "__new__", "__init__")]
    hooks = {
        (id(cls), name): (cls, name, vars(cls)[name])
        for cls, name in places
        if name in vars(cls) and _is_sent(cls)
    }
    for cls, name, _ in hooks.values():
        type.__delattr__(cls, name)
    try:
        yield
    finally:
        for cls, name, hook in hooks.values():
            type.__setattr__(cls, name, hook)


def fill_early(cls: type, methods: dict[str, Any]) -> None:
    """The rest of a class may hold its own instances, even as keys, and these methods load them."""
    for name, method in methods.items():
        if name not in vars(cls) and id(cls) in _rebuilt:
            type.__setattr__(cls, name, method)


def fill(cls: Any, state: tuple[Any, ...]) -> None:
    _early, token, home, attributes, registrations, _hinted_globals = state
    if not rebuilding.may_fill(cls, token, home):
        return
    # These metaclasses may forbid assignment. Others, such as that of ctypes, need to see it.
    assign = type.__setattr__ if isinstance(cls, enum.EnumType) or _is_sent(type(cls)) else setattr
    if isinstance(cls, enum.EnumType):  # Combinations of flags may have been loaded already.
        attributes["_value2member_map_"] |= vars(cls)["_value2member_map_"]
    for name, value in attributes.items():
        if value is not rebuilding.unsent:
            assign(cls, name, value)
    for register, *arguments in registrations:
        register(cls, *arguments)


def reduce_member(member: Any) -> tuple[Any, ...]:
    """An enum's members are made one by one, since its `__new__` and `__init__` cannot be run again."""
    cls, mixin = type(member), type(member)._member_type_
    if hasattr(mixin, "__getnewargs__"):
        arguments = mixin.__getnewargs__(member)
    else:
        arguments = () if mixin.__new__ is object.__new__ else mixin.__reduce__(member)[1]
    name = member._name_ if member._name_ in cls._member_map_ else None
    state = {key: it for key, it in vars(member).items() if key != "_inverted_"}
    identity = name, member._name_, member._value_
    return make_member, (cls, mixin, arguments, *identity), state, None, None, fill_member


def make_member(
    cls: Any, mixin: Any, arguments: tuple[Any, ...], key: str | None, name: str | None, value: object
) -> object:
    """One without a key is a combination of flags."""
    members, index = (cls._value2member_map_, value) if key is None else (cls._member_map_, key)
    if index not in members:
        members[index] = member = mixin.__new__(cls, *arguments)
        vars(member).update(_name_=name, _value_=value)
    return members[index]


def fill_member(member: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        vars(member).setdefault(name, value)
