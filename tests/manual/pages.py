"""Reads the manual's code blocks, and does what a page has its reader do.

- In a `console` block, what follows `$ ` is typed into the page's one bash, and the lines below must appear.
- `python` blocks are one program up to the next `console` block, and must print the `text` blocks among them.
- A block that is marked `from=FILE` is not run, but must be a piece of that file.

In what must appear, `...` stands for anything within a line, or alone on a line for any number of lines.
Runs of spaces, dates and durations may differ.
"""

import os
import re
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.harness import DEADLINE, until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# These change nothing, so they are repeated until the cluster has got that far, as a reader would.
_LOOKS = re.compile(r"cat |actorsched (status|jobs|why|show|workers|events|alloc list)\b")
_TIMES = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b(\d+(\.\d+)?(ms|s|m))+\b")
# `down`, and asyncio under `-X dev`, say these on a busy machine.
_WHEN_SLOW = re.compile(r"actorsched: waiting for jobs to stop.*\n|Executing <.*> took [\d.]+ seconds\n")
_END = "\x1e"


class Block(NamedTuple):
    language: str
    source: str  # The file that it quotes, if any.
    text: str


class Step(NamedTuple):
    typed: str
    shown: str


def blocks(page):
    return [Block(*it) for it in re.findall(r"^```(\w*)(?: from=(\S+))?\n(.*?)^```", page, re.M | re.S)]


def console_steps(text):
    return [Step(*it) for it in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M)]


def as_command(code):
    return f"python -X dev - <<'END_OF_PROGRAM'\n{code}END_OF_PROGRAM"


def steps(page):
    code = printed = ""
    for block in [*blocks(page), Block("console", "", "")]:
        if block.language == "python" and not block.source:
            code += block.text
        elif block.language == "text" and code:
            printed += block.text
        elif block.language == "console":
            if code:
                yield Step(as_command(code), printed)
            code = printed = ""
            yield from console_steps(block.text)


def fits(shown, printed):
    def lines(text):
        return [" ".join(line.split()) for line in _TIMES.sub("#", text).splitlines()]

    pattern = "".join(
        r"(.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(_WHEN_SLOW.sub("", printed)))))


class Shell:
    """In a folder that has a copy of `examples`, with this Python's environment active."""

    def __init__(self, cluster):
        leftovers = shutil.ignore_patterns("state", "pause", "*.log", "*.sick", "*.dag.*", "*.png", "tiles")
        shutil.copytree(ROOT / "examples", cluster.work / "examples", ignore=leftovers)
        env = {
            "PATH": f"{Path(sys.executable).parent}:{cluster.env['PATH']}",
            "PYTHONUNBUFFERED": "1",  # As on a terminal, stdout and stderr keep their order.
        }
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._bash = cluster.spawn(program=["bash"], env=env, **pipes)
        print(f"report() {{ printf '{_END}'; return $1; }}", file=self._bash.stdin)  # It keeps `$?`.

    def type(self, command):
        print(f"$ {command}")
        print(f"{{ {command}\n}} < /dev/null; report $?", file=self._bash.stdin, flush=True)
        output, deadline, printed = self._bash.stdout.fileno(), time.monotonic() + 2 * DEADLINE, b""
        while not printed.endswith(_END.encode()):
            assert select.select([output], [], [], max(0, deadline - time.monotonic()))[0], printed
            more = os.read(output, 65536)
            assert more, printed
            printed += more
        print(text := printed.decode()[:-1], end="")  # pytest shows the whole session on failure.
        return text

    def expect(self, step):
        typed, shown = step
        if _LOOKS.match(typed):
            until(lambda: fits(shown, self.type(typed)), f"`{typed}` to print:\n{shown}")
        else:
            assert fits(shown, self.type(typed)), f"the page says that `{typed}` prints:\n{shown}"


def follow(page, cluster):
    shell, todo = Shell(cluster), list(steps((ROOT / page).read_text()))
    assert any(step.shown for step in todo)
    try:
        for step in todo:
            shell.expect(step)
    finally:
        for record in cluster.work.glob("examples/*/state/up.json"):  # It has not got to its last lines.
            cluster.cli("down", "--dir", record.parent)
