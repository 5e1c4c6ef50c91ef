"""The packages that are safe to import before a fork, and what each needs for that.

tests/libraries/test_fork_safety.py checks every one. To add a package, add a sample to package_samples.py.
"""

import contextlib
import os
import sys

SAFE = frozenset({
    "PIL", "cv2", "h5py", "jax", "lightgbm", "lightning", "matplotlib", "mpl_toolkits", "networkx", "numba",
    "numpy", "optax", "optuna", "pandas", "plotly", "polars", "pyarrow", "pytorch_lightning", "scipy",
    "seaborn", "skimage", "sklearn", "statsmodels", "sympy", "torch", "torchmetrics", "transformers",
    "xarray", "xgboost",
})  # fmt: skip

# The safe packages that each one is expected to import. A template that holds only those can go on to it.
BUILDS_ON = {
    "h5py": ("numpy",),
    "lightgbm": ("numpy",),
    "matplotlib": ("numpy",),
    "pandas": ("numpy",),
    "scipy": ("numpy",),
    "seaborn": ("numpy", "pandas", "matplotlib"),
    "sklearn": ("numpy", "scipy", "pandas"),
    "xarray": ("numpy", "pandas"),
    "xgboost": ("numpy",),
}

# Each module, and its global generators. `random` seeds itself after a fork.
_GENERATORS = {
    "numpy.random.mtrand": ("_rand",),
    "torch": ("default_generator",),
    "sympy.core.random": ("rng", "_assumptions_rng"),
}


def warm_up() -> None:
    """In a template: does what these packages leave to their first use, where that can change no result."""
    with contextlib.suppress(Exception):
        if "numpy" in sys.modules:
            __import__("numpy.random")
        if (validation := sys.modules.get("sklearn.utils.validation")) is not None:
            validation.check_array([[0.0]])  # It reads the entry points of every installed package.


def reseed() -> None:
    """Otherwise every call of a template would draw the same numbers."""
    for module, names in _GENERATORS.items():
        for name in names if module in sys.modules else ():
            if (generator := getattr(sys.modules[module], name, None)) is not None:
                generator.seed()
    if (symbols := sys.modules.get("sympy.core.symbol")) is not None:
        with contextlib.suppress(AttributeError):  # Or the dummy symbols of two calls would be equal.
            symbols.Dummy._prng.seed()
            symbols.Dummy._base_dummy_index = symbols.Dummy._prng.randint(10**6, 9 * 10**6)


def settings_files() -> list[str]:
    """The user's files that one of these packages reads when it is imported. Lightning imports fsspec."""
    get, home = os.environ.get, os.path.expanduser("~")
    matplotlib = get("MPLCONFIGDIR") or f"{get('XDG_CONFIG_HOME') or f'{home}/.config'}/matplotlib"
    paths = [".numba_config.yaml", "matplotlibrc", f"{matplotlib}/matplotlibrc"]
    if named := get("MATPLOTLIBRC"):
        paths += named, f"{named}/matplotlibrc"
    for folder in f"{matplotlib}/stylelib", get("FSSPEC_CONFIG_DIR") or f"{home}/.config/fsspec":
        with contextlib.suppress(OSError):
            paths += sorted(f"{folder}/{name}" for name in os.listdir(folder))
    return paths
