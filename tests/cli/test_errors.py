"""Each mistake gets one sentence that names it, and the exit code of its kind."""

import socket
import sys

import pytest
from msgspec.structs import replace

from actorsched.nodes.protocol.transport.access import Locator
from tests.cli.support import refused, the_sentence
from tests.harness import ACTORSCHED

OTHER_RELEASE = [
    sys.executable,
    "-Pc",
    "import actorsched.nodes.protocol as it; it.VERSION = 999; from actorsched.cli.main import main; main()",
]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("sumbit", "'sumbit'"),
        ("jobs --stat held", "`actorsched jobs --help`"),
        ("jobs --state done", "no state 'done'"),
        ("submit", "no command"),
        ("submit --time soon true", "--time takes a duration"),
        ("submit --env A true", "NAME=VALUE"),
        ("submit --each-line absent true", "cannot read absent"),
        ("submit --array 1-2 --output log true", "would both write to log"),
        ("run --local --hold true", "leave out --hold"),
        ("run --local --after 1 true", "no other job to wait for"),
        ("run --local --memory 9000T true", "that may be used here"),
        ("submit --after 1 2 -- true", "--after 1,2"),
        ("submit --sweep a=1 b=2 -- true", "its own --sweep"),
        ("run --sweep a=0.1 0.01 -- true", "0.01 would be taken for the program"),
        ("worker --memory 4000", "with its unit"),
        ("cancel", "say which jobs"),
        ("forget", "say which jobs"),
        ("cancel 1 --all", "either job ids or --all"),
        ("update 1", "say what to change"),
        ("show 1-2", "not a range"),
        ("wait x", "'x' is not a job id"),
        ("workers --timeout 1", "--timeout goes with --wait"),
        ("worker --slots 0", "--slots"),
    ],
)
def test_bad_usage_exits_2_without_asking_a_distributor(cluster, command, named):
    assert named in refused(cluster, *command.split())


@pytest.mark.parametrize("command", ["show", "logs", "wait", "jobs", "cancel"])
def test_an_unknown_id_exits_2(shared, command):
    assert "there is no job 99999" in refused(shared, command, 99999)


def test_a_missing_program_or_folder_is_named_with_its_worker(shared):
    sentence = refused(shared, "run", "no-such-program", code=127)
    assert "'no-such-program'" in sentence and "w1" in sentence
    sentence = refused(shared, "run", "--cwd", "absent", "true", code=126)
    assert f"{shared.work}/absent" in sentence and "w1" in sentence


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [(["--cwd", "absent", "true"], "no folder"), (["./absent"], "no program"), (["echo hi"], "--shell")],
)
def test_submit_warns_of_what_is_missing_here_since_a_worker_may_have_it(shared, arguments, warning):
    done = shared.cli("submit", *arguments)
    assert done.stdout.strip().isdecimal() and warning in the_sentence(done.stderr)


def test_with_no_distributor_nothing_runs_and_it_says_how_to_start_one(cluster):
    (workflow := cluster.root / "w.dag").write_text("JOB a {\nshell = touch ran\n}\n")
    for command in ("run", "touch", "ran"), ("dag", "run", workflow):
        sentence = refused(cluster, *command, code=3)
        assert "`actorsched up`" in sentence and "or add --local" in sentence
    assert f"--dir {cluster.work}/other`" in refused(cluster, "--dir", "other", "join-string", code=3)
    cluster.distributor().crash()
    assert "no distributor answers" in refused(cluster, "submit", "touch", "ran", code=3)
    assert not list(cluster.work.iterdir())


def test_a_join_string_admits_a_client_and_a_worker_without_the_folder(cluster):
    cluster.distributor()
    (word,) = cluster.cli("join-string").stdout.split()
    outside = {"ACTORSCHED_JOIN": word, "ACTORSCHED_DIR": str(cluster.work / "absent")}
    cluster.worker(1, name="far", env=outside, ready=False)
    done = cluster.cli("run", "--shell", "echo $ACTORSCHED_WORKER $ACTORSCHED_JOIN", env=outside)
    assert done.stdout == "far\n"


def last_words(cluster, *arguments, code, **options):
    """Of a node, which logs a little before it gives up."""
    lines = cluster.cli(*arguments, code=code, **options).stderr
    assert "Traceback" not in lines
    return the_sentence("\n".join(it for it in lines.splitlines() if not it[:4].isdecimal()))


def test_a_wrong_token_is_refused_for_clients_and_workers(shared):
    wrong = {"ACTORSCHED_JOIN": replace(Locator(str(shared.folder)).read(), token="wrong").join_string()}
    assert "refused the token" in refused(shared, "submit", "true", code=3, env=wrong)
    assert "refused the token" in last_words(shared, "worker", code=3, env=wrong)


@pytest.mark.parametrize("command", ["status", "worker"])
def test_a_damaged_join_string_is_named(shared, command):
    cut = Locator(str(shared.folder)).read().join_string()[:-9]
    assert "join string is damaged" in refused(shared, command, env={"ACTORSCHED_JOIN": cut})


def test_a_client_of_another_protocol_version_is_told_so(cluster):
    cluster.distributor(program=OTHER_RELEASE)
    assert "protocol version 999" in refused(cluster, "status", code=3)


@pytest.mark.parametrize("command", ["distributor", "up"])
def test_a_taken_port_is_named(cluster, command):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"port {port} is taken" in refused(cluster, command, "--host", "127.0.0.1", "--port", port)
    assert not cluster.processes()


@pytest.mark.parametrize("command", ["distributor", "up"])
def test_a_folder_has_only_one_distributor(shared, command):
    assert "already running" in refused(shared, command, "--host", "127.0.0.1")


def test_up_passes_on_the_complaint_of_a_node_and_leaves_nothing_running(cluster):
    sentence = refused(cluster, "up", "--host", "127.0.0.1", "--order", "absent:key")
    assert "cannot load --order absent:key" in sentence
    assert not cluster.processes()


def test_a_complaint_is_one_write_even_if_python_is_unbuffered(cluster):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        assert cluster.spawn("sumbit", stderr=theirs, env={"PYTHONUNBUFFERED": "1"}).wait() == 2
        assert ours.recv(1000).endswith(b"--help`.\n")


def test_a_full_or_closed_stdout_is_no_traceback(shared):
    def status(redirection):
        done = shared.spawn("status", program=["sh", "-c", f'"$@" {redirection}', "sh", *ACTORSCHED])
        return done.stderr.read(), done.wait()

    assert status("> /dev/full") == ("actorsched: cannot write the output: No space left on device\n", 1)
    assert status(">&- <&-") == ("", 0)
