"""The manual says what is so."""

import re
from pathlib import Path

import actorsched
from actorsched.client.submission import JobOptions
from tests.client.support import run_program

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL))


def test_the_examples_print_what_the_manual_shows(running):
    assert run_program(running, blocks("python")) == blocks("text") != ""


def test_the_manual_names_every_export_and_option():
    names = [*actorsched.__all__, *JobOptions.__annotations__]
    assert [name for name in names if not re.search(rf"`{name}\b", MANUAL)] == []
