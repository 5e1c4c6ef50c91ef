"""joblib's own `test_parallel.py`, run from its installed copy with our backend among its own."""

import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

# These name the backend in a new process that is not ours, and that never imports `actorsched.joblib`.
UNREGISTERED = "Invalid backend: actorsched"
# The tests that must fail, and what they must say.
BY_DESIGN = {
    "test_nested_loop[loky-actorsched]": UNREGISTERED,
    "test_nested_loop[back_compat_backend-actorsched]": UNREGISTERED,
    "test_backend_nesting_level[parallel_config-actorsched-loky]": UNREGISTERED,
    "test_backend_nesting_level[parallel_backend-actorsched-loky]": UNREGISTERED,
    "test_parallel_with_interactively_defined_functions[actorsched]": UNREGISTERED,
    # Raised again, it would look like the caller's own Ctrl-C. The test also reads a private pool.
    "test_error_capture[actorsched]": "failed: it raised KeyboardInterrupt",
    # A large array arrives as an ndarray that is mapped copy-on-write, and nothing goes in `temp_folder`.
    "test_auto_memmap_on_arrays_from_generator[actorsched]": "Expected np.memmap instance",
    "test_memmapping_leaks[actorsched]": "Expected np.memmap instance",
}


@pytest.fixture
def short_folder():
    """The path of a manager's socket would be too long in `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.mark.timeout(600)
def test_all_of_it_passes_but_what_differs_by_design(short_folder, cluster, tmp_path):
    cluster.distributor()
    cluster.worker(4)
    options = (
        "-p",
        "joblib_plugin",
        "-p",
        "no:cacheprovider",
        "--timeout=120",
        f"--junitxml={tmp_path}/report",
    )
    run = cluster.spawn(
        *("-m", "pytest", *options, f"--basetemp={tmp_path}/base", "--pyargs", "joblib.test.test_parallel"),
        program=[sys.executable],
        env={"PYTHONPATH": str(Path(__file__).parent), "TMPDIR": short_folder},
    )
    print(*run.communicate())
    cases = list(ElementTree.parse(tmp_path / "report").iter("testcase"))
    failures = {
        case.get("name"): f"{problem.get('message')}\n{problem.text}"
        for case in cases
        for problem in case
        if problem.tag in ("failure", "error")
    }
    assert sorted(failures) == sorted(BY_DESIGN)
    assert [name for name, words in BY_DESIGN.items() if words not in failures[name]] == []
    assert sum(case.find("skipped") is None for case in cases) > 120
