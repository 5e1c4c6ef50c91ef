import os
import random
import shlex
import sys

import pytest

from actorsched.client.submitting import batch_scripts, submission
from actorsched.nodes.protocol.errors import BadInput

SCRIPT = "#!/bin/bash\n\n  # For the big cluster.\n#SBATCH -c4 --mem=8G # --gres=gpu:1\necho hello\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for path in map(tmp_path.joinpath, ["job.sbatch", "bin/installed", "sub/my job"]):
        path.parent.mkdir(exist_ok=True)
        path.write_text(SCRIPT)
        path.chmod(0o755)
    return tmp_path


def is_refused(command, **options):
    try:
        submission.build(command, options)
    except BadInput as error:
        assert "#SBATCH" in str(error)
        return True
    return False


@pytest.mark.parametrize("shell", [False, True])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("./job.sbatch 1 2", True),
        ("installed", True),
        ("bash job.sbatch", True),
        ("bash installed", True),
        ("/bin/bash --login -eo pipefail 'sub/my job'", True),
        ("python3.12 -u job.sbatch", True),
        ("env A=1 nice -n 5 timeout 1h ./job.sbatch", True),
        ("bash -lc 'module load x; A=1 ./job.sbatch > log 2>&1'", True),
        ("sh -c 'cd sub && \"./my job\"'", True),
        ("sh -c 'bash < job.sbatch'", True),
        ("sh -c '. ./job.sbatch'", True),
        ("sbatch job.sbatch", False),
        ("env A=1 sbatch ./job.sbatch", False),
        ("sh -c 'id=$(sbatch ./job.sbatch); sbatch -d afterok:$(cat id) ./job.sbatch'", False),
        ("cat job.sbatch", False),
        ("job.sbatch", False),
        ("bash -n job.sbatch", False),
        ("bash missing.sh job.sbatch", False),
        ("python -m job.sbatch", False),
        ("./sub", False),
        ("sh -c 'cd sub; ./job.sbatch'", False),
        ("sh -c 'echo \"a; ./job.sbatch\" > ./job.sbatch # ; ./job.sbatch'", False),
        ("sh -c 'sbatch <<END\n#!/bin/sh\n#SBATCH -c4\n./job.sbatch\nEND'", False),
    ],
)
def test_only_a_command_that_runs_the_script_is_refused(line, expected, shell):
    assert is_refused(line if shell else shlex.split(line), shell=shell) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SCRIPT.replace("\n", "\r\n"), True),
        ("#SBATCH\t--time=5", True),
        ("#!/bin/sh\nset -e\n#SBATCH -c4\n", False),
        ("#!/bin/sh\n  #SBATCH -c4\n##SBATCH -c4\n# SBATCH -c4\n#sbatch -c4\n#SBATCH\n", False),
    ],
)
def test_only_the_directives_that_slurm_reads_count(folder, text, expected):
    (folder / "other").write_text(text, newline="")
    assert is_refused(["bash", "other"]) == is_refused(text, shell=True) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bash ~/job.sbatch", True),
        ("$PWD/job.sbatch", True),
        ('bash "${HOME}/sub/my job"', True),
        ("$(pwd)/job.sbatch", True),
        ("cd $HOME/bin; $PWD/installed", True),
        ("cd /; cd; ./job.sbatch", True),
        ("export A=~/bin; B=$A/installed; bash $B", True),
        ("bash $GIVEN", True),
        ("bash '$GIVEN'; bash \\$GIVEN; bash '~'/job.sbatch", False),
        ("bash ${UNKNOWN}job.sbatch", False),
        ("cd /; $PWD/job.sbatch", False),
        ('A=\'sh -c "$A"\'; sh -c "$A"', False),
        ("A=aa; " + "A=$A$A; " * 60 + "$A", False),
    ],
)
def test_paths_are_expanded_as_the_shell_will(folder, monkeypatch, line, expected):
    monkeypatch.setenv("HOME", str(folder))
    env = {"GIVEN": "job.sbatch"}
    assert is_refused(line, shell=True, env=env) == is_refused(None, commands=[line], env=env) == expected


def test_each_members_own_folder_and_variables_are_followed():
    assert is_refused(["./my job"], cwd="{line}", each_line=["bin", "sub"])
    assert is_refused("bash $ACTORSCHED_LINE", shell=True, each_line=["job.sbatch"])


def test_the_refusal_names_the_line_and_the_options_to_use():
    with pytest.raises(BadInput, match=r"^\./job.sbatch, line 4, .* with --slots, --memory; then add --env"):
        submission.build(["./job.sbatch"], {})


def test_the_jobs_own_folder_path_and_members_are_followed():
    assert is_refused(["./my job"], cwd="sub")
    assert is_refused(["my job"], env={"PATH": "sub"})
    assert not is_refused(["installed"], env={"PATH": "sub"})
    assert is_refused(None, commands=["true", "bash job.sbatch 2"])
    assert is_refused(["bash", "{line}"], each_line=["missing", "sub/my job"])
    assert not is_refused(["sbatch", "{line}"], each_line=["job.sbatch"])


def test_the_variable_lets_it_through_when_given_or_exported(monkeypatch):
    assert not is_refused(["./job.sbatch"], env={"ACTORSCHED_IGNORE_SBATCH": 1})
    monkeypatch.setenv("ACTORSCHED_IGNORE_SBATCH", "1")
    assert not is_refused(["./job.sbatch"])
    assert is_refused(["./job.sbatch"], env={"ACTORSCHED_IGNORE_SBATCH": 0})


def test_a_fifo_is_not_opened(folder):
    os.mkfifo(folder / "pipe")
    assert not is_refused(["bash", "pipe"])


def test_a_loop_reads_its_script_once_a_second_and_a_mended_script_is_taken_at_once(folder, monkeypatch):
    now, reads = [0.0], []
    monkeypatch.setattr(batch_scripts, "monotonic", lambda: now[0])
    monkeypatch.setattr(batch_scripts, "open", lambda *it: reads.append(it) or open(*it), raising=False)  # noqa: SIM115
    assert is_refused([sys.executable, "job.sbatch"])
    (folder / "job.sbatch").write_text("print()")
    assert not any(is_refused([sys.executable, "job.sbatch", number]) for number in range(1000))
    assert len(reads) == 2
    (folder / "job.sbatch").write_text(SCRIPT)
    now[0] += 1
    assert is_refused([sys.executable, "job.sbatch"])


def test_no_shell_text_that_leaves_the_script_alone_is_refused_or_crashes():
    pieces = [*" \n\t;&|()<>'\"\\#=-~/é\udc80", "cd ", "bash ", "-c ", "env ", "-o ", "sub", "''", "x" * 300]
    chance = random.Random(1)
    for _ in range(2000):
        assert not is_refused("true;" + "".join(chance.choices(pieces, k=12)), shell=True)
