"""Whole workflows on a real cluster."""

import json
import os
import re
import sys
from pathlib import Path

from actorsched.actors import codec
from actorsched.client.remote import Remote
from actorsched.dagman import published
from actorsched.dagman.progress import NodeState
from actorsched.nodes.protocol.messages.cluster import Events, Published, ReadEvents, ReadPublished
from actorsched.nodes.protocol.transport.access import Locator
from tests.cli.support import read_until, refused, terminal
from tests.dagman.support import done_in, job, lines, script, write

# Only after a signal may a run leave before a slow distributor has heard of its end.
WITH_NO_TIME_TO_HURRY = [
    sys.executable,
    "-Pc",
    "from actorsched.dagman.running import tree; tree.HURRY = 0\n"
    "from actorsched.cli.main import main; main()",
]


def test_a_stale_rescue_file_says_what_it_skips_and_force_runs_it_all(shared):
    write("d/w.dag", job("a", "echo a >> ran") + job("b", "echo b >> ran") + "PARENT a CHILD b")
    write("d/w.dag.rescue001", "DONE a")
    shared.cli("dag", "run", "-usedagdir", "d/w.dag")
    said = shared.cli("dag", "run", "d/w.dag", "-UseDagDir", "-notification", "never").stderr
    assert "skips 1 of 2 nodes as done (a), although the last run succeeded; --force runs them all" in said
    shared.cli("dag", "run", "-f", "-maxj", "1", "-usedagdir", "d/w.dag")
    assert lines("d/ran") == ["b", "b", "a", "b"]
    assert [it.name for it in Path("d").glob("*rescue*")] == ["w.dag.rescue001.old"]


def test_a_job_gets_its_arguments_environment_folder_and_streams(shared, here):
    script("d/show", 'printf "[%s]" "$@"; echo; pwd; cat; echo "$A|$B|$SET|$HIDDEN|$OMP_NUM_THREADS" >&2')
    write("d/run/in", "input\n")
    write(
        "d/a.sub",
        """
        executable = show
        initialdir = run
        arguments = "'$(m)' {id} '' $(JOB)"
        environment = "A='x y'"
        getenv = B, SET
        input = in
        output = both
        error = both
        request_cpus = 2
        queue
    """,
    )
    script("plain", 'test -d "$_CONDOR_SCRATCH_DIR" && grep -E "^(Cpus|Site) " "$_CONDOR_JOB_AD"').chmod(
        0o644
    )
    dag = 'JOB a a.sub DIR d\nVARS a m="say \\"\\"hi\\"\\""\nENV SET SET=set\n'
    dag += 'JOB b {\nexecutable = plain\noutput = new/b.out\n+Site = "x"\nrequest_memory = 1024k\n}\n'
    write(
        "w.dag",
        dag
        + job("c", "echo $PPID > parent", "universe = local")
        + "JOB d {\nexecutable = /bin/false\nnoop_job = true\n}",
    )
    run = shared.spawn("dag", "run", "w.dag", "-batch-name", "streams", env={"B": "b", "HIDDEN": "h"})
    assert run.wait() == 0, run.stderr.read()
    assert lines("d/run/both") == ['[say "hi"][{id}][][a]', f"{here}/d/run", "input", "x y|b|set||2"]
    assert lines("new/b.out") == ["Cpus = 1", 'Site = "x"']
    assert lines("parent") == [str(run.pid)]
    first, second, _ = (shared.show(it["id"]) for it in shared.json("jobs", "--name", "streams:*"))
    assert [(it["slots"], it["memory"]) for it in (first, second)] == [
        (2, None),
        (1, 64 << 20),
    ]


def test_scripts_run_in_the_nodes_folder_and_post_learns_how_the_job_ended(shared):
    script("d/say", 'echo "$*" >> ../said; echo out; echo err >&2')
    script("d/make", 'printf "shell = exit $1\\nqueue" > late.sub')
    script("d/defer", "test -e deferred || { touch deferred; exit 4; }")
    write(
        "w.dag",
        f"""
        JOB late late.sub DIR d
        SCRIPT PRE late make 3
        JOB gone gone.sub DIR d
        JOB killed {{
            shell = kill -9 $$
            should_transfer_files = YES
        }} DIR d
        JOB many {{
            shell = test $(Process) = 1 && exit 7; {shared.channel().wait}
            queue 6
        }} DIR d
        JOB held {{
            shell = :
            transfer_output_files = never
        }} DIR d
        JOB again {{
            shell = echo x | tee -a tries; exit 5
            output = again.out
            max_retries = 2
        }} DIR d
        SCRIPT POST ALL_NODES say $JOB $RETURN $EXIT_CODE_LIST >
        SCRIPT DEBUG debug STDERR POST gone say $JOB $RETURN
        SCRIPT DEFER 4 0 PRE gone defer
    """,
    )
    shared.cli("dag", "run", "w.dag", env={"PATH": os.defpath})
    expected = [
        "again 5 5 >",
        "gone -1001",
        "held -1002  >",
        "killed -9 -9 >",
        "late 3 3 >",
        "many 7 ,7,,,, >",
    ]
    assert sorted(lines("said")) == expected
    assert (lines("d/tries"), lines("d/again.out")) == (["x"] * 3, ["x"])
    assert re.fullmatch(r"\*\*\* Node=gone Type=POST ExitCode=0 .*\nerr\n", Path("d/debug").read_text())
    events = re.findall(
        r"^(\d{3}) \(\d{3,}\.\d{3}\.000\) \d{4}-\d\d-\d\d \d\d:\d\d:\d\d ",
        Path("w.dag.nodes.log").read_text(),
        re.M,
    )
    assert [events.count(code) for code in ("000", "005", "009", "012", "016")] == [10, 4, 6, 1, 6]


def test_files_are_transferred_through_a_scratch_folder(shared, here):
    for name in "data/a", "data/tree/b", "loose/c", "changed", "kept":
        write(name, f"{name}\n")
    os.symlink("kept", "link")
    listing = "find . -type f | sort | xargs"
    more = "transfer_input_files = data/a, data/tree, loose/, changed, link\noutput = seen"
    dag = job("a", f"{listing}; echo more >> changed; rm c; echo 1 > new; mkdir lost; exit 1", more)
    more = "transfer_output_files = x, sub, flat/, deep/z\n"
    more += 'transfer_output_remaps = "x = res/$(JOB)\\;.txt; y=/dev/null"'
    dag += job("b", "mkdir sub flat deep; touch x unlisted sub/s flat/f flat/y deep/z", more)
    more = "transfer_input_files = data/tree/b\ntransfer_output_files = p/q\npreserve_relative_paths = true"
    dag += job("c", "mkdir p; cp data/tree/b p/q", more)
    dag += job("d", "touch half; exit 1", "should_transfer_files = YES\nwhen_to_transfer_output = ON_SUCCESS")
    write("w.dag", dag + job("e", ":", "transfer_input_files = nowhere") + job("f", "only-on-my-path"))
    said = shared.cli("dag", "run", "w.dag", code=1).stderr
    assert "its input file nowhere is not there" in said and "your PATH only if its getenv" in said
    assert (lines("seen"), lines("changed")) == (["./a ./c ./changed ./link ./tree/b"], ["changed", "more"])
    files = {
        str(it.relative_to(here))
        for it in here.rglob("*")
        if it.is_file() and not it.name.startswith("w.dag")
    }
    before = {"data/a", "data/tree/b", "loose/c", "changed", "kept", "link"}
    assert files - before == {"seen", "new", "res/b;.txt", "sub/s", "f", "z", "p/q"}
    assert not list(here.glob(".*")) and not (here / "lost").exists()


def test_with_if_needed_each_process_has_its_own_folder_and_its_lists_count(shared):
    write("data/in.txt", "in\n")
    more = "should_transfer_files = IF_NEEDED\ntransfer_input_files = data/in.txt\n"
    more += 'transfer_output_files = out\ntransfer_output_remaps = "out = res/$(Process)"\nqueue 3'
    write("w.dag", job("a", "touch part$(Process); echo part* | cat in.txt - > out", more))
    shared.cli("dag", "run", "w.dag")
    assert [lines(f"res/{number}") for number in range(3)] == [["in", f"part{it}"] for it in range(3)]
    assert not os.path.exists("out")


def test_an_executable_among_the_inputs_runs_from_the_scratch_folder_without_its_x_bit(shared):
    for name in "step.sh", "bin/step.sh":
        script(name, f'touch "$(dirname "$0")/beside"; echo {name}').chmod(0o444)
    nodes = {
        "listed": ("step.sh", "step.sh", True),
        "namesake": ("step.sh", "bin/", True),
        "untransferred": ("./step.sh", "step.sh", False),
        "nested": ("bin/step.sh", "bin", False),
    }
    description = "executable = $(program)\ntransfer_input_files = $(inputs)\ntransfer_executable = $(copied)"
    write("s.sub", description + '\ntransfer_output_files = ""\noutput = $(JOB).out\nqueue')
    node = 'JOB {0} s.sub\nVARS {0} program="{1}" inputs="{2}" copied="{3}"\n'
    write("w.dag", "".join(node.format(name, *values) for name, values in nodes.items()))
    shared.cli("dag", "run", "w.dag")
    assert [lines(f"{name}.out") for name in nodes] == [["step.sh"]] * 3 + [["bin/step.sh"]]
    assert not any(map(os.path.exists, ["beside", "bin/beside"]))
    assert [os.stat(it).st_mode & 0o777 for it in ("step.sh", "bin/step.sh")] == [0o444] * 2


def test_a_subdag_is_read_when_it_starts_and_resumes_from_its_own_rescue_file(shared):
    inner = (
        job("x", "echo x >> ran")
        + job("y", "echo y >> ran; echo oh no >&2; test -e mended")
        + "PARENT x CHILD y"
    )
    write("d/draft", inner)
    write(
        "w.dag",
        job("a", "cp d/draft d/in.dag") + "SUBDAG EXTERNAL s in.dag DIR d\nPARENT a CHILD s\nRETRY s 1",
    )
    said = shared.cli("dag", "run", "w.dag", code=1).stderr
    assert re.search(
        r"node s failed after 2 tries: its sub-DAG d/in.dag failed.*\n +node y failed.*\n +oh no", said
    )
    assert (done_in("w.dag.rescue001"), done_in("d/in.dag.rescue002")) == ({"a"}, {"x"})
    write("d/mended", "")
    shared.cli("dag", "run", "w.dag")
    assert lines("d/ran") == ["x", "y", "y", "y"]
    assert lines("d/in.dag.dagman.out")[-1].endswith("EXITING WITH STATUS 0")


def test_an_abort_stops_jobs_scripts_and_subdags_and_final_still_runs(shared):
    ready, never = shared.channel(), shared.channel()
    script("stuck", f"{ready.say()}; {never.wait}")
    write("in.dag", job("x", "./stuck"))
    dag = job("a", f"{(go := shared.channel()).wait}; exit 5") + job("b", "./stuck")
    dag += "JOB c x NOOP\nSCRIPT PRE c stuck\nSUBDAG EXTERNAL s in.dag\nABORT-DAG-ON a 5 RETURN 9\n"
    dag += job("l", "./stuck", "universe = scheduler") + job("v", "./stuck").replace("JOB", "SERVICE")
    write("w.dag", dag + job("z", "echo $(DAG_STATUS) $(FAILED_COUNT) > final").replace("JOB", "FINAL"))
    run = shared.spawn("dag", "run", "w.dag")
    pids = [int(ready.hear()) for _ in range(5)]
    go.tell()
    assert run.wait() == 0
    assert (lines("final"), done_in("w.dag.rescue001")) == (["3 1"], set())
    assert not {it.pid for it in shared.processes()} & set(pids)


def test_a_halt_file_ends_the_run_and_is_gone_from_the_next(shared):
    write("w.dag", job("a", "touch w.dag.halt") + job("b", "touch b") + "PARENT a CHILD b")
    shared.cli("dag", "run", "w.dag", code=1)
    assert (done_in("w.dag.rescue001"), os.path.exists("b")) == ({"a"}, False)
    shared.cli("dag", "run", "w.dag")
    assert os.path.exists("b")


def test_a_progress_file_that_cannot_be_written_is_mentioned_once_and_stops_nothing(shared):
    write("w.dag", job("a", ":"))
    os.symlink("/dev/full", "w.dag.dagman.out")
    assert shared.cli("dag", "run", "w.dag").stderr.count("cannot write w.dag.dagman.out: No space") == 1


def test_a_terminal_shows_progress_and_no_control_codes_of_a_job(shared):
    go = shared.channel()
    write("w.dag", job("a", ":") + job("b", f"{go.wait}; printf '\\033]0;title\\007' >&2; exit 1"))
    with terminal() as (ours, theirs):
        run = shared.spawn("dag", "run", "w.dag", stderr=theirs, env={"TERM": "xterm", "NO_COLOR": "1"})
        read_until(ours, "1 done, 1 running  b")
        go.tell()
        assert "\\x1b]0;title\\x07" in read_until(ours, "what is left")
        assert run.wait() == 1


def test_the_distributor_hears_of_a_failure_and_gets_the_graph(shared, here):
    write("w.dag", job("a", "exit 3") + job("b", ":") + job("c", ":") + "PARENT a CHILD b")
    assert shared.spawn("dag", "run", "w.dag", program=WITH_NO_TIME_TO_HURRY).wait() == 1
    remote, name = Remote(Locator(str(shared.folder))), str(here / "w.dag")
    events = [it for it in remote.ask(ReadEvents(), Events).events if it.facts.get("file") == name]
    graph, snapshot = (
        codec.decode(remote.ask(ReadPublished(topic, name), Published).publications[0].data, kind)
        for topic, kind in [(published.GRAPH_TOPIC, published.Graph), (published.TOPIC, published.RunState)]
    )
    remote.close()
    assert [(it.kind, it.facts.get("failed")) for it in events] == [
        ("workflow_started", None),
        ("workflow_failed", ["a"]),
    ]
    assert (graph.names, graph.children, graph.run) == (["a", "b", "c"], [[1], [], []], snapshot.run)
    assert (list(snapshot.states), snapshot.exit_code) == (
        [NodeState.FAILED, NodeState.FUTILE, NodeState.DONE],
        1,
    )
    assert shared.show(snapshot.jobs[0])["name"] == "w.dag:a"


def test_a_refused_workflow_starts_nothing(shared):
    write("w.dag", job("a", "touch ran") + job("b", ":", "universe = grid") + "PARENT a CHILD b")
    for command in ["check"], ["run"], ["run", "--detach"]:
        assert "w.dag:7: universe grid is not supported" in refused(shared, "dag", *command, "w.dag")
    assert lines("w.dag.dagman.out")[-1].endswith("EXITING WITH STATUS 2")
    assert "has not been run" in refused(shared, "dag", "status", "w.dag")
    assert "there is no DAG file no.dag" in refused(shared, "dag", "run", "no.dag")
    assert not os.path.exists("ran")


def test_check_counts_draws_and_warns(shared):
    write("w.dag", 'JOB a" a.sub\nJOB b a.sub\nPARENT a" CHILD b')
    done = shared.cli("dag", "check", "w.dag", "--json")
    assert [json.loads(done.stdout)[key] for key in ("nodes", "edges")] == [2, 1]
    assert "warning: w.dag:1: there is no submit file a.sub" in done.stderr
    assert '"a\\"" -> "b";' in shared.cli("dag", "check", "w.dag", "--dot", "--strict", code=2).stdout
    write("a.sub", "arguments = 1\nqueue")
    assert "a.sub: no executable" in shared.cli("dag", "check", "w.dag", code=2).stderr


def test_a_job_that_signals_its_own_group_has_its_outputs_copied_checked_and_is_run_again(shared):
    tidy, more = "trap : TERM INT HUP; kill -{} 0", "transfer_output_files = {}"
    names = "TERM", "INT", "HUP"
    dag = "".join(job(it, f"echo fresh > {it}; {tidy.format(it)}", more.format(it)) for it in names)
    dag += job("none", tidy.format("TERM"), more.format("absent"))
    dag += job("again", f"echo x >> runs; {tidy.format('TERM')}; exit 1", "max_retries = 1")
    write("w.dag", dag)
    assert "it did not write absent" in shared.cli("dag", "run", "w.dag", code=1).stderr
    assert [lines(it) for it in (*names, "runs")] == [["fresh"]] * 3 + [["x", "x"]]


def test_a_stopped_job_that_exits_0_copies_nothing_back_and_does_not_look_successful(shared):
    started = shared.channel()
    body = f"trap 'exit 0' TERM; echo half > data; {started.say()}; sleep 100 & wait"
    write("data", "whole")
    write("w.dag", job("stopped-at-half", body, "transfer_input_files = data"))
    run = shared.spawn("dag", "run", "w.dag")
    started.hear()
    shared.cli("cancel", "--name", "*stopped-at-half")
    assert run.wait() == 1
    assert lines("data") == ["whole"]
    assert [it["exit_code"] for it in shared.json("jobs", "--name", "*stopped-at-half")] == [1]
