"""Gives the loggers that a call's code uses the levels and handlers that the script gave them."""

import logging
import os
import sys
from collections.abc import Iterable
from typing import Any

# Code that calls one of these sets up its own logging, which handlers that were there already would change.
CONFIGURING = frozenset({"basicConfig", "dictConfig", "fileConfig", "addHandler"})

Handler = tuple[str, str | None, int, logging.Formatter | None]  # A stream or a path, and its encoding.
Settings = dict[str, tuple[int, bool, list[Handler]]]


def settings_of(loggers: Iterable[logging.Logger]) -> Settings:
    """Empty if nothing has been set. Only the standard handlers for streams and files are described."""
    settings: Settings = {}
    for first in loggers:
        logger: logging.Logger | None = first
        while logger is not None:
            handlers = [it for handler in logger.handlers if (it := _describe(handler))]
            default = logging.WARNING if logger.parent is None else logging.NOTSET
            if handlers or logger.level != default:
                settings[logger.name] = logger.level, logger.propagate or not handlers, handlers
            logger = logger.parent
    return settings


def _describe(handler: Any) -> Handler | None:
    formatter = handler.formatter if type(handler.formatter) is logging.Formatter else None
    if type(handler) is logging.FileHandler:
        return handler.baseFilename, handler.encoding, handler.level, formatter
    if type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr):
        return "stdout" if handler.stream is sys.stdout else "stderr", None, handler.level, formatter
    return None


def apply(settings: Settings) -> None:
    """A logger that has handlers already, from an import or an earlier call, keeps those."""
    for name, (level, propagates, handlers) in settings.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        if logger.handlers:
            continue
        logger.propagate = propagates
        for place, encoding, threshold, formatter in handlers:
            handler: logging.Handler
            if os.path.isabs(place) and os.path.isdir(os.path.dirname(place)):
                handler = logging.FileHandler(place, "a", encoding, delay=True)
            else:
                handler = logging.StreamHandler(sys.stdout if place == "stdout" else sys.stderr)
            handler.setLevel(threshold)
            handler.setFormatter(formatter)
            logger.addHandler(handler)
