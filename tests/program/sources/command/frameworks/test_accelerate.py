import pytest

from placer.core.errors import InputError
from placer.program.sources.command import Workers
from tests.support.commands import job_of, mesh_of, ops_of, program_of

FSDP2 = """
distributed_type: FSDP
num_machines: 2
num_processes: 16
gpu_ids: all
fsdp_config: {fsdp_version: 2, fsdp_reshard_after_forward: true}
parallelism_config:
  parallelism_config_dp_replicate_size: 2
  parallelism_config_tp_size: 2
"""


@pytest.mark.parametrize(
    ("launcher", "workers"),
    [
        ("accelerate launch", Workers(None)),
        ("accelerate launch --num_processes 8 --num-machines=2 --multi_gpu", Workers(4, 2)),
        ("accelerate-launch --num_processes 2 --gpu_ids 2,3 -m", Workers(2, 1, True)),
        ("python -m accelerate.commands.launch --cpu --num_processes 2", Workers(2, 1, True)),
        ("accelerate launch --use_deepspeed --num_machines 2", Workers(None, 2, True)),
    ],
)
def test_workers(launcher, workers):
    assert job_of(f"{launcher} train.py --num_processes 7").workers == workers


def test_options_replace_the_config_file(tmp_path):
    (tmp_path / "fsdp.yaml").write_text(FSDP2)
    launch = f"accelerate launch --config_file {tmp_path}/fsdp.yaml"
    assert mesh_of(f"{launch} train.py") == "dp_replicate=2 dp_shard=4 tp=2"
    assert mesh_of(f"{launch} --parallelism_config_tp_size 8 train.py") == "dp=2 tp=8"
    assert mesh_of(f"{launch} --multi_gpu --num_processes 4 train.py") == "dp=4"


@pytest.mark.parametrize(("kind", "per_host"), [("MULTI_GPU", 4), ("'NO'", 1), ("NO", 1)])
def test_the_default_config_file(kind, per_host, tmp_path):
    (tmp_path / "accelerate").mkdir()
    text = f"distributed_type: {kind}\nnum_processes: 4"
    (tmp_path / "accelerate/default_config.yaml").write_text(text)
    assert job_of("accelerate launch train.py", HF_HOME=str(tmp_path)).workers == Workers(per_host)


@pytest.mark.parametrize(
    ("options", "is_sharded"),
    [
        ("", False),
        ("--use_deepspeed", True),
        ("--use_deepspeed --zero_stage 0", False),
        ("--use_fsdp", True),
        ("--use_fsdp --fsdp_sharding_strategy NO_SHARD", False),
    ],
)
def test_sharding(options, is_sharded):
    program = program_of(f"accelerate launch {options} train.py", 4)
    assert ("reduce_scatter" in ops_of(program)) == is_sharded


def test_hybrid_sharding_is_within_each_host():
    options = "--use_fsdp --fsdp_sharding_strategy HYBRID_SHARD --num_machines 2"
    assert mesh_of(f"accelerate launch {options} train.py", 8) == "dp_replicate=2 dp_shard=4"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("distributed_type: FDSP", "distributed_type: 'FDSP'"),
        ("distributed_type: deepspeed", "distributed_type: 'deepspeed'"),
        ("distributed_type: FSDP\nfsdp_config: {fsdp_sharding_strategy: HYBRID}", "'HYBRID'"),
    ],
)
def test_a_value_that_accelerate_refuses_is_named(text, cause, tmp_path):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        job_of(f"accelerate launch --config_file {tmp_path}/config.yaml train.py")


@pytest.mark.parametrize("kind", ["MULTI_XPU", "MULTI_NPU", "XLA"])
def test_a_job_for_other_devices_is_given_no_gpus(kind, tmp_path):
    (tmp_path / "config.yaml").write_text(f"distributed_type: {kind}\nnum_processes: 4")
    job = job_of(f"accelerate launch --config_file {tmp_path}/config.yaml train.py")
    assert job.workers == Workers(4, chooses_gpus=True)
