"""A researcher's script gives the same value, and writes the same files, when its `main` runs as a call."""

import ast
import contextlib
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from actorsched.nodes.protocol import thread_counts
from actorsched.nodes.worker.functions.preloading import packages
from tests.libraries.startup.script_driver import WAYS
from tests.libraries.support import PATIENCE, STARTUP, require_libraries

SCRIPTS = Path(__file__).with_name("scripts")
LAST_LINE = "    print(main())\n"
# A sum depends on how many threads share it, so the script gets as many as a call of one slot.
THREADS = {name.decode(): count.decode() for name, count in thread_counts.defaults(1).items()}
# A reused process imports its libraries itself, which for these takes long.
SLOW_TO_IMPORT = {"lightning", "optax", "sklearn", "torch"}
# These are run, and must fail.
DIFFERENT = {
    "seeds_at_the_top": "by design, since every call would then draw the same numbers",
}


def scripts():
    for name in sorted(path.stem for path in SCRIPTS.glob("*.py")):
        marks = [pytest.mark.xfail(reason=DIFFERENT[name], strict=True)] if name in DIFFERENT else []
        yield pytest.param(name, marks=marks)


def libraries_of(source):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    return {"numpy", "torch"} if "lab" in names else names - sys.stdlib_module_names


def contents(path):
    if path.suffix == ".db":
        with contextlib.closing(sqlite3.connect(path)) as database:
            return re.sub(r"\d{4}-\d\d-\d\d [\d:.]+", "TIME", "\n".join(database.iterdump()))
    data = path.read_bytes()
    # One byte says that a process has the file open, as a reused one still has.
    return data[:20] + data[21:] if path.suffix == ".h5" else data


def outcome(reports, way):
    folder = reports / way
    files = {str(it.relative_to(folder)): contents(it) for it in folder.rglob("*") if it.is_file()}
    return (reports / f"{way}.value").read_text(), files


@pytest.mark.timeout(3 * PATIENCE)
@pytest.mark.parametrize("name", list(scripts()))
def test_a_call_gives_what_the_script_gives(shared, tmp_path, name):
    script = shutil.copytree(SCRIPTS, tmp_path / "project") / f"{name}.py"
    source = script.read_text()
    require_libraries(*(libraries := libraries_of(source)))
    assert source.endswith(LAST_LINE)
    script.write_text(source.removesuffix(LAST_LINE) + "    __import__('script_driver').run(main)\n")
    work, variables = tmp_path / "work", THREADS | {"PYTHONPATH": STARTUP, "REPORTS": str(tmp_path)}

    def run(**more):
        work.mkdir()
        process = shared.spawn(script, "--seed", 3, program=[sys.executable], cwd=work, env=variables | more)
        errors = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0, errors

    run(DIRECTLY="1")
    work.rename(tmp_path / "direct")
    ways = ["first", "second"] if libraries & SLOW_TO_IMPORT else list(WAYS)
    try:
        run(FORKED_WITH=str(tmp_path / "modules"), WAYS=" ".join(ways))
    finally:
        shared.ask("cancel", "--all")
    for way in ways:
        assert outcome(tmp_path, way) == outcome(tmp_path, "direct"), f"in the {way} call"
    if safe := libraries & packages.SAFE:
        assert safe & set((tmp_path / "second.modules").read_text().split()), "nothing was preloaded"
