import shlex
import subprocess
import sys

import pytest

from placer.core.errors import InputError
from placer.program.sources.command import UnreadableCommand, Workers, workers_of
from tests.support.commands import job_of, mesh_of

MEGATRON = "train.py --tensor-model-parallel-size 2"


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "python",
        "/venv/bin/python3.12 -u -W ignore -Xdev",
        "env A=b python",
        "env -u A B=c=d python",
        "uv run --with numpy --frozen python -u",
        "conda run -n train --no-capture-output python",
        "nohup numactl -N 0 --localalloc python",
    ],
)
def test_a_prefix_changes_nothing(prefix):
    job = job_of(f"{prefix} {MEGATRON}")
    assert (job.framework, job.workers, job.least_world_size) == ("Megatron", None, 2)


@pytest.mark.parametrize(
    "line",
    [
        f"python {MEGATRON}",
        f"\n exec python -u \\\n {MEGATRON} --name 'a;$b' --tag \"c|d\"\n",
        f"A=b python {MEGATRON}",
    ],
)
def test_a_shell_that_runs_one_plain_command_changes_nothing(line):
    assert job_of(shlex.join(["/bin/bash", "-c", line])).least_world_size == 2


@pytest.mark.parametrize("rest", ["$MORE", '"$MORE"', "`more`", "; true", "| tee", "\ntrue", "'"])
def test_any_other_shell_line_is_not_read(rest):
    with pytest.raises(UnreadableCommand, match="'sh'"):
        job_of(shlex.join(["sh", "-c", f"python {MEGATRON} {rest}"]))


def test_a_shell_line_may_choose_its_gpus():
    assert workers_of(["sh", "-c", "CUDA_VISIBLE_DEVICES=1 vllm serve m"], {}).chooses_gpus


@pytest.mark.parametrize(
    ("launcher", "workers"),
    [
        ("torchrun", Workers(1)),
        ("torchrun --standalone --nproc_per_node=4", Workers(4)),
        ("torchrun --nproc 4 --nnode 2 --stand", Workers(4, 2)),
        ("torchrun --nnodes 1:3 --nproc-per-node gpu -t3 -m", Workers(None, 3)),
        ("python -um torch.distributed.run --rdzv-id 7 --nproc-per-node 2", Workers(2)),
        ("python -mtorch.distributed.launch --nproc_per_node 2 --use_env", Workers(2)),
        ("torchrun --nproc-per-node 2 --no-python python -u", Workers(2)),
        ("env PET_NPROC_PER_NODE=6 uv run torchrun", Workers(6)),
        ("nsys profile -o report torchrun --nproc-per-node 2", Workers(2)),
        ("env CUDA_VISIBLE_DEVICES=2,3 torchrun --nproc-per-node 2", Workers(2, 1, True)),
    ],
)
def test_the_workers_of_torchrun(launcher, workers):
    assert workers_of(shlex.split(f"{launcher} any.py --nproc-per-node 9"), {}) == workers
    assert job_of(f"{launcher} {MEGATRON}").workers == workers


@pytest.mark.parametrize(
    "command",
    ["", "python", "env", "uv run", "python any.py", "vllm serve -tp x", "accelerate launch "
     "--config_file missing.yaml any.py", "srun torchrun --nproc-per-node 2 any.py"],
)  # fmt: skip
def test_workers_are_asked_of_any_command(command):
    assert workers_of(shlex.split(command), {}) is None


@pytest.mark.parametrize("command", ["", "python any.py", "torchrun any.py", "vllm chat"])
def test_an_unknown_command_is_pointed_elsewhere(command):
    with pytest.raises(UnreadableCommand, match=r"--gpus N.*placer record"):
        job_of(command)


@pytest.mark.parametrize("launcher", ["srun -N 2", "env A=b mpirun -np 2", "time srun"])
def test_an_outer_launcher_belongs_in_front(launcher):
    with pytest.raises(UnreadableCommand, match="put `placer exec` after the launcher"):
        job_of(f"{launcher} python {MEGATRON}")


def test_files_are_found_where_the_command_runs(tmp_path):
    (tmp_path / "serve.yaml").write_text("tensor-parallel-size: 4")
    for prefix in (f"env -C {tmp_path}", f"uv run --directory {tmp_path}"):
        assert mesh_of(f"{prefix} vllm serve m --config serve.yaml") == "tp=4"


def test_a_wrong_size_is_named():
    with pytest.raises(InputError, match="--tensor-parallel-size: 'two'"):
        job_of("vllm serve m -tp two")


def test_reading_imports_no_numpy():
    code = (
        "import sys; from placer.program.sources.command import read_command;"
        "read_command(['vllm', 'serve', 'm'], {}); assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
