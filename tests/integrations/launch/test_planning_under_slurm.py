"""`srun placer exec -- COMMAND` with no mapping, under a real Slurm: one plan for all, or none."""

import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.integrations.rigs.slurm import HOST_OF_NODE, LEAVES

# It prints each rank's node and device, and fails if the ranks do not agree on who is who.
TRAIN = ("python", str(Path(__file__).parent / "scripts/pretrain_gpt.py"))
MEGATRON = shlex.split(
    "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 --num-layers 32 "
    "--hidden-size 4096 --num-attention-heads 32 --seq-length 2048 --micro-batch-size 1 "
    "--global-batch-size 64 --bf16"
)
SRUN = ("srun", "--nodes=4", "--ntasks-per-node=2")
# The nodes have no NVML, so their GPUs must be described. Two of eight GPUs fill only thin uplinks.
DESCRIBED = ("--machine", "pcie-bridged-8", "--oversubscription", "8")
WITH_GPUS = (*SRUN, "--gpus-per-node=2", "placer", "exec", *DESCRIBED)
SRUNS_ORDER = [f"{node}:{slot}" for node in HOST_OF_NODE for slot in (0, 1)]

_SCONTROL = """#!/bin/sh
echo "$(hostname) $*" >> {log}
case " $SCONTROL_FAILS_ON " in *" $(hostname) "*)
    echo "slurm_load_topo error: Unable to contact slurm controller" >&2
    exit 1
esac
exec {real} "$@"
"""


@pytest.fixture(autouse=True)
def scontrol_calls(slurm, tmp_path):
    """Gives each call so far, as "HOST ARGUMENTS". It fails on the hosts in SCONTROL_FAILS_ON."""
    log, wrapper = tmp_path / "scontrol.log", tmp_path / "bin/scontrol"
    wrapper.parent.mkdir()
    wrapper.write_text(_SCONTROL.format(log=shlex.quote(str(log)), real=shutil.which("scontrol")))
    wrapper.chmod(0o755)
    slurm.hosts.environment["PATH"] = f"{wrapper.parent}:{slurm.hosts.environment['PATH']}"
    return lambda: log.read_text().splitlines()


@pytest.fixture
def program(saved):
    """Two rings of four ranks, each of which fills a leaf. Rank 0 must leave the first node."""
    rings = {"op": "all_reduce", "group": "dp", "bytes": "1GB"}
    return saved({"mesh": {"pp": 2, "dp": 4}, "ops": [rings], "pin": {"0": "n4:1"}})


def nodes_of(places):
    return {place.split(":")[0] for place in places}


def check_each_half_fills_a_leaf(places):
    assert sorted(places) == SRUNS_ORDER
    leaves = [set(nodes) for nodes in LEAVES.values()]
    assert [nodes_of(places[:4]), nodes_of(places[4:])] in (leaves, leaves[::-1])


def check_only_the_first_node_asked(calls):
    assert "host1 show topology" in calls
    assert len(set(calls)) == len(calls)
    assert all(call.startswith("host1 ") for call in calls)


@pytest.mark.parametrize("prefix", [(*SRUN, "placer", "exec"), WITH_GPUS], ids=["cpus", "gpus"])
def test_megatrons_arguments_give_one_plan(slurm, scontrol_calls, prefix):
    job = slurm.run(*prefix, "--", *TRAIN, *MEGATRON, MASTER_ADDR="host1")
    check_each_half_fills_a_leaf(job.stdout.split())  # a half is a stage of the pipeline
    assert job.stderr.count("placer: 8 ranks on") == 1
    assert "no gain" not in job.stderr
    check_only_the_first_node_asked(scontrol_calls())


def test_a_job_that_names_no_address(slurm):
    job = slurm.run(*WITH_GPUS, "--", *TRAIN, *MEGATRON)
    check_each_half_fills_a_leaf(job.stdout.split())
    assert job.stderr.count("placer: 8 ranks on") == 1


def test_a_programs_plan_moves_rank_0(slurm, scontrol_calls, program):
    places = slurm.run(*WITH_GPUS, program, "--", *TRAIN, MASTER_ADDR="host1").stdout.split()
    check_each_half_fills_a_leaf(places)
    assert places[0] == "n4:1"
    check_only_the_first_node_asked(scontrol_calls())


def test_a_node_whose_scontrol_fails_follows_the_plan(slurm, program):
    variables = {"MASTER_ADDR": "host1", "SCONTROL_FAILS_ON": "host3"}
    job = slurm.run(*WITH_GPUS, program, "--", *TRAIN, **variables)
    check_each_half_fills_a_leaf(job.stdout.split())
    assert "warning" not in job.stderr


def test_so_does_one_in_a_batch_job_that_names_no_address(slurm):
    step = shlex.join(["srun", "placer", "exec", *DESCRIBED, "--", *TRAIN, *MEGATRON])
    # Only the job's own ranks need the first node's address, so it is the script that gives it.
    step = step.replace(" -- ", " -- env MASTER_ADDR=host1 ")
    nodes = (*SRUN[1:], "--gpus-per-node=2")
    printed = slurm.batch(*nodes, f"--wrap={step} 2>/dev/null", SCONTROL_FAILS_ON="host3")
    check_each_half_fills_a_leaf(printed.split())


def test_a_distribution_that_the_user_chose_stays(slurm):
    srun = (*SRUN, "--distribution=cyclic", "placer", "exec")
    job = slurm.run(*srun, "--", *TRAIN, *MEGATRON, MASTER_ADDR="host1")
    assert [place.split(":")[0] for place in job.stdout.split()] == [*HOST_OF_NODE] * 2


@pytest.mark.parametrize("failing", ["host1", "host1 host2 host3 host4"], ids=["first", "all"])
def test_where_the_first_nodes_scontrol_fails_all_keep_sruns_order(slurm, program, failing):
    variables = {"MASTER_ADDR": "host1", "SCONTROL_FAILS_ON": failing}
    job = slurm.run(*WITH_GPUS, program, "--", *TRAIN, **variables)
    assert job.stdout.split() == SRUNS_ORDER
    assert "warning: the job starts as it would without placer" in job.stderr
    assert "Unable to contact slurm controller" in job.stderr


def test_a_torchrun_on_each_node_follows_one_plan(slurm, scontrol_calls, program):
    if not find_spec("torch"):
        pytest.skip("torch is not installed")
    srun = ("srun", "--nodes=4", "--gpus-per-node=2")
    torchrun = ("torchrun", "--nnodes=4", "--nproc-per-node=2", "--no-python")
    rendezvous = ("--rdzv-backend=c10d", "--rdzv-endpoint=host1:29400")
    # torchrun holds the port at which the stand-in's ranks would meet.
    show = ("sh", "-c", 'echo "$RANK $SLURMD_NODENAME:$LOCAL_RANK"')
    prefix = ("placer", "exec", program, *DESCRIBED, "--")
    job = slurm.run(*srun, *torchrun, *rendezvous, *prefix, *show)
    ranks, places = zip(*sorted(map(str.split, job.stdout.splitlines())), strict=True)
    assert ranks == tuple("01234567")
    check_each_half_fills_a_leaf(places)
    assert nodes_of(places[:1]) == {"n4"}
    check_only_the_first_node_asked(scontrol_calls())


@pytest.mark.parametrize("script", [["pretrain_gpt.py"], ["-m", "pretrain_gpt"]], ids=" ".join)
def test_so_it_does_with_placer_in_front_of_it(slurm, scontrol_calls, tmp_path, script):
    if not find_spec("torch"):
        pytest.skip("torch is not installed")
    (tmp_path / "pretrain_gpt.py").write_text(
        "import os\nos.system('echo $RANK $SLURMD_NODENAME:$LOCAL_RANK')"
    )
    srun = ("srun", "--nodes=4", "--gpus-per-node=2", "placer", "exec", *DESCRIBED, "--")
    torchrun = ("torchrun", "--nnodes=4", "--nproc-per-node=2")
    rendezvous = ("--rdzv-backend=c10d", "--rdzv-endpoint=host1:29400")
    job = slurm.run(*srun, *torchrun, *rendezvous, *script, *MEGATRON)
    ranks, places = zip(*sorted(map(str.split, job.stdout.splitlines())), strict=True)
    assert ranks == tuple("01234567")
    check_each_half_fills_a_leaf(places)
    assert job.stderr.count("placer: 8 ranks on") == 1
    check_only_the_first_node_asked(scontrol_calls())
