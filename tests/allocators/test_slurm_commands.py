"""What is said to Slurm, and how its answers are read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.distributor.allocators.backends.interface import IN_FLIGHT, BatchError, CommandOutput
from actorsched.nodes.distributor.allocators.backends.sbatch_options import SbatchOptions
from actorsched.nodes.distributor.allocators.backends.slurm import Slurm, read_job_id, read_queue
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import (
    Allocation,
    AllocatorInfo,
    Offer,
    Phase,
    Plan,
    Progress,
)


class Answers:
    def __init__(self, *answers):
        self.asked, self._answers = [], list(answers)

    async def __call__(self, argv, stdin):
        self.asked.append(list(argv))
        return self._answers.pop(0)


def slurm(*arguments):
    plan = Plan("slurm", 1, Offer(), arguments=arguments, time=3600, cwd="/work")
    return Slurm(AllocatorInfo(1, "key", plan, None, Progress()), "/state/100%")


def allocation(**known):
    return Allocation("key-1", "", 90 * 60, 0.0, **known)


@pytest.mark.parametrize(
    ("printed", "found"),
    [
        ("12\n", ("12", None)),
        ("12;c2\r\n", ("12", "c2")),
        ("Welcome! You have used\n4000\nhours.\n12\n", ("12", None)),
        ("Submitted batch job 12\nhours left:\n4000\n", ("12", None)),
        ("== 2 notices ==\nSubmitted batch job 12 on cluster c2\n", ("12", "c2")),
        ("Maintenance on 12 May\n", None),
    ],
)
def test_the_job_id_is_found_in_whatever_sbatch_prints(printed, found):
    assert read_job_id(printed) == found


async def test_the_cluster_that_sbatch_names_goes_into_later_calls():
    run = Answers(
        CommandOutput(0, "12;c2\n", ""),
        CommandOutput(0, "CLUSTER: c2\n12|PENDING|Priority|renamed\n", ""),
        CommandOutput(0, "", ""),
    )
    seen = await slurm().submit(run, allocation(), ())
    assert seen.log == "/state/100%/allocations/key-1.log"
    assert {"--output=/state/100%%/allocations/key-1.log", "--time=1:30:00"} < set(run.asked[0])
    known = [allocation(id=seen.id, cluster=seen.cluster)]
    assert (await slurm().poll(run, known))["key-1"].reason == "Priority"
    await slurm().cancel(run, known)
    assert run.asked[1][:3] == ["squeue", "-M", "c2"] and run.asked[2] == ["scancel", "-M", "c2", "12"]


@pytest.mark.parametrize(
    ("ran", "doubt"),
    [
        (
            CommandOutput(
                1, "", "sbatch: error: Batch job submission failed: Invalid partition name specified"
            ),
            None,
        ),
        (CommandOutput(1, "", "site-wrapper: cannot write the accounts"), 0),
        (
            CommandOutput(1, "", "Batch job submission failed: Socket timed out on send/recv operation"),
            IN_FLIGHT,
        ),
        (CommandOutput(None, "", "sbatch gave no answer"), IN_FLIGHT),
        (CommandOutput(0, "thank you", ""), IN_FLIGHT),
    ],
)
async def test_a_submit_without_a_clear_answer_may_have_worked(ran, doubt):
    with pytest.raises(BatchError) as raised:
        await slurm().submit(Answers(ran), allocation(), ())
    assert raised.value.doubt == doubt and (ran.words or ran.stdout) in str(raised.value)


async def test_an_id_that_sbatch_printed_before_it_hung_counts():
    assert (
        await slurm().submit(Answers(CommandOutput(None, "12\n", "no answer")), allocation(), ())
    ).id == "12"


async def test_an_invalid_id_is_gone_but_any_other_error_says_nothing():
    invalid = CommandOutput(1, "", "slurm_load_jobs error: Invalid job id specified")
    no_accounts = CommandOutput(1, "", "Slurm accounting storage is disabled")
    assert await slurm().poll(Answers(invalid, no_accounts), [allocation(id="12")]) == {}
    await slurm().cancel(Answers(invalid), [allocation(id="12")])
    with pytest.raises(BatchError, match="Unable to contact"):
        await slurm().poll(
            Answers(CommandOutput(1, "", "Unable to contact slurm controller")), [allocation(id="12")]
        )


@pytest.mark.parametrize(("state", "is_dead"), [("CANCELLED by 1000", True), ("NODE_FAIL", False)])
async def test_the_accounts_tell_how_a_job_ended_that_squeue_has_forgotten(state, is_dead):
    run = Answers(CommandOutput(0, "", ""), CommandOutput(0, f"12|{state}\n", ""))
    seen = (await slurm().poll(run, [allocation(id="12", workers=("n1",))]))["key-1"]
    assert (seen.state, seen.reason, seen.is_dead) == (Phase.ENDED, state.split()[0], is_dead)


async def test_only_our_own_jobs_are_seen_also_those_whose_id_we_never_got():
    queue = "7|RUNNING|None|thesis\n8|RUNNING|None|actorsched-other-1\n9|PENDING|Resources|a|b-key-1\n"
    found = await slurm().poll(
        Answers(CommandOutput(0, queue + "10|RUNNING|None|actorsched-key-5-short\n", "")), [allocation()]
    )
    assert {launch: it.id for launch, it in found.items()} == {"key-1": "9", "key-5-short": "10"}


@pytest.mark.parametrize(
    ("state", "phase", "is_dead"),
    [
        ("REQUEUE_HOLD", Phase.PENDING, False),
        ("COMPLETING", Phase.RUNNING, False),
        ("SOMETHING_NEW", Phase.RUNNING, False),
        ("NODE_FAIL", Phase.ENDED, False),
        ("TIMEOUT", Phase.ENDED, True),
    ],
)
def test_only_a_job_that_slurm_has_seen_end_counts_as_dead(state, phase, is_dead):
    ((seen, _),) = read_queue(f"12|{state}|None|name\n", None)
    assert (seen.state, seen.is_dead, seen.reason) == (phase, is_dead, state)


async def test_hosts_to_avoid_join_the_users_exclusions_under_slurms_names_for_them():
    run = Answers(CommandOutput(0, "n1|gpu1\nn2|gpu2\nn3|gpu3.lab\n", ""), CommandOutput(0, "12", ""))
    await slurm("-x", "n9", "-J", "mine", "-o", "%x.%j").submit(
        run, allocation(), {"gpu1.lab", "gpu3", "laptop"}
    )
    assert {"--exclude=n9,n1,n3", "--job-name=mine-key-1"} < set(run.asked[1]) and "-x" not in run.asked[1]


@pytest.mark.parametrize(
    ("typed", "nodes", "slots", "gpus"),
    [
        ("", 1, None, 0),
        ("-N2 -c 8 --gres=tmp:5,gpu:a100:4", 2, 8, 4),
        ("--nodes 2-4 --cpus-per-task=8 --ntasks-per-node=2 -G 8", 2, None, None),
        ("-p gpu", 1, None, None),
        ("--exclusive -c4 --gpus-per-node=v100:2", 1, None, 2),
    ],
)
def test_the_users_arguments_tell_what_its_workers_will_have(typed, nodes, slots, gpus):
    options = SbatchOptions(typed.split())
    assert (options.nodes, options.slots, options.gpus) == (nodes, slots, gpus)


def test_what_the_worker_offers_is_asked_of_slurm_unless_the_user_asks_in_their_own_way():
    offer = Offer(slots=8, memory=4 << 30, gpus=2)
    added = SbatchOptions(["--gres=tmp:5"]).additions(offer)
    assert added == ["--no-requeue", "--cpus-per-task=8", "--mem=4096M", "--gres=tmp:5,gpu:2"]
    assert not SbatchOptions(["--requeue", "--exclusive", "--mem", "0", "-G", "a100:2"]).additions(offer)


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("--gres=gpumem:20g", "--cpus-per-task=4 --gres=gpumem:20g,gpu:1"),
        ("--tres-per-task=cpu=4", "--gres=gpu:1"),
        ("--tres-per-task=cpu:4,gres/gpu:a100=1", ""),
        ("--gres=gpumem:20g,gpu", "--cpus-per-task=4"),
        ("--gres gres/gpu:2", "--cpus-per-task=4"),
    ],
)
def test_only_a_request_for_that_very_resource_stands_in_for_ours(typed, added):
    assert SbatchOptions(typed.split()).additions(Offer(slots=4, gpus=1)) == ["--no-requeue", *added.split()]


@given(
    st.lists(
        st.sampled_from(["-N", "-c", "--gres", "--nodes=", "-G", "gpu:", "2"])
        | st.text("-=:,NGc019²\n ", max_size=6)
    )
)
def test_any_arguments_are_read_or_refused_and_none_is_lost(words):
    try:
        options = SbatchOptions(words)
        assert options.nodes >= 1 and (options.slots or 1) >= 1 and (options.gpus or 0) >= 0
    except BadInput:
        return
    assert [word for typed in options.without() for word in typed] == words


@given(st.text(alphabet="12|;\n CLUSTER:PENDING\x1b²"))
def test_any_output_is_read_without_error(text):
    assert all(
        seen.id.isdecimal() and (seen.reason or "").isprintable() for seen, _ in read_queue(text, None)
    )
    assert (read_job_id(text) or ["0"])[0].isdecimal()
