"""What a check refuses, calls a mistake, or only warns of."""

import contextlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from actorsched.dagman import check
from actorsched.dagman.text import Unsupported
from tests.dagman.support import read, request, script, write

pytestmark = pytest.mark.usefixtures("here")


def findings(description, dag="JOB a a.sub"):
    write("a.sub", description)
    return check.inspect(read(dag), request(), {})


@pytest.mark.parametrize(
    ("line", "feature"),
    [
        *[
            (f"universe = {it}", it)
            for it in ("grid", "parallel", "java", "vm", "standard", "docker", "container")
        ],
        ("container_image = x.sif", "container_image"),
        ('+SingularityImage = "x"', r"\+SingularityImage"),
        ("hold = True", "hold"),
        ("executable = /usr/bin/condor_dagman", "condor_dagman"),
        ("transfer_input_files = a, osdf:///b", "osdf:///b"),
        ('transfer_output_remaps = "a = s3://b"', "s3://b"),
        ("output_destination = https://b", "https://b"),
        ("arguments = $$(GLIDEIN_Site)", "GLIDEIN_Site"),
        ("output = $$(Name).out", "Name"),
    ],
)
def test_a_job_that_cannot_run_here_is_refused_with_its_line(line, feature):
    with pytest.raises(Unsupported, match=rf"^a\.sub:2: .*{feature}"):
        findings(f"executable = not-yet\n{line}\nqueue")


def test_a_refusal_is_found_wherever_it_hides():
    job = "executable = /bin/true\nuniverse = $(u:vanilla)\n"
    with pytest.raises(Unsupported, match="second queue"):
        findings(f"{job}queue\nqueue")
    with pytest.raises(Unsupported, match="universe vm"):
        findings(f"{job}queue", 'JOB a a.sub\nJOB b a.sub\nJOB c a.sub\nVARS c u="vm"')
    with pytest.raises(Unsupported, match="universe vm"):
        findings(f"{job}queue u in (vanilla, vm)")
    with pytest.raises(Unsupported, match="universe vm"):
        findings(f"{job}u = vm\nqueue x from not-yet")
    write("inner.dag", "JOB a a.sub")
    with pytest.raises(Unsupported, match="universe vm"):
        findings(f"{job}u = vm\nqueue", "SUBDAG EXTERNAL s inner.dag")
    assert not findings(f"{job}u = vm\nqueue", "JOB a a.sub NOOP\nJOB b a.sub DONE").mistakes


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('arguments = a "b"', "bare double quote"),
        ('arguments = "a \'b"', "single quote that is not closed"),
        ('arguments = "a" b', "enclosed in one pair"),
        ("environment = A", "NAME=value"),
        ("request_memory = 2 gigs", "must be a number"),
        ("request_cpus = -1", "out of range"),
        ("universe = vanila", "no universe"),
        ("just words", "expected `name = value`"),
        ("if maybe so\nendif", "not a condition"),
        ("endif", "has no if"),
        ("arguments = $(b)\nb = $(arguments)", "in a circle"),
        ("request_memory = Disk\nrequest_disk = 1 +", "must be a number"),
        ("arguments = $INT(words)", "cannot be worked out"),
        ("include : a.sub", "limit of 64 levels"),
        ("queue 1000000 #", "not a number of jobs"),
        ("should_transfer_files = NO\ntransfer_input_files = x", "files to transfer are listed"),
    ],
)
def test_a_mistake_in_a_submit_file_is_named_with_its_line(line, said):
    queue = "" if line.startswith("queue") else "queue"
    (mistake,) = findings(f"executable = /bin/true\n{line}\n{queue}").mistakes
    assert mistake.startswith(("a.sub:2: ", "a.sub:3: "))
    assert said in mistake


def test_what_an_earlier_step_may_yet_write_is_only_a_warning(here):
    script("make", "touch ran")
    write("b.sub", 'executable = /bin/true\narguments = "\nperiodic_hold = true\nrank = 1\nqueue')
    write("c.sub", "include : make |\nqueue")
    dag = "JOB a a.sub\nJOB b b.sub\nJOB c c.sub\nJOB d gone.sub\nPARENT a CHILD b\nSCRIPT PRE a gone.sh"
    found = findings("executable = later\ntransfer_input_files = data\nqueue", dag)
    assert not found.mistakes
    assert [it.split(":")[0] for it in found.absent] == ["w.dag", "a.sub", "a.sub", "c.sub", "w.dag"]
    assert [it.split(" ")[1] for it in found.warnings] == ["periodic_hold", "arguments"]
    assert list(found.ignored) == ["rank"]
    assert not (here / "ran").exists()


def test_files_that_would_be_kept_at_an_eviction_get_a_warning():
    description = "shell = true\nwhen_to_transfer_output = {}\nqueue"
    [warning] = findings(description.format("on_exit_or_evict")).warnings
    assert warning.startswith("a.sub:2: ON_EXIT_OR_EVICT works as ON_EXIT")
    assert not findings(description.format("ON_EXIT")).warnings


PIECES = [
    *(
        "$(",
        "$$(",
        "$$([",
        "$INT(",
        "$REAL(",
        "$Fpq(",
        "$CHOICE(",
        "$SUBSTR(",
        "$RANDOM_INTEGER(",
        "$EVAL(",
        "%d",
        "1e999",
    ),
    *(
        "arguments = ",
        "request_memory = ",
        "request_cpus = ",
        "+a = ",
        "x = ",
        "if ",
        "queue ",
        " in ",
        " from ",
        "include",
    ),
    *(" matching ", "Memory", "Cpus", "retry_until = ", "\nqueue\n", *"ax01()[]{},:?*/-\"'\\ \n\n"),
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=14))
def test_any_description_is_understood_or_named_as_wrong(pieces):
    with contextlib.suppress(Unsupported):
        found = findings("executable = /bin/true\n" + "".join(pieces) + "\nqueue")
        assert all(it.startswith("a.sub") for it in (*found.mistakes, *found.absent))
