"""A program is named only if real shells run nothing when it is missing."""

import os
import random
import subprocess

import pytest

from actorsched.nodes.protocol.first_command import program

VARIABLES = {"HOME": "/no home", "BIN": "/bin", "TWO": "a b", "BASH_FUNC_module%%": "() { :; }"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("tool", "tool"),
        ("# A comment.\nA=1 B='x y' exec tool \"$A\" *.txt \\\n  < in 2>&1 >> out; # Another.\n", "tool"),
        ("'/my tools'/tool 'a; b' && one | two &&\nthree", "/my tools/tool"),
        ("$BIN/tool", "/bin/tool"),
        ('"${TWO}/tool"', "a b/tool"),
        ("~/tool", "/no home/tool"),
        *[
            (script, None)
            for script in (
                "", "A=1", "tool; b", "tool\nb", "tool | b", "tool && b || c", "tool &", "tool &> out",
                "tool $(b)", 'tool "`b`"', "tool <(b)", "A=$(b) tool", "PATH=/opt tool", "cd a && tool",
                "'eval' tool", "module load", "$TWO", "$UNSET/tool", "to*", "2>out tool", "tool <<END\nEND",
            )
        ],
    ],
)  # fmt: skip
def test_the_program(script, expected):
    assert program(script, VARIABLES) == expected


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash"])
def test_nothing_runs_where_a_missing_program_is_named(shell, tmp_path):
    (tool := tmp_path / "run").write_text("#!/bin/sh\n: > ran\n")
    tool.chmod(0o755)
    variables, draw = {"PATH": f"{tmp_path}:{os.defpath}"}, random.Random(1)
    parts = ["run", "run", "no", " ", " ", "A=", "exec ", "&&", "||", "$(", "$A", "\\\n", *"|;&\n#'\"`\\)>"]
    named = 0
    while named < 150:
        script = "".join(draw.choices(parts, k=draw.randint(3, 9)))
        if "run" in script and program(script, variables) not in (None, "run"):
            named += 1
            (folder := tmp_path / str(named)).mkdir()
            done = subprocess.run([shell, "-c", script], cwd=folder, env=variables, capture_output=True)
            assert done.returncode and not (folder / "ran").exists(), script
