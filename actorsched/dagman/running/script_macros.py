"""The arguments such as $RETURN that PRE and POST scripts can be given."""

from collections import Counter
from collections.abc import Mapping

from actorsched.dagman import text
from actorsched.dagman.progress import NodeProgress, NodeState
from actorsched.dagman.text import Mistake
from actorsched.dagman.workflow import DagNode, Script

_ALWAYS = frozenset(
    {"$JOB", "$NODE", "$RETRY", "$MAX_RETRIES", "$DAG_STATUS", "$DAGID"}
    | {"$NODE_COUNT", "$DONE_COUNT", "$FAILED_COUNT", "$FUTILE_COUNT", "$QUEUED_COUNT"}
)
_POST_ONLY = frozenset(
    {"$RETURN", "$PRE_SCRIPT_RETURN", "$SUCCESS", "$JOBID", "$CLUSTERID", "$JOB_COUNT", "$JOB_ABORT_COUNT"}
    | {"$EXIT_CODES", "$EXIT_CODE_COUNTS", "$EXIT_CODE_LIST"}
)


def check(nodes: list[DagNode]) -> None:
    for node in nodes:
        for script, is_post in (node.pre, False), (node.post, True):
            for word in script.argv[1:] if script else ():
                if script and word[0] == "$" and (macro := word.upper()) not in _ALWAYS:
                    if macro not in _POST_ONLY:
                        hint = text.suggestion(macro, sorted(_ALWAYS | _POST_ONLY))
                        hint = hint or "; no shell reads this line, and VARS do not reach it"
                        raise Mistake(script.place, f"there is no script macro {word}{hint}")
                    if not is_post:
                        raise Mistake(script.place, f"{word} has a value only in a POST script")


def of_workflow(status: int, counts: Mapping[NodeState, int]) -> dict[str, object]:
    return {
        "$DAG_STATUS": status,
        "$NODE_COUNT": sum(counts.values()),
        "$DONE_COUNT": counts[NodeState.DONE],
        "$FAILED_COUNT": counts[NodeState.FAILED],
        "$FUTILE_COUNT": counts[NodeState.FUTILE],
        "$QUEUED_COUNT": counts[NodeState.QUEUED] + counts[NodeState.RUNNING],
    }


def fill(script: Script, node: DagNode, progress: NodeProgress, workflow: dict[str, object]) -> list[str]:
    values = workflow | {"$JOB": node.name, "$NODE": node.name}
    values |= {"$RETRY": progress.attempt, "$MAX_RETRIES": node.retries}
    if progress.state is NodeState.POST and (job := progress.result) is not None:
        codes = sorted(Counter(code for code in job.exits if code is not None).items())
        values |= {
            "$RETURN": job.value,
            "$PRE_SCRIPT_RETURN": progress.pre,
            "$SUCCESS": job.value == 0,
            "$JOBID": f"{job.cluster}.{len(job.exits) - 1}",
            "$CLUSTERID": job.cluster,
            "$JOB_COUNT": len(job.exits),
            "$JOB_ABORT_COUNT": job.exits.count(None),
            "$EXIT_CODES": ",".join(str(code) for code, _ in codes),
            "$EXIT_CODE_COUNTS": ",".join(f"{code}:{count}" for code, count in codes),
            "$EXIT_CODE_LIST": ",".join("" if code is None else str(code) for code in job.exits),
        }
    return [script.argv[0], *(str(values.get(word.upper(), word)) for word in script.argv[1:])]
