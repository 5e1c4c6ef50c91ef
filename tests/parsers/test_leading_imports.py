"""The imports that code begins with are read from its bytecode as its source has them."""

import ast
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.worker.functions.preloading.bytecode import entries_of, leading_imports
from actorsched.nodes.worker.functions.preloading.trace import covers, prefixes

words = st.sampled_from(["a", "b", "np", "torch"])
dotted = st.lists(words, min_size=1, max_size=3).map(".".join)
imports = st.one_of(
    st.builds("import {}".format, st.lists(dotted, min_size=1, max_size=3).map(", ".join)),
    st.builds("import {} as {}".format, dotted, words),
    st.builds("from {}{} import {}, {} as c".format, st.sampled_from(["", ".", ".."]), dotted, words, words),
    st.builds("from . import {}".format, words),
)
idle = st.sampled_from(['"""Words."""', "pass", "limit = 3"])
other = st.sampled_from(["print(1)", "os.environ['A'] = '1'", "if x: import z", "y = x", "del x.y"])


def expected(statements):
    found = []
    for node in ast.parse("\n".join(statements)).body:
        if isinstance(node, ast.Import):
            found += [(alias.name, (), 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found.append((node.module or "", tuple(alias.name for alias in node.names), node.level))
    return found


@given(
    st.lists(imports | idle, max_size=8),
    st.none() | other,
    st.sampled_from(["", "def", "async def"]),
    st.booleans(),
)
def test_reading_stops_at_the_first_statement_that_could_do_anything(first, stop, kind, is_large):
    first = [f"import m{number}" for number in range(300 * is_large)] + first  # Past one byte of names.
    lines = first + ([stop, "import late"] if stop else ["pass"])
    source = f"{kind} f():\n " + "\n ".join(lines) if kind else "\n".join(lines)
    code = compile(source, "sample", "exec")
    assert leading_imports(code.co_consts[0] if kind else code) == (expected(first), stop is None)


@given(st.lists(dotted, max_size=4), dotted)
def test_names_cover_their_packages_and_nothing_else(names, module):
    assert covers(names, [module]) == any(f"{name}.".startswith(f"{module}.") for name in names)
    assert covers([module], prefixes(module))


@pytest.mark.parametrize(
    ("body", "callee"),
    [
        ("return train()", "train"),
        ("return train(x, 1, rate=x * 2)", "train"),
        ("return train(*x, **{'a': x[0]})", "train"),
        ("return float(train([x, other]))", "train"),
        ("return other(train)", "other"),
        ("other(); return train()", "other"),
        ("return models.train(x)", "train"),
        ("return enclosed(x)", "train"),
        ("return x(train)", None),
        ("return x.train(train)", None),
        ("return (train, other)[x]()", None),
        ("return x and train()", None),
        ("x['A'] = 1; return train()", None),
        ("return print(train)", None),
    ],
)
def test_a_function_leads_to_the_one_that_it_calls_before_anything_else(body, callee):
    namespace = {"models": types.ModuleType("models")}
    exec(
        f"def train(): pass\ndef other(): pass\ndef make(enclosed):\n def f(x): {body}\n return f", namespace
    )
    namespace["models"].train = namespace["train"]
    names = [entry.__name__ for entry in entries_of(namespace["make"](namespace["train"]))]
    assert names == ["f", *filter(None, [callee])]
