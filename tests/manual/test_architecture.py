"""The architecture page names the source as it is."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp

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


def test_no_modules_import_each_other_even_for_types():
    graph = grimp.build_graph("actorsched", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 400  # It raises CycleError.


def test_no_two_public_classes_have_one_name():
    names = Counter(name for it in SOURCE for name in re.findall(r"^class ([A-Z]\w+)", it.read_text(), re.M))
    assert names["Scheduler"] == 1 and [name for name, count in names.items() if count > 1] == []
