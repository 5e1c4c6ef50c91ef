"""Reading submit descriptions: macros, arguments, the forms of queue, and what the commands mean."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.dagman.submit_files import expressions, job, transfer, words
from actorsched.dagman.submit_files.nodes import Descriptions
from actorsched.dagman.text import Mistake
from tests.dagman.support import read, script, write

pytestmark = pytest.mark.usefixtures("here")


def each(description, aspect=lambda macros: macros.get("x"), dag="", environment=None):
    """What the aspect comes to for each process of node a."""
    write("a.sub", description)
    workflow = read("JOB a a.sub\n" + textwrap.dedent(dag))
    descriptions = Descriptions(workflow, environment or {}, may_run=True)
    macros, queue = descriptions.read(0, {"cluster": "42", "retry": "1"})
    return [aspect(macros) for _ in descriptions.processes(macros, queue, "/s")]


@pytest.mark.parametrize(
    ("value", "expanded"),
    [
        (
            "$(P) $(none)| $(none:$(n)) $(empty:d) $(DOLLAR)(p) $HOME $(a b)",
            "a/b/c.txt | 3 d $(p) $HOME $(a b)",
        ),
        ("$(Cluster).$(ProcId) $(JobId) $(JOB) $(RETRY) $(later)", "42.0 42.0 a 1 last"),
        ("$ENV(V) $ENV(W) $ENV(W:d,e)", "v UNDEFINED d,e"),
        ("$(k) $INT(k,%03d) $INT(7/2) $REAL(half,%.2f) $REAL(n) $INT($(n)*2)", "0 + 1 001 3 0.50 3 6"),
        ("$Fp(p) $Fd(p) $Fdb(p) $Fn(p) $Fx(p) $Fxb(p) $Fnx(p) $Fpn(p)", "a/b/ b/ b c .txt txt c.txt a/b/c"),
        (
            "$Fqn(p) $Fqan(p) $Fw(p) $BASENAME(p,.txt) $DIRNAME(p) $basename(p)",
            "\"c\" 'c' a\\b\\c.txt c a/b/ $basename(p)",
        ),
        ("$SUBSTR(p,-3) $SUBSTR(p,2,1) $SUBSTR(p,1,-4) $CHOICE(1,u,v) $CHOICE(Step,list)", "txt b /b/c v r"),
        ("$RANDOM_CHOICE(z,z) $RANDOM_INTEGER(5,9,7) $($(name))", "z 5 3"),
        (
            "$$(Cpus) $$(Memory) $$([RequestCpus * 2]) $$(Site) $$(Other:d) $$(CondorScratchDir)",
            "3 3072 6 here d /s/42.0",
        ),
        ("$(MY.Site) $(grown)", '"here" one two'),
    ],
)
def test_macros_are_expanded(value, expanded):
    known = "p = a/b/c.txt\nn = 3\nempty =\nk = $(Process) + 1\nhalf = 1.0/2\nlist = r, s\nname = n\n"
    known += '+Site = "here"\nrequest_cpus = $(n)\nrequest_memory = 1024 * RequestCpus\n'
    known += "grown = one\ngrown = $(GROWN) two\nlater = first\n"
    description = f"{known}x = {value}\nlater = last\nqueue\nlater = too late"
    assert each(description, environment={"V": "v"}) == [expanded]


def test_the_file_overrides_vars_unless_they_are_appended():
    dag = """
        VARS a early="vars" output="$(JOB).txt" seen="1"
        VARS a APPEND late="vars" unseen="1"
        JOB p p.sub
        JOB q p.sub
        PARENT p q CHILD a
    """
    description = """
        job = mine
        early = file
        late = file
        output = $(output)
        if defined unseen
          branch = wrong
        elif ! $(seen)
          branch = wrong
        else
          if version >= 24.0
            branch = right
          else
            this is never read
          endif
        endif
        x = $(early) $(late) $(output) $(branch) \\
            # Dropped.
            $(DAG_PARENT_NAMES)
        queue
    """
    assert each(description, dag=dag) == ["file vars a.txt right p,q"]


def test_files_and_the_output_of_commands_are_included():
    write("more", "a = file")
    script("make", 'echo "b = $1"')
    assert each("include : more\ninclude ifexist : no\ninclude : make $(a) |\nx = $(a) $(b)\nqueue") == [
        "file file"
    ]


@pytest.mark.parametrize(
    ("queue", "values"),
    [
        ("queue 0", []),
        ("Queue $(n) * 1", ["||0.0", "||0.1"]),
        ("queue 2 a in (u, v)", ["u||0.0", "u||0.1", "v||1.0", "v||1.1"]),
        ("queue a in [2] (u v w)", ["w||2.0"]),
        ("queue a in u v,w", ["u||0.0", "v||1.0", "w||2.0"]),
        ("queue a in [1::2] (\n u v\n w x\n)", ["v||1.0", "x||3.0"]),
        ("queue a, b from items", ["u|v, w x|0.0", "#one||1.0"]),
        ("queue a b from (\n u,v\n # no\n w (x)\n)", ["u|v|0.0", "w|(x)|1.0"]),
        ("queue a from cat items |", ["u v, w x||0.0", "#one||1.0"]),
        ("queue a matching *.dat", ["1.dat||0.0", "d.dat/||1.0"]),
        ("queue a matching files *.dat 1.*", ["1.dat||0.0"]),
        ("queue A matching dirs *", ["d.dat/||0.0"]),
    ],
)
def test_the_forms_of_queue(queue, values):
    write("items", "u v, w x\r\n\r\n#one")
    write("1.dat", "")
    write("d.dat/file", "")
    assert each(f"n = 2\nx = $(a)|$(b)|$(ItemIndex).$(Step)\n{queue}\n") == values


def test_an_item_can_set_a_command():
    assert each("queue arguments from (\n a b\n)", job.arguments) == [["a", "b"]]
    assert each("x = $(Item)\nqueue in (a)") == ["a"]


@pytest.mark.parametrize(
    ("value", "split"),
    [
        (r"-t 'x y' \"z\" a\b", ["-t", "'x", "y'", '"z"', r"a\b"]),
        (r'''"-t 'x y' 'it''s' ""z"" '' a'b c'\d"''', ["-t", "x y", "it's", '"z"', "", r"ab c\d"]),
        ('""', []),
    ],
)
def test_both_syntaxes_of_arguments(value, split):
    assert words.split_arguments(value, None) == split


@given(st.lists(st.text("a '\"\\\t$")))
def test_any_arguments_survive_quoting_in_the_new_syntax(arguments):
    quoted = " ".join("'" + it.replace("'", "''").replace('"', '""') + "'" for it in arguments)
    assert words.split_arguments(f'"{quoted}"', None) == arguments


def test_both_syntaxes_of_environment_and_getenv():
    assert words.split_environment("A=1; B='x y';C=", None) == {"A": "1", "B": "'x y'", "C": ""}
    assert words.split_environment("\"A=1 B='x y'\"", None) == {"A": "1", "B": "x y"}
    available = dict.fromkeys(["PATH", "LD_A", "LD_B", "X"], "")
    for value, names in ("", []), ("TRUE", list(available)), ("path, LD_*, !ld_b", ["PATH", "LD_A"]):
        assert each(f"getenv = {value}\nqueue", lambda it: list(job.inherited(it, available))) == [names]


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        ("", (1, 0, None, None)),
        ("request_memory = 500.0\nrequest_disk = 2", (1, 0, 500 << 20, 2 << 10)),
        (
            "request_memory = 1.5 gb\nrequest_disk = 1T\nRequestCpus = 2\nrequest_gpus = 1",
            (2, 1, 1536 << 20, 1 << 40),
        ),
        (
            "request_memory = ifThenElse(isUndefined(MemoryUsage), 2 * 50, MemoryUsage)",
            (1, 0, 100 << 20, None),
        ),
        ("request_memory = MemoryUsage * 2\nrequest_cpus = 0", (1, 0, None, None)),
    ],
)
def test_requests_have_the_units_of_htcondor(lines, wanted):
    assert each(f"{lines}\nqueue", lambda it: job.resources(it, lambda *_: None)[:4]) == [wanted]


def test_retry_until_becomes_the_codes_that_end_the_reruns():
    (plan,) = each("retry_until = ExitCode > 253 || ExitCode == 7\nsuccess_exit_code = 3\nqueue", job.reruns)
    assert plan == {"success": 3, "retries": 2, "final": [3, 7, 254, 255]}


@pytest.mark.parametrize(
    ("lines", "transfers"),
    [
        ("", False),
        ("should_transfer_files = yes", True),
        ("transfer_input_files = a", True),
        ('transfer_output_files = ""', True),
        ("when_to_transfer_output = ON_EXIT_OR_EVICT", True),
        ("transfer_input_files = a\nshould_transfer_files = IF_NEEDED", True),
        ('transfer_output_remaps = "a = b"\nshould_transfer_files = if_needed', True),
        ("should_transfer_files = IF_NEEDED", False),
        ('transfer_output_remaps = "a = b"\nshould_transfer_files = NO', False),
    ],
)
def test_when_a_job_gets_a_scratch_folder(lines, transfers):
    assert each(f"{lines}\nqueue", lambda it: bool(transfer.plan(it))) == [transfers]


def test_macros_that_double_are_stopped_at_a_limit():
    doubling = "".join(f"m{at} = $(m{at + 1})$(m{at + 1})\n" for at in range(50))
    assert each(f"{doubling}x = $(m0)\nqueue") == [""]
    with pytest.raises(Mistake, match="limit of 6 MiB"):
        each(f"{doubling}m50 = z\nx = $(m0)\nqueue")
    with pytest.raises(Mistake, match="limit for one node is 100,000"):
        each("queue 1000000000")


@given(st.integers(-99, 99), st.integers(-99, 99).filter(bool))
def test_whole_numbers_divide_as_in_c(left, right):
    quotient, rest = (expressions.evaluate(f"{left} {it} {right}") for it in "/%")
    assert (quotient, quotient * right + rest) == (int(left / right), left)
