"""The decisions, with no process: which part runs when, and what each ending means."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from actorsched.dagman.core import events
from actorsched.dagman.core.engine import Engine
from actorsched.dagman.progress import SUBMIT_FAILED, NodeState, PartResult
from actorsched.dagman.running import script_macros
from tests.dagman.support import edges, read

pytestmark = pytest.mark.usefixtures("here")


class Bench:
    """Plays the manager. A part is called "a" for the job of node a, and "a.pre" or "a.post"."""

    def __init__(self, dag, nodes="", **chosen):
        self.workflow = read("".join(f"JOB {it} x\n" for it in nodes) + dag, settings=chosen)
        self.saved, self.stopped, self.code, self.halted = {}, None, None, False
        self.started, self.stops, self.sleeping, self.argv, self.rescued = [], set(), set(), {}, None
        self.restart()

    def restart(self):
        self.running, self.sleeping, self.stops = {}, set(), set()
        self.engine = Engine(self.workflow, dict(self.saved), self.stopped)
        self.tell(events.Look(self.halted))

    def tell(self, event):
        for it in self.engine.handle(event) + self.engine.handle(events.Look(self.halted)):
            match it:
                case events.Save(_, progress):
                    self.saved[progress.name] = progress
                case events.Stopped():
                    self.stopped = it
                case events.RunJob(at):
                    self._start(at, "")
                case events.RunScript(at, script, progress, macros):
                    name = self._start(at, f".{progress.state.word}")
                    self.argv[name] = script_macros.fill(script, self.workflow.nodes[at], progress, macros)[
                        1:
                    ]
                case events.StopNode(at):
                    self.stops |= {name for name, node in self.running.items() if node == at}
                case events.Sleep(at):
                    self.sleeping.add(at)
                case events.WriteRescue():
                    self.rescued = self.named(NodeState.DONE)
                case events.FinishRun(code):
                    assert self.code is None and not self.running
                    self.code = code

    def _start(self, at, suffix):
        assert at not in self.running.values()
        self.running[name := self.workflow.nodes[at].name + suffix] = at
        self.started.append(name)
        return name

    def end(self, name, value=0, **facts):
        self.stops.discard(name)
        self.tell(events.PartEnded(self.running.pop(name), PartResult(value, **facts)))

    def play(self, **values):
        """To the end. `a_pre=[1, 0]` gives the values of that part in turn; the rest succeed."""
        while self.running:
            name = next(iter(self.running))
            planned = values.get(name.replace(".", "_"))
            self.end(name, -15 if name in self.stops else planned.pop(0) if planned else 0)
        return self.code

    def named(self, state):
        return {name for name, it in self.saved.items() if it.state is state}


@pytest.mark.parametrize(
    ("pre", "job", "post", "always", "ran", "code"),
    [
        (0, 0, None, False, "a.pre a", 0),
        (None, 3, None, False, "a", 1),
        (0, 3, 0, False, "a.pre a a.post", 0),
        (None, 0, 4, False, "a a.post", 1),
        (9, 0, 1, True, "a.pre", 0),
        (1, 0, 0, False, "a.pre", 1),
        (1, 0, 0, True, "a.pre a.post", 0),
        (1, 0, 2, True, "a.pre a.post", 1),
    ],
)
def test_the_last_part_that_ran_decides(pre, job, post, always, ran, code):
    dag = "PRE_SKIP a 9\n" + "SCRIPT PRE a x\n" * (pre is not None) + "SCRIPT POST a x\n" * (post is not None)
    bench = Bench(dag, "a", always_run_post=always)
    assert bench.play(a_pre=[pre], a=[job], a_post=[post]) == code
    assert bench.started == ran.split()


def test_a_failure_blocks_only_its_descendants():
    bench = Bench(
        "PARENT a b CHILD c d\nPARENT d CHILD e\nPARENT b CHILD f\n"
        "DONE g\nPARENT a CHILD g\nPARENT g CHILD h",
        "abcdefgh",
    )
    assert bench.play(a=[1]) == 1
    assert (bench.rescued, bench.named(NodeState.FUTILE)) == (set("bfgh"), set("cde"))
    assert "g" not in bench.started


def test_a_retry_repeats_the_whole_node_until_unless_exit():
    bench = Bench("RETRY a 5 UNLESS-EXIT 7\nSCRIPT PRE a x $RETRY $MAX_RETRIES\nRETRY b 2", "ab")
    assert bench.play(a_pre=[1], a=[2, 7], b=[1, 1, 1]) == 1
    assert Counter(bench.started) == {"a.pre": 3, "a": 2, "b": 3}
    assert bench.argv["a.pre"] == ["2", "5"]


def test_a_failed_submit_is_not_retried_and_post_decides():
    bench = Bench("RETRY ALL_NODES 3\nSCRIPT POST b x $RETURN\nSCRIPT POST c x", "abc")
    bench.play(a=[SUBMIT_FAILED], b=[SUBMIT_FAILED], c=[SUBMIT_FAILED], c_post=[1])
    assert max(Counter(bench.started).values()) == 1
    assert (bench.named(NodeState.DONE), bench.argv["b.post"]) == ({"b"}, ["-1001"])


def test_post_is_told_how_things_went():
    macros = "$job $RETURN $PRE_SCRIPT_RETURN $SUCCESS $JOBID $JOB_COUNT $JOB_ABORT_COUNT $EXIT_CODES "
    macros += (
        "$EXIT_CODE_COUNTS $EXIT_CODE_LIST $NODE_COUNT $FAILED_COUNT $FUTILE_COUNT $QUEUED_COUNT $DAG_STATUS"
    )
    bench = Bench(f"SCRIPT POST a x {macros} rc=$RETURN\nPARENT b CHILD c\nFINAL z x", "abcd")
    bench.end("b", 1)
    bench.end("a", 3, cluster=8, exits=(0, 3, None, 0))
    assert " ".join(bench.argv["a.post"]) == "a 3 -1 False 8.3 4 1 0,3 0:2,3:1 0,3,,0 5 1 1 1 2 rc=$RETURN"


def test_a_deferred_script_runs_again_alone_and_holds_no_place():
    bench = Bench("SCRIPT DEFER 4 60 PRE ALL_NODES x", "ab", max_pre_scripts=1)
    bench.end("a.pre", 4)
    assert bench.play() is None
    bench.tell(events.Woke(bench.sleeping.pop()))
    assert (bench.play(), bench.started) == (0, ["a.pre", "b.pre", "b", "a.pre", "a"])


def test_throttles_admit_by_priority_and_a_full_category_holds_up_no_other():
    dag = "CATEGORY ALL_NODES big\nCATEGORY d small\nCATEGORY e small\nMAXJOBS big 1\n"
    bench = Bench(dag + "PRIORITY c 2\nPRIORITY b 1", "abcde", max_jobs_submitted=2)
    assert list(bench.running) == ["c", "d"]
    assert (bench.play(), bench.started) == (0, list("cdbea"))


def test_no_more_than_maxidle_nodes_wait_in_the_queue():
    bench = Bench("", "abc", max_jobs_idle=1)
    assert list(bench.running) == ["a"]
    bench.tell(events.PartStarted(0))
    assert list(bench.running) == ["a", "b"]


@pytest.mark.parametrize(
    ("more", "values", "code", "rescued"),
    [
        ("ABORT-DAG-ON a 5\nRETRY a 3", {"a": [5]}, 5, set()),
        ("ABORT-DAG-ON a 5 RETURN 0", {"a": [5]}, 0, None),
        ("ABORT-DAG-ON a 0 RETURN 7", {}, 7, {"a"}),
        ("ABORT-DAG-ON a -9", {"a": [-9]}, 247, set()),
    ],
)
def test_an_abort_stops_everything_and_beats_retry(more, values, code, rescued):
    bench = Bench(f"{more}\nPARENT a CHILD c", "abc")
    assert (bench.play(**values), bench.rescued, bench.started) == (code, rescued, ["a", "b"])
    assert bench.named(NodeState.CANCELLED) == {"b"}


def test_an_abort_looks_at_pre_and_at_the_job_only_if_there_is_no_post():
    assert Bench("ABORT-DAG-ON a 5\nSCRIPT POST a x", "a").play(a=[5]) == 0
    bench = Bench("ABORT-DAG-ON a 0 RETURN 7\nSCRIPT PRE a x", "a")
    assert (bench.play(), bench.started, bench.rescued) == (7, ["a.pre"], set())


def test_final_runs_last_and_alone_gives_the_result():
    dag = "FINAL z x\nSCRIPT PRE z x $DAG_STATUS $FAILED_COUNT\nSERVICE s x"
    bench = Bench(dag, "a")
    bench.end("a", 1)
    assert (bench.rescued, bench.argv["z.pre"], bench.stops) == (set(), ["2", "1"], set())
    bench.end("z.pre")
    bench.end("z")
    assert bench.stops == {"s"}
    assert (bench.play(), bench.started) == (0, ["s", "a", "z.pre", "z"])
    bench = Bench("FINAL z x", "a")
    bench.end("a")
    assert bench.rescued is None
    assert (bench.play(z=[3]), bench.rescued) == (1, {"a"})


def test_a_removal_runs_final_and_a_second_one_stops_that():
    bench = Bench("FINAL z x\nSCRIPT PRE z x $DAG_STATUS\nPARENT a CHILD c", "abc")
    bench.tell(events.Remove())
    bench.end("a")  # It was quicker than the cancel.
    bench.end("b", -15)
    assert (bench.rescued, bench.argv) == ({"a"}, {"z.pre": ["4"]})
    bench.tell(events.Remove())
    assert (bench.play(), bench.started) == (2, ["a", "b", "z.pre"])


def test_a_halt_lets_running_work_and_post_scripts_finish():
    bench = Bench("SCRIPT POST a x\nPARENT a CHILD b", "ab")
    bench.halted = True
    assert (bench.play(), bench.started, bench.rescued) == (1, ["a", "a.post"], {"a"})
    bench = Bench("", "a")
    bench.halted = True
    assert bench.play() == 0


def test_a_long_chain_needs_no_recursion():
    def chain(option):
        return (
            "".join(f"JOB n{at} x {option}\nPARENT n{at} CHILD n{at + 1}\n" for at in range(3000))
            + "JOB n3000 x"
        )

    assert Bench(chain("NOOP")).started == ["n3000"]
    bench = Bench(chain(""))
    assert (bench.play(n0=[1]), len(bench.named(NodeState.FUTILE))) == (1, 3000)


EXTRAS = ["SCRIPT PRE {} x", "SCRIPT POST {} x", "RETRY {} 1", "CATEGORY {} c", "DONE {}", "PRE_SKIP {} 2"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.sets(st.integers(0, 5)))),
    st.lists(st.tuples(st.sampled_from(EXTRAS), st.sampled_from("abcdef"))),
    st.randoms(use_true_random=False),
)
def test_restarts_at_any_moment_change_nothing_and_repeat_nothing_that_ended(links, extras, random):
    dag = "MAXJOBS c 1\nFINAL z x\n" + "".join(form.format(name) + "\n" for form, name in extras)
    for cut, members in links:
        above, below = ([chr(97 + at) for at in members if (at < cut) == side] for side in (True, False))
        dag += f"PARENT {' '.join(above)} CHILD {' '.join(below)}\n" if above and below else ""
    values = {}

    def run(restarts):
        bench, ended = Bench(dag, "abcdef", max_jobs_submitted=3), []
        while bench.running:
            if restarts and random.random() < 0.3:
                bench.restart()
            jobs = [bench.workflow.nodes[at] for name, at in bench.running.items() if "." not in name]
            assert len(jobs) <= 3 and sum(node.category == "c" for node in jobs) <= 1
            name = random.choice(sorted(bench.running))
            node = name.partition(".")[0]
            assert {parent for parent, child in edges(bench.workflow) if child == node} <= bench.named(
                NodeState.DONE
            )
            ended.append(part := (name, bench.saved[node].attempt))
            bench.end(name, values.setdefault(part, random.choice([0, 0, 0, 1, 2])))
        assert bench.code is not None and len(set(ended)) == len(ended)
        return bench.code, sorted(ended), bench.named(NodeState.DONE), bench.named(NodeState.FUTILE)

    assert run(restarts=True) == run(restarts=False)
