"""A call has the settings that its program has given PyTorch, JAX and Matplotlib."""

import json
import sys

import pytest

from actorsched.nodes.protocol import library_settings
from tests.libraries.support import PATIENCE, STARTUP, require_libraries

# For each library: how users import it, and for each setting how they set it and what shows that they have.
SETTINGS = {
    "torch": ("import torch", {
        "dtype": ("torch.set_default_dtype(torch.float64)", "torch.ones(1).dtype"),
        "deterministic": (
            "torch.use_deterministic_algorithms(True, warn_only=True)",
            "torch.are_deterministic_algorithms_enabled(), torch.get_deterministic_debug_mode()",
        ),
        "matmul": ("torch.backends.cuda.matmul.allow_tf32 = True", "torch.get_float32_matmul_precision()"),
        "cudnn.benchmark": ("torch.backends.cudnn.benchmark = True", "torch.backends.cudnn.benchmark"),
        "cudnn.deterministic": (
            "torch.backends.cudnn.deterministic = True", "torch.backends.cudnn.deterministic"
        ),
        "cudnn.enabled": ("torch.backends.cudnn.enabled = False", "torch.backends.cudnn.enabled"),
    }),
    "jax": ("import jax", {
        "jax_enable_x64": ("jax.config.update('jax_enable_x64', True)", "jax.numpy.ones(1).dtype"),
        "jax_default_matmul_precision": (
            "jax.config.update('jax_default_matmul_precision', 'highest')",
            "'HIGHEST' in str(jax.make_jaxpr(lambda x: x @ x)(jax.numpy.ones(2)))",
        ),
        "jax_default_prng_impl": (
            "jax.config.update('jax_default_prng_impl', 'rbg')", "jax.random.PRNGKey(0).shape"
        ),
        "jax_debug_nans": ("jax.config.update('jax_debug_nans', True)", "jax.numpy.log(-1.0).item()"),
        "jax_numpy_rank_promotion": (
            "jax.config.update('jax_numpy_rank_promotion', 'raise')",
            "(jax.numpy.ones((2, 2)) + jax.numpy.ones(2)).shape",
        ),
    }),
    "matplotlib": ("import matplotlib.pyplot as plt", {
        "a style": ("plt.style.use('ggplot')", "plt.subplots()[1].get_facecolor()"),
        "a number": ("plt.rcParams['figure.dpi'] = 30", "plt.figure().dpi"),
        "a cycle": ("plt.rc('axes', prop_cycle=plt.cycler(color='kr'))", "plt.plot([0])[0].get_color()"),
        "a list": ("plt.rcParams['font.serif'] = ['Mine']", "plt.rcParams['font.serif'][0]"),
    }),
}  # fmt: skip
PROGRAM = """
import json, sys, actorsched
statement, settings = json.loads(sys.argv[1])
exec(statement)

def look(statement, settings):
    exec(statement, names := {})
    found = {}
    for name, (_, expression) in settings.items():
        try:
            found[name] = repr(eval(expression, names))
        except (FloatingPointError, ValueError) as error:
            found[name] = type(error).__name__
    return found

exec(f"def preloaded(*args): {statement}; return look(*args), sys.modules['sitecustomize'].inherited")

def from_a_template():
    found, inherited = client.submit(preloaded, statement, settings).result()
    assert sys.argv[2] in inherited
    return found

with actorsched.Client() as client:
    before = [look(statement, settings), from_a_template()]
    for setter, _ in settings.values():
        exec(setter)
    after = [look(statement, settings), from_a_template(), client.submit(look, statement, settings).result()]
print(json.dumps([before, after]))
"""


def test_every_setting_has_a_case():
    assert SETTINGS["torch"][1].keys() == library_settings._TORCH_DEFAULTS.keys()
    assert SETTINGS["jax"][1].keys() == library_settings._JAX_DEFAULTS.keys()


def run(cluster, source, *arguments):
    options = {"program": [sys.executable, "-c", source], "env": {"PYTHONPATH": STARTUP}}
    process = cluster.spawn(*arguments, **options)
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, errors
    return json.loads(output.splitlines()[-1])


@pytest.mark.timeout(2 * PATIENCE)
@pytest.mark.parametrize("name", SETTINGS)
def test_a_call_has_them_whether_its_library_is_preloaded_or_imported_late(shared, name):
    require_libraries(name)
    before, after = run(shared, PROGRAM, json.dumps(SETTINGS[name]), name)
    assert [setting for setting in after[0] if after[0][setting] == before[0][setting]] == []
    assert before == [before[0]] * 2
    assert after == [after[0]] * 3


def test_a_program_that_sets_nothing_sends_nothing(shared):
    require_libraries(*SETTINGS)
    source = f"""
import json, {library_settings.__name__} as settings, jax, matplotlib.pyplot as plt, torch
plt.plot([0])
print(json.dumps(settings.current()))
"""
    assert run(shared, source) == {}
