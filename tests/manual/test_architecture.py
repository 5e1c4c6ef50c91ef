"""The architecture page names the source as it is."""

import re

from tests.manual.pages import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
SOURCE = [path for top in ("actors", "actorsched", "nodes") for path in (ROOT / top).rglob("*.py")]


def test_each_file_that_it_names_exists():
    named = re.findall(r"[\w/]+\.py\b", PAGE.replace("`nodes.py`", "a user's file"))
    assert named and [name for name in named if not any(it.match(name) for it in SOURCE)] == []


def test_each_folder_of_the_source_is_on_its_map():
    the_map = PAGE.split("```")[1]
    assert {it.parent.name for it in SOURCE} - set(re.findall(r"(\w+)/", the_map)) == set()


def test_no_pattern_has_a_possessive_group_which_python_3_11_2_matches_wrongly():
    assert [it.name for it in SOURCE if re.search(r"\)[*+?]\+", it.read_text())] == []
