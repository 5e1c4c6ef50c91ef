"""The packages that are safe to import before a fork, and what each needs for that.

tests/libraries/test_fork_safety.py checks every one. To add a package, add a sample of its use there.
"""

import contextlib
import os
import sys

SAFE = frozenset({
    "PIL", "cv2", "h5py", "jax", "lightgbm", "lightning", "matplotlib", "networkx", "numba", "numpy",
    "optuna", "pandas", "polars", "pyarrow", "scipy", "seaborn", "skimage", "sklearn", "statsmodels", "sympy",
    "torch", "torchmetrics", "xarray", "xgboost",
})  # fmt: skip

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


def settings_files() -> list[str]:
    """The user's files that one of these packages reads when it is imported. Only Matplotlib has any."""
    get = os.environ.get
    home = get("MPLCONFIGDIR") or f"{get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/matplotlib"
    paths = ["matplotlibrc", f"{home}/matplotlibrc"]
    if named := get("MATPLOTLIBRC"):
        paths += named, f"{named}/matplotlibrc"
    with contextlib.suppress(OSError):
        paths += sorted(f"{home}/stylelib/{name}" for name in os.listdir(f"{home}/stylelib"))
    return paths
