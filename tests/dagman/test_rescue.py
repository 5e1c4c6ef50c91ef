"""Rescue files."""

import pytest

from actorsched.dagman import rescue
from actorsched.dagman.progress import NodeProgress, NodeState
from actorsched.dagman.settings import Settings
from actorsched.dagman.text import Mistake
from tests.dagman.support import by_name, lines, read, request, write

pytestmark = pytest.mark.usefixtures("here")


def test_a_rescue_file_has_the_format_of_dagman_and_reads_back():
    dag = "JOB a x\nJOB b x\nRETRY b 3 UNLESS-EXIT 9\nFINAL z x"
    states = (
        NodeProgress("a", NodeState.DONE),
        NodeProgress("b", NodeState.FAILED, 1),
        NodeProgress("z", NodeState.DONE),
    )
    nodes = list(zip(read(dag).nodes, states, strict=True))
    rescue.write(path := "r", request(), Settings(reset_retries_upon_rescue=False), nodes)
    written = lines(path)
    assert written[:2] + written[3:] == [
        *[
            "# Rescue DAG file, created after running",
            "#   the w.dag DAG file",
            "# Rescue DAG version: 2.1.0",
            "#",
        ],
        *[
            "# Total number of Nodes: 3",
            "# Nodes premarked DONE: 1",
            "# Nodes that failed: 1",
            "#   b,<ENDLIST>",
            "",
        ],
        *["DONE a", "# 1 of 3 retries already performed; 2 remaining", "RETRY b 2 UNLESS-EXIT 9"],
    ]
    assert rescue.apply(path, workflow := read(dag)) == ["a"]
    assert by_name(workflow)["b"].retries == 2


def test_join_nodes_of_dagman_are_skipped_and_other_unknown_nodes_are_fatal():
    write("r", "DONE _condor_join_node1\nDONE s+_condor_join_node2\nDONE a\nDONE gone")
    with pytest.raises(Mistake, match="r:4: the DAG has no node gone"):
        rescue.apply("r", read("JOB a x"))


def test_the_numbering_is_that_of_dagman():
    def chosen(settings=Settings(), **fields):  # noqa: B008
        path, outdated = rescue.choose(request(**fields), settings)
        return path and path[-3:], [it[-3:] for it in outdated]

    for suffix in "001", "003", "004.old", "1000":
        write(f"w.dag.rescue{suffix}", "")
    assert chosen() == ("003", [])
    assert chosen(force=True) == (None, ["001", "003"])
    assert chosen(rescue_number=1) == chosen(rescue_file="w.dag.rescue001") == ("001", ["003"])
    assert chosen(Settings(auto_rescue=False)) == (None, [])
    with pytest.raises(Mistake, match=r"no rescue file w\.dag\.rescue002"):
        chosen(rescue_number=2)
    for expected in "004", "005", "005":
        assert write(rescue.next_path(request(), Settings(max_rescue_num=5)), "").name[-3:] == expected
    assert rescue.next_path(request("w.dag", "v.dag"), Settings()).endswith("w.dag_multi.rescue001")
