import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from simulations.chaos import network, record
from simulations.chaos.cluster import Cluster
from simulations.chaos.judge import VIOLATIONS, judge
from simulations.chaos.report import report
from tests.harness import require

ROOT = Path(__file__).parents[2]

# Job 1 is frozen on w1, replaced on w2, and never heard of again. Job 2 fails, as it was meant to.
SOUND = """\
1.0 ack a 1 0
1.0 ack b 2 7
1.1 start a 1 1-10 w1
1.2 child a 1 1-10 w1
1.2 tick a 1 1-10 w1
1.3 start b 2 1-11 w2
1.3 end b 2 1-11 w2
1.4 saw 2 failed 7 1-11
4.0 start a 1 2-20 w2
4.1 tick a 1 2-20 w2
4.2 end a 1 2-20 w2
4.3 saw 1 succeeded 0 2-20
4.3 child a 1 2-20 w2
5.0 fault w1 cut-both-ways 3.7
6.0 saw 1 succeeded 0 -
"""

# Job 3 loses its worker and then its machine. In the end its output is damaged.
SAVING = """\
1.0 put 3 c0 f0
1.1 found c 3 1-10 w1 -
1.2 saving c 3 1-10 w1 1-10/1
1.2 renamed c 3 1-10 w1 1-10/1
1.3 saving c 3 1-10 w1 1-10/2
1.3 renamed c 3 1-10 w1 1-10/2
1.4 saving c 3 1-10 w1 1-10/3
1.5 fault w1 kill-worker 0.1
2.0 found c 3 2-20 w2 1-10/2
2.1 saving c 3 2-20 w2 2-20/1
2.1 renamed c 3 2-20 w2 2-20/1
2.2 stored c 3 2-20 w2 2-20/1
2.3 saving c 3 2-20 w2 2-20/2
2.3 renamed c 3 2-20 w2 2-20/2
4.0 found c 3 3-30 w1 2-20/1
5.0 fault w2 reboot-worker 2.6
6.0 got 3 command c0
6.0 got 3 output f0
7.0 damage 1
7.1 error 3 state.db is damaged
"""


def verdict_on(text):
    return judge(record.parse(text), orphan_seconds=1.0)


def insert(line, before):
    return SOUND.replace(before, f"{line}\n{before}")


def test_a_frozen_attempt_that_is_replaced_is_a_second_start_and_no_violation():
    verdict = verdict_on(SOUND)
    assert verdict.passed
    assert (verdict.acknowledged, verdict.run_again, verdict.completed_again) == (2, 1, 0)


@pytest.mark.parametrize(
    ("kind", "evidence"),
    [
        ("lost", SOUND + "7.0 ack c 3 0\n"),
        ("lost", SOUND + "7.0 ack c 3 0\n7.1 start c 3 1-30 w1\n7.2 end c 3 1-30 w1\n"),
        ("lost", SOUND + "7.0 ack c 3 0\n7.1 saw 3 succeeded 0 -\n"),
        ("lost", SOUND.replace("4.2 end a 1 2-20 w2\n", "")),
        ("overlapping", insert("4.0 tick a 1 1-10 w1", before="4.1")),
        ("overlapping", SOUND + "7.0 child a 1 1-10 w1\n"),
        ("overlapping", insert("4.0 start a 1 1-12 w3", before="4.1")),
        (
            "overlapping",
            SOUND.replace("2-20", "1-20").replace("4.1 tick a 1 1-20 w2", "4.1 tick a 1 1-10 w1"),
        ),
        ("stray", SOUND + "7.0 stray 20 sleep 600\n"),
        ("stray", SOUND + "7.0 child a 1 2-20 w2\n" * 10),
        ("changed", SOUND + "7.0 saw 1 failed 1 -\n"),
        ("changed", SOUND + "7.0 saw 2 failed 8 -\n"),
        ("changed", SOUND.replace("7 1-11", "7 -") + "7.0 start b 2 2-30 w1\n7.1 end b 2 2-30 w1\n"),
        ("wrong", SOUND.replace("saw 2 failed 7", "saw 2 succeeded 0")),
        ("wrong", SOUND.replace("succeeded 0 2-20", "succeeded 0 1-10")),
        ("doubled", SOUND + "7.0 ack b 3 7\n"),
        ("doubled", insert("1.0 start c 1 1-30 w1", before="1.1")),
    ],
)
def test_the_judge_finds_each_kind_of_violation(kind, evidence):
    verdict = verdict_on(evidence)
    assert not verdict.passed
    assert [it for it in VIOLATIONS if verdict.violations[it]] == [kind]
    assert f" 1 {kind}: " in report(record.parse(evidence), verdict)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (None, "2-20 w2 1-10/2", "2-20 w2 1-10/3"),
        (None, "fault w2 reboot-worker 2.6", "silent 3 2"),
        (None, "3-30 w1 2-20/1", "3-30 w1 2-20/2"),
        ("set back", "2-20 w2 1-10/2", "2-20 w2 1-10/1"),
        ("set back", "2-20 w2 1-10/2", "2-20 w2 -"),
        ("set back", "3-30 w1 2-20/1", "3-30 w1 1-10/2"),
        ("set back", "fault w2 reboot-worker", "fault w2 kill-warden"),
        ("set back", "fault w2 reboot-worker", "fault w3 reboot-worker"),
        ("set back", "reboot-worker 2.6", "reboot-worker 0.5"),
        ("torn", "2-20 w2 1-10/2", "2-20 w2 torn"),
        ("torn", "2-20 w2 1-10/2", "2-20 w2 1-10/4"),
        ("garbled", "command c0", "command c1"),
        ("garbled", "command c0", "command -"),
        ("garbled", "error 3 state.db is damaged", "got 3 output f1"),
        ("unexplained", "7.0 damage 1\n", ""),
        ("unexplained", "state.db is damaged", "there is no job 3"),
        (None, "error 3 state.db is damaged", "salvage\n7.2 error 3 there is no job 3"),
        ("unexplained", "error 3", "salvage\n7.2 error start"),
    ],
)
def test_the_judge_checks_checkpoints_and_values(kind, old, new):
    assert verdict_on(SAVING).passed and SAVING.count(old) == 1
    violations = verdict_on(SAVING.replace(old, new)).violations
    assert [it for it in VIOLATIONS if violations[it]] == ([kind] if kind else [])


def test_a_job_that_the_limit_on_losses_failed_is_reported_apart():
    evidence = SOUND + "7.0 ack c 3 0\n7.1 start c 3 1-30 w1\n9.0 saw 3 given-up - -\n"
    assert (verdict := verdict_on(evidence)).passed
    assert " 1 failed by the limit on losses" in report(record.parse(evidence), verdict)


def test_the_scan_finds_a_process_that_a_job_left(tmp_path):
    cluster = Cluster(tmp_path, isolated=False, lease=None)
    env = os.environ | {record.VARIABLE: str(cluster.record.path), "ACTORSCHED_WORKER": "w1"}
    env |= {"ACTORSCHED_JOB_ID": "1", "ACTORSCHED_ATTEMPT": "1"}
    try:
        subprocess.run(["sh", record.JOB_SCRIPT, "a 1 1 0"], env=env, check=True, capture_output=True)
        cluster.note_strays(only_jobs=True, grace=0.3)
    finally:
        cluster.close()
    assert judge(cluster.record.read(), orphan_seconds=600).violations["stray"]
    assert not cluster.processes()


@pytest.mark.parametrize("isolated", [True, False])
def test_a_small_run_keeps_every_promise(tmp_path, isolated):
    require(not isolated or network.isolation(), "the right to make network namespaces")
    faults = 12 if isolated else 5
    options = f"--jobs 150 --faults {faults} --workers 3 --interval 0.4 --changed-bytes 0 --seed 1"
    options += " --loopback" * (not isolated)
    argv = [sys.executable, "-m", "simulations", "chaos", *options.split(), "--out", tmp_path]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"150 jobs acknowledged, {faults} faults" in (tmp_path / "report.txt").read_text()
    verdict = judge(record.Record(tmp_path / "record.txt").read(), orphan_seconds=600)
    assert verdict.values_read > 300 and verdict.damage_named > 0
    assert ("WITHOUT partitions" in done.stdout) != isolated
    assert "0 lost, 0 overlapping, 0 stray" in "".join(
        ElementTree.parse(tmp_path / "timeline.svg").getroot().itertext()
    )
