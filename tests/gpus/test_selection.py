import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.worker.gpus.selection import Card, Wanted, allocated_by_slurm, select, trust

UUIDS = "GPU-aa11-0", "GPU-aa22-1", "GPU-bb33-2", "GPU-cc44-3"
INSTANCES = Gpu("MIG-dd55", "4:0", mig=True), Gpu("MIG-ee66", "4:1", mig=True)
CARDS = [
    *(Card(index, uuid, (Gpu(uuid, str(index)),)) for index, uuid in enumerate(UUIDS)),
    Card(4, "GPU-ff77-4", INSTANCES, ("MIG-GPU-ff77-4/1/0", "MIG-GPU-ff77-4/2/0")),
]


def indices(selected):
    return " ".join(gpu.index for gpu in selected[0])


@pytest.mark.parametrize(
    ("visible", "offered"),
    [
        (None, "0 1 2 3 4:0 4:1"),
        *((nothing, "") for nothing in ("", "-1", "NoDevFiles", "9", "0,0", "GPU-aa", "GPU-")),
        ("0,2,-1,1", "0 2"),
        ("3,1", "3 1"),
        ("GPU-cc44-3, GPU-aa2", "3 1"),
        ("4", "4:0 4:1"),
        ("MIG-ee66", "4:1"),
        ("MIG-GPU-ff77-4/1/0", "4:0"),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(visible, offered):
    assert indices(select(CARDS, Wanted(visible))) == offered


def test_where_a_cgroup_hides_cards_the_variable_counts_the_rest_and_the_option_counts_all():
    assert indices(select(CARDS[2:4], Wanted("1"))) == "3"
    assert indices(select(CARDS[2:4], Wanted(ids=("2",)))) == "2"


@pytest.mark.parametrize("choose", [trust, lambda wanted: select(CARDS, wanted)])
@pytest.mark.parametrize(
    ("wanted", "offered", "warning"),
    [
        (Wanted(count=2), "0 1", None),
        (Wanted("3,1", count=1), "3", None),
        (Wanted("3,1", count=3), "3 1", "--gpus asks for 3, but it finds 2 within CUDA_VISIBLE_DEVICES=3,1"),
        (Wanted("", count=1), "", "finds none"),
        (Wanted(ids=("2", "0")), "2 0", None),
        (Wanted("3,1", ids=("1", "2")), "1", "--gpu-ids names 2, but"),
    ],
)
def test_options_choose_within_the_variable_with_or_without_nvml(choose, wanted, offered, warning):
    assert indices(chosen := choose(wanted)) == offered
    assert warning in chosen[1] if warning else chosen[1] is None


@pytest.mark.parametrize("choose", [trust, lambda wanted: select(CARDS[:4], wanted)])
@pytest.mark.parametrize(
    ("wanted", "offered"),
    [
        (Wanted(allocated=()), ""),
        (Wanted(count=1, allocated=()), ""),
        (Wanted(ids=("0",), allocated=()), ""),
        (Wanted(count=2, allocated=(2,)), "2"),
        (Wanted(ids=("0", "3"), allocated=(2, 3)), "3"),
        (Wanted("0", count=1, allocated=(2,)), "0"),
        (Wanted("1", count=1, allocated=()), "1"),  # A site where Slurm knows nothing of the GPUs.
    ],
)
def test_in_a_slurm_job_no_option_reaches_beyond_the_allocation(choose, wanted, offered):
    assert indices(choose(wanted)) == offered


def test_slurms_numbers_are_not_used_where_a_cgroup_has_chosen_or_mig_makes_them_ambiguous():
    assert indices(select(CARDS[:2], Wanted(allocated=(2, 3)))) == "0 1"
    assert indices(select(CARDS, Wanted(allocated=(4,)))) == ""


@pytest.mark.parametrize(
    ("variables", "allocated"),
    [
        ("JOB_GPUS=1", None),
        ("JOB_ID=7", ()),
        ("JOB_ID=7 JOB_GPUS=1,3", (1, 3)),
        ("JOB_ID=7 STEP_ID=0 GPUS_ON_NODE=1 STEP_GPUS=2", (2,)),
        ("JOB_ID=7 STEP_ID=0 GPUS_ON_NODE=1 STEP_GPUS=3 JOB_GPUS=1,3", (3,)),
        ("JOB_ID=7 STEP_ID=0 GPUS_ON_NODE=1 STEP_GPUS=2 JOB_GPUS=0 NODEID=1", (2,)),
        ("JOB_ID=7 STEP_ID=0 JOB_GPUS=0", ()),  # srun --gres=none
        ("JOB_ID=7 STEP_ID=0 STEP_GPUS=3", ()),  # These two were submitted from a step with a GPU.
        ("JOB_ID=7 STEP_ID=0 GPUS_ON_NODE=1 STEP_GPUS=3 JOB_GPUS=0 NODEID=0", ()),
    ],
)
def test_only_the_variables_of_this_slurm_job_or_step_count(variables, allocated):
    assert allocated_by_slurm(dict(f"SLURM_{it}".split("=") for it in variables.split())) == allocated


@given(st.text("019,-² ", max_size=12))
def test_any_list_from_slurm_gives_each_gpu_at_most_once(text):
    allocated = allocated_by_slurm({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": text})
    gpus, _ = trust(Wanted(count=8, allocated=allocated))
    assert len({gpu.id for gpu in gpus}) == len(gpus)


def test_without_nvml_the_variable_alone_brings_no_gpu():
    assert trust(Wanted("0,1")) == ([], None)


@given(st.lists(st.sampled_from(["0", "01", "1", "4", "4:1", "GPU-aa1", "MIG-d"]) | st.text(max_size=4)))
def test_any_variable_gives_each_gpu_at_most_once(entries):
    wanted = Wanted(",".join(entries), count=8)
    for gpus, _ in select(CARDS, wanted), trust(wanted):
        assert len({gpu.id for gpu in gpus}) == len(gpus)
