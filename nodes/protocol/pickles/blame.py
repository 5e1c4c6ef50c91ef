"""Says which global or attribute kept a value from being pickled, and what to do about it."""

import pickle
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import MethodType, ModuleType

_MOST_SEARCHED = 20_000


class Unpicklable(pickle.PicklingError):
    def __init__(
        self, error: Exception, value: object, path: list[tuple[str, object]], latest: object
    ) -> None:
        """`path` has the globals and variables that lead from `value` to `latest`, the object that failed."""
        self.error = error
        label, holder = path[-1] if path else ("", value)
        route = _route(holder, latest)
        if label:
            where = f"{label}, a {type(holder).__name__}" + (f", at {route}" if route else "")
            through = f" (through {', '.join(it for it, _ in path[:-1][-3:])})" if path[:-1] else ""
            advice = "make it inside the function, or in a module that the function imports"
            super().__init__(f"it uses {where}{through}: {error}; {advice}")
        elif route:
            advice = "make that where it is used, or leave it out with __getstate__"
            super().__init__(f"it holds a {type(latest).__name__} at {route}: {error}; {advice}")
        else:
            super().__init__(str(error))


def _route(start: object, goal: object) -> str:
    """Such as `.model.files[0]`. It is empty if there is none."""
    queue, seen = deque([("", start)]), {id(start)}
    while queue and len(seen) < _MOST_SEARCHED:
        route, value = queue.popleft()
        if value is goal:
            return route
        for step, part in _parts(value):
            if id(part) not in seen and len(seen) < _MOST_SEARCHED:
                seen.add(id(part))
                queue.append((route + step, part))
    return ""


def _parts(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r:.40}]", it) for key, it in dict.items(value))
    elif isinstance(value, list | tuple):
        yield from ((f"[{position}]", it) for position, it in enumerate(value[:_MOST_SEARCHED]))
    elif isinstance(value, MethodType):
        yield ".__self__", value.__self__
    elif isinstance(value, partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    elif not isinstance(value, type | ModuleType):
        yield from ((f".{name}", it) for name, it in getattr(value, "__dict__", {}).items())
