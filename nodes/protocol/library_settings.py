"""What a program has set in its libraries, such as JAX's precision, and a call takes over.

Only what differs from a library's defaults is carried. It makes no call import the library, and takes effect
when one does. Seeds are left out, since every call would then draw the same numbers.
"""

import base64
import contextlib
import importlib.util
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from actorsched.nodes.protocol import logging_settings

Values = dict[str, Any]


class _Library(NamedTuple):
    read: Callable[[Any], Values]  # It runs at every submit, so it must be quick.
    defaults: Callable[[Any], Mapping[str, Any]]
    write: Callable[[Any, str, Any], object]


_TORCH_DEFAULTS = {
    "dtype": "torch.float32", "deterministic": 0, "matmul": "highest",
    "cudnn.benchmark": False, "cudnn.deterministic": False, "cudnn.enabled": True,
}  # fmt: skip
_JAX_DEFAULTS = {
    "jax_enable_x64": False, "jax_default_matmul_precision": None, "jax_default_prng_impl": "threefry2x32",
    "jax_debug_nans": False, "jax_numpy_rank_promotion": "allow",
}  # fmt: skip
_NUMPY_DEFAULTS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_OF_THE_SCREEN = "backend", "backend_fallback", "interactive"


def _read_torch(torch: Any) -> Values:
    cudnn = torch.backends.cudnn
    values = {"dtype": str(torch.get_default_dtype()), "deterministic": torch.get_deterministic_debug_mode()}
    with contextlib.suppress(RuntimeError):  # The program has used the newer, finer switches.
        values["matmul"] = torch.get_float32_matmul_precision()
    return values | {
        f"cudnn.{name}": getattr(cudnn, name) for name in ("benchmark", "deterministic", "enabled")
    }


def _write_torch(torch: Any, name: str, value: Any) -> None:
    if name == "dtype":
        torch.set_default_dtype(getattr(torch, value.removeprefix("torch.")))
    elif name == "deterministic":
        torch.set_deterministic_debug_mode(value)
    elif name == "matmul":
        torch.set_float32_matmul_precision(value)
    else:
        setattr(torch.backends.cudnn, name.removeprefix("cudnn."), value)


def _write_matplotlib(matplotlib: Any, name: str, value: Any) -> None:
    if name == "image.cmap" and not isinstance(value, str):
        if value.name not in matplotlib.colormaps:
            matplotlib.colormaps.register(value)
        value = value.name
    matplotlib.rcParams[name] = value


def _with_colormap(name: str, value: Any) -> Any:
    """The default colormap may be another library's, such as seaborn's, which the call never imports."""
    return sys.modules["matplotlib"].colormaps.get(value, value) if name == "image.cmap" else value


_LIBRARIES = {
    "logging": _Library(logging_settings.read, lambda _: defaultdict(tuple), logging_settings.write),
    "numpy": _Library(
        lambda numpy: numpy.geterr(),
        lambda _: _NUMPY_DEFAULTS,
        lambda numpy, name, value: value in ("call", "log") or numpy.seterr(**{name: value}),
    ),
    "torch": _Library(_read_torch, lambda _: _TORCH_DEFAULTS, _write_torch),
    "jax": _Library(
        lambda jax: {name: getattr(jax.config, name) for name in _JAX_DEFAULTS},
        lambda _: _JAX_DEFAULTS,
        lambda jax, name, value: jax.config.update(name, value),
    ),
    "pandas": _Library(
        lambda pandas: pandas._config.config._global_config,
        lambda pandas: {name: it.defval for name, it in pandas._config.config._registered_options.items()},
        lambda pandas, name, value: pandas.set_option(name, value),
    ),
    "sklearn": _Library(
        lambda sklearn: sklearn.get_config(),
        lambda sklearn: sklearn._config._global_config,
        lambda sklearn, name, value: sklearn.set_config(**{name: value}),
    ),
    "matplotlib": _Library(
        lambda matplotlib: matplotlib.rcParams,
        lambda matplotlib: dict(dict.items(matplotlib.rcParamsOrig)),
        _write_matplotlib,
    ),
}
_last: dict[str, tuple[Values, str]] = {}


def current() -> dict[str, str]:
    """For each library with a setting of its own, as text."""
    found = {}
    for name, library in _LIBRARIES.items():
        if (module := sys.modules.get(name)) is None:
            continue
        try:
            values = library.read(module)
            if name not in _last or dict.__ne__(_last[name][0], values):
                _last[name] = _copy(values), _packed(values, library.defaults(module))
        except Exception:  # It is still being imported, or is a module that only has the name.
            continue
        if packed := _last[name][1]:
            found[name] = packed
    return found


def _copy(value: Any) -> Any:
    """It reads a dict as a plain one, since Matplotlib's own way would choose a backend."""
    if isinstance(value, dict):
        return {name: _copy(it) for name, it in dict.items(value)}
    return value.copy() if type(value) is list else value


def _flat(values: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in dict.items(values):
        if type(value) is dict:
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _packed(values: Values, defaults: Mapping[str, Any]) -> str:
    """Each is pickled apart, and one that cannot be, such as a lambda, is left out."""
    changed = {}
    for name, value in _flat(values):
        with contextlib.suppress(Exception):
            if value != defaults[name] and name not in _OF_THE_SCREEN:
                changed[name] = pickle.dumps(_with_colormap(name, value))
    return base64.b64encode(pickle.dumps(changed)).decode() if changed else ""


class Adopted:
    """In a call's process. It is on `sys.meta_path` for the libraries that are not loaded yet."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._awaited = settings.keys() - sys.modules.keys()
        if self._awaited:
            sys.meta_path.insert(0, self)
        self.apply(but="logging")  # The tops of the user's modules may add handlers, which would be doubled.

    def apply(self, but: str = "") -> None:
        for name in self._settings.keys() & sys.modules.keys() - {but}:
            self._apply(name, sys.modules[name])

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._awaited:
            return None
        self._awaited.remove(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._awaited.add(name)  # Somebody may only be asking whether it is installed.
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_apply(module: ModuleType) -> None:
                execute(module)
                self._apply(name, module)

            spec.loader.exec_module = execute_and_apply  # type: ignore[method-assign]
        return spec

    def _apply(self, name: str, module: ModuleType) -> None:
        for setting, value in pickle.loads(base64.b64decode(self._settings[name])).items():
            with contextlib.suppress(Exception):  # The worker's release of the library lacks it.
                _LIBRARIES[name].write(module, setting, pickle.loads(value))
