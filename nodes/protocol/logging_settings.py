"""The levels and handlers that a program has given the root logger and its own, and a call takes over.

A library's loggers are left out, since the library sets those up again when the call imports it.
"""

import functools
import logging
import os
import sys
from typing import Any, NamedTuple

_own_loggers: tuple[int, list[logging.Logger]] = -1, []  # With the number of all loggers at the time.


class Handler(NamedTuple):
    place: str  # "stdout", "stderr" or a file's path.
    encoding: str | None
    level: int
    formatter: logging.Formatter | None


class Logger(NamedTuple):
    level: int
    propagates: bool
    handlers: tuple[Handler, ...]


def read(_: object) -> dict[str, Logger]:
    """Only the loggers on which something is set."""
    return {
        logger.name: Logger(logger.level, logger.propagate, _describe_all(logger.handlers))
        for logger in _loggers()
        if logger.handlers or logger.level != (logging.NOTSET if logger.parent else logging.WARNING)
    }


def write(_: object, name: str, settings: Logger) -> None:
    """A logger that has handlers already, from the top of a module, keeps those."""
    logger = logging.getLogger(name)
    logger.setLevel(settings.level)
    if logger.handlers:
        return
    logger.propagate = settings.propagates
    for described in settings.handlers:
        logger.addHandler(_make(described))
    if logger is logging.root and logger.handlers:
        _give_way_to_basic_config(logger.handlers.copy())


def _loggers() -> list[logging.Logger]:
    global _own_loggers
    if _own_loggers[0] != len(known := logging.root.manager.loggerDict):
        own = _own([logger for logger in known.copy().values() if isinstance(logger, logging.Logger)])
        _own_loggers = len(known), [logging.root, *own]
    return _own_loggers[1]


def _own(loggers: list[logging.Logger]) -> list[logging.Logger]:
    """A logger belongs to the package that it is named after, or else to the library that keeps it."""
    from actorsched.nodes.protocol.pickles import origins

    own, strays = [], []
    for logger in loggers:
        if (module := sys.modules.get(package := logger.name.partition(".")[0])) is None:
            strays.append(logger)
        elif package == "__main__" or origins.is_the_users(package, module):
            own.append(logger)
    kept = origins.kept_by_libraries(logging.Logger) if strays else []
    return [*own, *(logger for logger in strays if logger not in kept)]


def _describe_all(handlers: list[logging.Handler]) -> tuple[Handler, ...]:
    described = [_describe(handler) for handler in handlers if not isinstance(handler, logging.NullHandler)]
    return tuple({handler.place: handler for handler in reversed(described)}.values())


def _describe(handler: Any) -> Handler:
    """Any kind of handler becomes one that appends to its file, or else one that writes to the job's log."""
    # A filter is not sent, and the format may name a field that it adds.
    is_plain = type(handler.formatter) is logging.Formatter and not handler.filters
    place, encoding = "stdout" if getattr(handler, "stream", None) is sys.stdout else "stderr", None
    if isinstance(handler, logging.FileHandler):
        place, encoding = handler.baseFilename, handler.encoding
    return Handler(place, encoding, handler.level, handler.formatter if is_plain else None)


def _make(described: Handler) -> logging.Handler:
    handler: logging.Handler
    if os.path.isabs(place := described.place) and os.path.isdir(os.path.dirname(place)):
        handler = logging.FileHandler(place, "a", described.encoding, delay=True)
    else:
        handler = logging.StreamHandler(sys.stdout if place == "stdout" else sys.stderr)
    handler.setLevel(described.level)
    handler.setFormatter(described.formatter)
    return handler


def _give_way_to_basic_config(handlers: list[logging.Handler]) -> None:
    """`basicConfig` does nothing once there are handlers, so a call's own log file would stay empty."""
    usual = logging.basicConfig

    @functools.wraps(usual)
    def basic_config(**options: Any) -> None:
        for handler in handlers:
            logging.root.removeHandler(handler)
        usual(**options)

    logging.basicConfig = basic_config
