"""The page on functions says what is so."""

import re
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "functions.md").read_text()


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_the_examples_print_what_the_page_shows(shared):
    run = shared.spawn(program=[sys.executable, "-c", blocks("python")])
    assert run.communicate() == (blocks("text"), "")
    assert blocks("text")
