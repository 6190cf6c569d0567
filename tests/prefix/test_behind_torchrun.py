"""When `placer exec` moves behind torchrun. tests/integrations runs that under a real Slurm."""

import pytest

from tests.support.prefixes import srun_tasks, started

TWO_HOSTS = srun_tasks({"n1": 1, "n2": 1})[0]
SCRIPT = "pretrain_gpt.py --tensor-model-parallel-size 2"
TORCHRUN = "torchrun --nnodes 2 --nproc-per-node 4"


def test_torchrun_starts_placer_with_the_same_options():
    own = ("--cluster", "dgx-v100")
    start = started(f"{TORCHRUN} {SCRIPT}", TWO_HOSTS, "dgx-v100", own_arguments=own)
    line = " ".join(start.command)
    assert line.startswith(TORCHRUN) and line.endswith(f"exec --cluster dgx-v100 -- {SCRIPT}")
    assert not start.variables and not start.report


@pytest.mark.parametrize(
    ("launcher", "environ", "asked"),
    [
        (TORCHRUN, {}, {}),
        (TORCHRUN, srun_tasks({"n1": 1, "n2": 1, "n3": 1})[0], {}),
        (TORCHRUN, TWO_HOSTS | {"PET_RUN_PATH": "1"}, {}),
        (TORCHRUN, TWO_HOSTS, {"gpus": 4}),
        (TORCHRUN, TWO_HOSTS, {"own_arguments": ("--cluster=/dev/fd/63",)}),
        (f"{TORCHRUN} --no-python python", TWO_HOSTS, {}),
        (f"env -C /tmp {TORCHRUN}", TWO_HOSTS, {}),
        (f"nice {TORCHRUN}", TWO_HOSTS, {}),
        ("torchrun --nnodes 1:2 --nproc-per-node 4", TWO_HOSTS, {}),
        ("python -m torch.distributed.launch --nnodes 2 --nproc_per_node 4", TWO_HOSTS, {}),
    ],
)
def test_any_other_start_keeps_its_command_and_gets_an_order_of_gpus(launcher, environ, asked):
    start = started(f"{launcher} {SCRIPT}", environ, "dgx-v100", **asked)
    assert start.command is None and "CUDA_VISIBLE_DEVICES" in start.variables


def test_a_dry_run_shows_each_hosts_ranks():
    start = started(f"{TORCHRUN} {SCRIPT}", TWO_HOSTS, "dgx-h100", is_dry_run=True)
    assert start.report[-1] == "n2: RANK=4,5,6,7 CUDA_VISIBLE_DEVICES=0,1,2,3"
