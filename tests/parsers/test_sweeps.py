"""From `--sweep` and `--each-row` to each member's parameters."""

import csv
import io
import itertools
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from actorsched.client.submitting import submission
from actorsched.nodes.protocol import placeholders
from actorsched.nodes.protocol.errors import BadInput
from tests.parsers.test_submissions import first_member

TRIALS = [{"lr": "0.1", "seed": "1"}, {"lr": "0.01", "seed": "2"}]
NAMING, SILENT = ["train", "{lr}", "{seed}"], ["train"]


def parameters(command=SILENT, **options):
    new = submission.build(command, options)
    names = placeholders.parameters(new.spec)
    return [dict(zip(names, new.members.values(n + 1), strict=True)) for n in range(new.members.count)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "trials.csv"

    def read(content, command=SILENT):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return parameters(command, each_row=path)

    return read


def test_a_grid_has_every_combination_with_the_last_name_changing_fastest():
    grid = [{"lr": lr, "seed": seed} for lr in ("0.1", "0.01") for seed in "012"]
    assert parameters(sweep=["lr=0.1, 0.01", "seed=0,1,2"]) == grid
    assert parameters(sweep={"lr": [0.1, 0.01], "seed": range(3)}) == grid


def test_a_value_in_double_quotes_may_hold_commas_or_nothing():
    assert [it["a"] for it in parameters(sweep='a="1,2","",x=y,"""q"""')] == ["1,2", "", "x=y", '"q"']


@pytest.mark.parametrize(
    "values",
    [
        ["[64,64]", "[128, 128]"],
        ["(1,2)", "3", "{a:1,b:[2,(3,4)]}", "Adam(0.9,0.99)x"],
        ['{"a": "]", "b": "\\",("}', "['(', 2]"],
        ["'a,b'", 'k="c,d"'],
        ["it's", "(Jo's,Al's)", "'90s", "'80s", '5"', '6"'],
        ["1)", "2]", ":("],
    ],
)
def test_commas_inside_brackets_and_quotes_do_not_split(values, caplog):
    for sweep in f"a={','.join(values)}", {"a": ", ".join(values)}, {"a": values}:
        assert [it["a"] for it in parameters(sweep=sweep)] == values
    assert not caplog.text


def test_a_sweep_of_one_list_is_one_job_with_a_note(caplog):
    assert parameters(sweep='a="[0,1)"') == [{"a": "[0,1)"}] and not caplog.text
    assert parameters(sweep="lr=[0.1,0.01]") == [{"lr": "[0.1,0.01]"}]
    assert "has the one value [0.1,0.01]" in caplog.text


nested = st.recursive(
    st.integers() | st.text("a,'\"\\()[]{} ", max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("k,]", max_size=2), inner, max_size=2)
    ),
    max_leaves=5,
)


@given(st.lists(st.lists(nested, max_size=3), min_size=1, max_size=3), st.sampled_from([repr, json.dumps]))
def test_lists_written_as_python_or_json_come_back_whole(lists, write):
    values = list(map(write, lists))
    assert [it["a"] for it in parameters(sweep=f"a={','.join(values)}")] == values


@pytest.mark.parametrize(
    ("sweep", "complaint"),
    [
        ("a=[1,2],[3,4", "brackets of '.3,4' do not match"),
        ("a=(0,1],[1,2)", "do not match"),
        ("lr", "as in lr=0.1"),
        ("lr=", "empty value"),
        ("lr=1,", "empty value"),
        ("=1", "a name has"),
        (["lr=1", "LR=2"], "both be .ACTORSCHED_PARAM_LR"),
        ({"lr": []}, "no values"),
        ({}, "has 0 parameters"),
        ({"a": ["\0"]}, "NUL"),
        ({name: range(100) for name in "abcdef"}, "1,000,000,000,000 jobs"),
        ({"a": range(10**30)}, "too many"),
        ({"a": ["x" * 100_000], "b": range(10_000)}, "MiB of values"),
    ],
)
def test_a_bad_grid_is_refused_before_it_is_built(sweep, complaint):
    with pytest.raises(BadInput, match=complaint):
        parameters(sweep=sweep)


def test_a_name_is_matched_in_any_letter_case_and_with_any_joiner():
    words = [
        "{Learning Rate}",
        "{learning_rate}",
        "{LEARNING-RATE}",
        "{size (mm)}",
        "{size_mm}",
        "{rate}",
        "{}",
    ]
    argv, variables, _ = first_member(["x", *words], each_row=[{"Learning Rate": 1, "Size (mm)": 2, "#": 3}])
    assert argv == ["x", "1", "1", "1", "2", "2", "{rate}", "{}"]
    assert (variables["ACTORSCHED_PARAM_LEARNING_RATE"], variables["ACTORSCHED_PARAM_SIZE_MM"]) == ("1", "2")


@pytest.mark.parametrize("name", ["index", "id", "line", "command", "attempt"])
def test_a_parameter_named_like_a_placeholder_of_ours_wins_and_is_quoted(name):
    place = f"{{{name}}}"
    argv, variables, paths = first_member(f"echo {place}", shell=True, sweep={name: ["a; b"]}, output=place)
    assert (argv[2], paths[0]) == ("echo 'a; b'", "a; b")
    assert variables == {"ACTORSCHED_INDEX": "1", f"ACTORSCHED_PARAM_{name.upper()}": "a; b"}


def test_members_of_a_grid_may_not_share_an_output_file():
    with pytest.raises(BadInput, match=r"members 1 and 2 .* put \{index\}"):
        parameters(sweep=["id=a", "seed=1,2"], output="{id}.log")


@pytest.mark.parametrize("command", [NAMING, SILENT], ids=["naming", "silent"])
@pytest.mark.parametrize(
    "content",
    [
        "lr,seed\n0.1,1\n0.01,2",
        "\ufefflr;seed\r\n0.1;1\r\n0.01;2\r\n",
        "lr\tseed\r\n0.1\t1\r\n0.01\t2\r\n".encode("utf-16"),
        "lr,seed\r0.1,1\r0.01,2\r",
        '"lr","seed"\n"0.1","1" \n"0.01", "2"\n',
        "sep=|\nlr|seed\n0.1|1\n0.01|2\n",
        "\n,,\n,lr,,seed,\n,0.1,,1,\n,,,,\n\n,0.01,,2\n",
        " lr , seed \n 0.1 , 1 \n0.01, 2\n",
        ",lr,seed\n0,0.1,1\n1,0.01,2\n",
        "```csv\nlr,seed\n0.1,1\n0.01,2\n```\n\n",
        "Here it is:\n~~~\nlr;seed\n0.1;1\n0.01;2\n~~~",
        "My trials\nlr,seed\n0.1,1\n0.01,2\n",
        "My trials;\nby me;\n;\nlr;seed\n0.1;1\n0.01;2\n",
        "Trials, of March\n\nlr\tseed\n0.1\t1\n0.01\t2\n",
    ],
)
def test_a_table_is_read_as_people_save_it(read, content, command):
    assert read(content, command) == TRIALS


@pytest.mark.parametrize("title", ["Trials, of March", "Trials, of, March", "Exported,2026-03-01"])
def test_a_title_that_could_be_a_header_is_skipped_if_the_command_tells_and_else_named(read, title, caplog):
    content = f"{title}\nlr,seed\n0.1,1\n0.01,2\n"
    assert read(content, NAMING) == TRIALS
    assert "the header is line 2" in caplog.text
    with pytest.raises(BadInput, match=r"line 1\b.*delete any title"):
        read(content)


def test_a_decimal_comma_is_kept_whole_and_mentioned(read, caplog):
    assert read("lr;seed\n0,1;1\n0,01;2\n") == [{"lr": "0,1", "seed": "1"}, {"lr": "0,01", "seed": "2"}]
    assert "line 2: 0,1 is passed as written" in caplog.text
    assert read("lr\n0,1\n0,01\n") == [{"lr": "0,1"}, {"lr": "0,01"}]


def test_commas_in_a_single_column_are_not_taken_for_a_header(read):
    content = "name\nSmith, Jo\nDoe, Al\n"
    assert read(content, ["x", "{name}"]) == [{"name": "Smith, Jo"}, {"name": "Doe, Al"}]
    with pytest.raises(BadInput, match="could each be the header"):
        read(content)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "is empty"),
        ("lr,seed\n", "no rows"),
        ("lr,seed\n(1/s),\n0.1,1\n0.01,2\n", "line 2 .*looks like units"),
        ("lr,seed\n,-\na,1\n", "line 2 .*looks like units"),
        ("lr,seed\n1,a\n#2,b\n3,c\n", "line 3 .*starts with #"),
        ("lr;seed\r\n  # the old ones\r\n1;2\r\n", "line 2 .*starts with #"),
        ('"lr","seed"\n"1","2"\n#"3","4"\n', "line 3 .*starts with #"),
        ("lr,seed\n100,1\n#200,2\n", "line 3 .*starts with #"),
        ("lr,seed\n#only,1\n", "line 2 .*starts with #"),
        ("lr,seed\n" + "#ff0000,1\n" * 300 + "##00ff00,2\n", "line 302 .*starts with #"),
        ("lr,seed\n---,---\na,b\n", "line 2 .*looks like units or a rule"),
        ("lr,seed\n0.1,1\n0.01,2\nTotal,3\n", "line 4 .*looks like totals"),
        ("lr;seed\na;0,1\nb;0,2\n\nGrand total;0,3\n", "line 5 .*looks like totals"),
        ("lr,seed\na,1\nb,2\n,3\n", "line 4 .*looks like totals"),
        ("lr,seed\n" + "a,2\n" * 300 + "TOTAL:,600\n", "line 302 .*looks like totals"),
        ("```\nlr,seed\n1,2\n```\nGood luck, then\n", "line 5, comes after the fence"),
        ("| lr | seed |\n|---|---|\n| 1 | 2 |\n", "line 1, would be a single column"),
        ("lr seed\n0.1 1\n", "line 1, would be a single column"),
        ("0.1,1\n0.01,2\n", "line 1, has only numbers"),
        ("lr,seed\n0.1,1\n0,01,2\n", "line 3, does not fit"),
        ("lr,seed\n0.1,1\n\n0.01\n", "line 4, does not fit"),
        ('lr,seed\n0.1,1\n"0.01,2\n3,4\n', "line 3: a quoted value"),
        ("lr,seed,LR\n1,2,3\n", "line 1: 'lr' and 'LR'"),
        ("lr,seed\n" + "1,2\n" * 30 + "lr,seed\n", "line 32, repeats the header"),
        ("lr,seed\n1,caf\xe9\n".encode("cp1252"), "line 2, is not UTF-8"),
        (b"PK\x03\x04\x00\x00", "save it as CSV"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(read, content, complaint):
    with pytest.raises(BadInput, match=complaint):
        read(content, NAMING)


def test_text_in_a_fence_keeps_its_columns_and_a_fence_in_a_value_stays(read):
    assert read("```\na,b\nx,y\nz,w\n```\n") == [{"a": "x", "b": "y"}, {"a": "z", "b": "w"}]
    assert read('a,b\n"see\n```\ncode\n```\n",y\n') == [{"a": "see\n```\ncode\n```\n", "b": "y"}]


@pytest.mark.parametrize(
    "rows",
    [
        *("None,auto 5,1 9,2", "s,1 m,2 l,4", "m,h 1,2 3,4", "[64],auto 32,1"),
        *("a,1 b,2 c,3", "a,1 b,2 ,4", "a,1 b,3 ,2", "part,1 total,7", "a,1 b,2 total-rna,3"),
        *("train,10 val,30 all,20", "train,10 val,30 all,40", "min,1 max,3 mean,2", "mean,1 max,2 sum,3"),
        *("#ff0000,1 #0F0,2", "a,#1 b#,#2"),
    ],
)
def test_values_that_only_resemble_units_totals_or_comments_are_jobs(read, rows):
    found = read("\n".join(["lr,seed", *rows.split()]), NAMING)
    assert [f"{it['lr']},{it['seed']}" for it in found] == rows.split()


@pytest.mark.parametrize(("rows", "line"), [("mg/L,- 1,2 3,4", 2), ("a,1 b,2 Sum,3", 4), ("a,1 total,7", 3)])
def test_a_row_that_may_be_units_or_totals_is_a_job_with_a_note(read, rows, line, caplog):
    assert len(read("\n".join(["lr,seed", *rows.split()]), NAMING)) == len(rows.split())
    assert f"line {line}, is a job too" in caplog.text


def test_a_hash_may_start_the_header_a_quoted_value_or_a_line_inside_one(read):
    found = read('# Of March\n#tag,n\n"#a",1\n"b\n#c",2\n', ["x", "{tag}"])
    assert found == [{"#tag": "#a", "n": "1"}, {"#tag": "b\n#c", "n": "2"}]
    assert read("#\tb\n\t#x\n1\ty\n") == [{"#": "", "b": "#x"}, {"#": "1", "b": "y"}]


def test_a_misspelt_placeholder_is_mentioned_and_other_braces_are_not(caplog):
    parameters(["awk", "{print}", "{index}"], sweep=["seed=1", "indent=2"])
    assert not caplog.text
    parameters(["train", "{sede}"], sweep="seed=1")
    assert "named sede; did you mean {seed}?" in caplog.text


def test_a_title_is_skipped_although_the_command_has_a_placeholder_of_ours(read):
    assert read("Index\n\nlr,seed\n0.1,1\n0.01,2\n", ["train", "{index}", "{lr}"]) == TRIALS
    rows = read("kind,n\nindex,1\nid,2\n", ["train", "{index}", "{id}"])
    assert rows == [{"kind": "index", "n": "1"}, {"kind": "id", "n": "2"}]


cells = st.text(st.sampled_from("a1 ,;\t\"'\n#é"), max_size=5).map(lambda text: f"<{text}>")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
@example([('<" \n>', '<\n" \n,"  \n>')], ",")
def test_what_a_csv_writer_wrote_is_read_back(read, rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(itertools.chain([("lr", "seed")], rows))
    assert read(text.getvalue(), NAMING) == [{"lr": lr, "seed": seed} for lr, seed in rows]
