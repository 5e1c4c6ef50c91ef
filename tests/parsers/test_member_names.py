"""The names and folders of an array's members."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.client.submitting import environment, submission
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.specs import Spec

FIRST = 1 << ids.BITS | 1


def texts(*words):
    return st.lists(st.sampled_from(words), max_size=3).map("".join)


@given(
    st.tuples(texts("a", "b", "[", "{", "{0}"), texts("{x}", "{index}", "-"), texts("a", "b")).map(
        "{x}".join
    ),
    texts("a", "b", "*", "?", "[", "1"),
    st.lists(texts("a", "b"), min_size=1, max_size=6),
)
def test_a_filter_picks_just_the_members_whose_names_match(name, glob, values):
    spec, jobs = Spec(name, ("true",), "/", columns=("param x",)), range(FIRST, FIRST + len(values))
    names = [name.replace("{x}", it).replace("{index}", str(at)) for at, it in enumerate(values, 1)]
    assert [placeholders.name_of(spec, job, (it,)) for job, it in zip(jobs, values, strict=True)] == names
    found = placeholders.named(spec, glob, jobs, lambda job: (values[job - FIRST],))
    assert [job for stretch in found for job in stretch] == [
        job for job, it in zip(jobs, names, strict=True) if fnmatchcase(it, glob.replace("[", "[[]"))
    ]


@pytest.mark.parametrize(
    ("cwd", "line", "folder"),
    [
        ("{line}/x", "a", "/here{line}/a/x"),
        ("{line}/x", "/a", "/a/x"),
        ("/{line}", "a", "/a"),
        ("x{line}", "a", "/here{line}/xa"),
        (None, "a", "/here{line}"),
        ("x", "a", "/here{line}/x"),
        ("~", "a", "/home{line}/"),
        ("~/x{line}", "a", "/home{line}/xa"),
        ("/here/runs/{line}", "/a", "/here/runs//a"),
        ("/here/{other}/${line}", "a", "/here/{other}/${line}"),
    ],
)
def test_a_value_makes_the_folder_absolute_only_where_the_user_began_it(cwd, line, folder, monkeypatch):
    monkeypatch.setattr(environment, "current_folder", lambda: b"/here{line}")
    monkeypatch.setenv("HOME", "/home{line}")
    cwd = submission.folder(cwd)
    assert placeholders.folder_of(Spec("n", ("true",), cwd, columns=("line",)), FIRST, (line,)) == folder


def test_a_column_with_any_name_is_no_pattern():
    assert placeholders.name_of(Spec("{[}", ("true",), "/", columns=("[",)), FIRST, ("a",)) == "a"
