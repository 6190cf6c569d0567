"""`placer exec` with a mapping, and `--cluster slurm`, under a real Slurm."""

import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.launches import mapping_of

# It prints each rank's node and GPU.
TRAIN = ("python", str(Path(__file__).parent / "scripts/pretrain_gpt.py"))
EXEC = ("placer", "exec", "mapping.json", "--")


def tasks(nodes, ranks_per_node=2):
    """The options of srun or sbatch that ask for these nodes, with both GPUs of each."""
    return (f"--nodelist={nodes}", f"--ntasks-per-node={ranks_per_node}", "--gres=gpu:2")


@pytest.fixture
def plan(tmp_path):
    """Saves a mapping with these places, and gives them back."""

    def save(*places):
        (tmp_path / "mapping.json").write_bytes(mapping_of(*places).to_json())
        return list(places)

    return save


@pytest.mark.parametrize("master", ["host1", "192.0.2.1"])
def test_the_ranks_find_a_rank_0_that_has_moved(slurm, plan, master):
    places = plan("n3:1", "n1:0", "n2:1", "n3:0", "n1:1", "n2:0")
    job = slurm.run("srun", *tasks("n[1-3]"), *EXEC, *TRAIN, MASTER_ADDR=master)
    assert job.stdout.split() == places


def test_the_users_address_stays_where_rank_0_does(slurm, plan):
    plan("n1:1", "n2:0", "n2:1", "n1:0")
    job = slurm.run("srun", *tasks("n[1-2]"), *EXEC, "printenv", "MASTER_ADDR", MASTER_ADDR="host1")
    assert job.stdout.split() == ["host1"] * 4


def test_two_jobs_on_one_node_get_different_ports(slurm, plan):
    plan("n2:0", "n1:0")
    command = ("srun", "--nodelist=n[1-2]", *EXEC, "printenv", "MASTER_PORT")
    (first,), (second,) = (set(slurm.run(*command).stdout.split()) for _ in range(2))
    assert first != second


def test_the_exported_line_runs_as_printed(slurm, plan):
    places = plan("n3:1", "n1:0", "n2:1", "n3:0")
    export = slurm.run("placer", "export", "mapping.json", "--for", "slurm", "-o", "my hosts")
    line = export.stderr.splitlines()[1].replace("COMMAND", shlex.join(TRAIN))
    assert slurm.run("sh", "-c", line, MASTER_ADDR="host3").stdout.split() == places


def test_a_step_of_a_batch_job(slurm, plan):
    places = plan("n4:1", "n2:0", "n2:1", "n4:0")
    step = shlex.join(["srun", *EXEC, *TRAIN])
    assert slurm.batch(*tasks("n2,n4"), f"--wrap={step}", MASTER_ADDR="host2").split() == places


def test_a_heterogeneous_job(slurm, plan):
    places = plan("n2:1", "n2:0", "n1:1")
    job = slurm.run(
        "srun", *tasks("n1", 1), ":", *tasks("n2", 2), *EXEC, *TRAIN, MASTER_ADDR="host1"
    )
    assert job.stdout.split() == places


def test_deepspeeds_launcher_inside_a_step(slurm, plan):
    if not find_spec("deepspeed"):
        pytest.skip("deepspeed is not installed; `make test-integrations` adds it")
    places = plan("n1:1", "n1:0")
    deepspeed = ("deepspeed", "--num_accelerators=2", "--no_python", "--no_local_rank")
    job = slurm.run("srun", *tasks("n1", 1), *deepspeed, *EXEC, *TRAIN, DS_ACCELERATOR="cpu")
    assert " ".join(places) in job.stdout.splitlines()


def test_a_gpu_for_each_task_is_refused(slurm, plan):
    plan("n1:1", "n1:0")
    job = slurm.run("srun", "-w", "n1", "-n2", "--gpus-per-task=1", *EXEC, *TRAIN, check=False)
    assert job.returncode != 0
    assert "--gpus-per-node" in job.stderr


def test_a_plan_on_the_allocation_keeps_each_ring_under_one_leaf(slurm, saved):
    rings = {"op": "all_reduce", "group": "dp", "bytes": "1GB"}
    program = saved({"mesh": {"pp": 2, "dp": 4}, "ops": [rings]})
    options = "--cluster slurm --machine pcie-bridged-8 --oversubscription 8"
    script = (
        f"placer map {program} {options} -o mapping.json >&2\nsrun {shlex.join([*EXEC, *TRAIN])}"
    )
    salloc = ("salloc", "--nodes=4", "--ntasks-per-node=2", "--gpus-per-node=2")
    job = slurm.run(*salloc, "sh", "-ec", script)  # the mapping has each node's NodeAddr
    nodes = [place.split(":")[0] for place in job.stdout.split()]
    assert sorted([sorted(set(nodes[:4])), sorted(set(nodes[4:]))]) == [["n1", "n3"], ["n2", "n4"]]
