import pytest

from placer.program.sources.command import Workers
from placer.program.sources.model.architecture import Architecture
from tests.support.commands import job_of, mesh_of

TRAIN = "python -m torchtitan.train"
TOML = """
[model]
name = "llama3"
flavor = "70B"
[parallelism]
data_parallel_replicate_degree = 2
data_parallel_shard_degree = -1
tensor_parallel_degree = 8
"""
REGISTRY = """
def base():
    return Trainer.Config(
        model_spec=model_registry("8B"),
        training=TrainingConfig(max_context_length=2 * 1024),
        parallelism=ParallelismConfig(tensor_parallel_degree=4, pipeline_parallel_degree=4),
    )

def mine():
    config = base()
    config.parallelism.pipeline_parallel_degree = 2
    return config
"""


def test_options_replace_the_toml_file(tmp_path):
    (tmp_path / "job.toml").write_text(TOML)
    command = f"{TRAIN} --job.config_file {tmp_path}/job.toml"
    assert mesh_of(command, 32) == "dp_replicate=2 dp_shard=2 tp=8"
    assert mesh_of(command, 16) == "dp=2 tp=8"
    assert mesh_of(f"{command} --parallelism.tensor-parallel-degree=4", 8) == "dp=2 tp=4"
    assert job_of(command).program(16).is_model_known


def test_a_registrys_function_is_read_as_text(tmp_path):
    (tmp_path / "torchtitan/models/llama3").mkdir(parents=True)
    (tmp_path / "torchtitan/models/llama3/config_registry.py").write_text(REGISTRY)
    command = f"env -C {tmp_path} {TRAIN} --module llama3 --config mine"
    assert mesh_of(command, 16) == "pp=2 dp=2 tp=4"
    assert job_of(command).program(16).is_model_known


@pytest.mark.parametrize("more", ["x = 1\n" * 200_000, "-" * 90_000 + "1"], ids=["long", "deep"])
def test_a_registry_that_is_too_much_to_parse_sets_nothing(tmp_path, more):
    (tmp_path / "recipes.py").write_text(REGISTRY + more)
    assert mesh_of(f"env -C {tmp_path} {TRAIN} --module recipes --config mine", 16) == "dp=16"


def test_its_own_recipes_are_known_without_their_source():
    assert mesh_of(f"{TRAIN} --module llama3 --config llama3_70b", 16) == "dp=2 tp=8"


def test_run_train_is_torchrun(tmp_path):
    (tmp_path / "run_train.sh").write_text("torchrun -m torchtitan.train --module ${MODULE}")
    command = f"bash {tmp_path}/run_train.sh --parallelism.context_parallel_degree 2"
    assert job_of(command).workers == Workers(8)
    assert mesh_of(command, NGPU="16", CONFIG="llama3_405b") == "cp=2 tp=8"


@pytest.mark.parametrize(
    ("family", "flavor", "billions"),
    [
        *(("llama3", *each) for each in [("1B", 1.24), ("3B", 3.21), ("8B", 8.03), ("405B", 406)]),
        *(("qwen3", *each) for each in [("0.6B", 0.596), ("4B", 4.02), ("32B", 32.8)]),
        *(("qwen3", *each) for each in [("30B-A3B", 30.5), ("235B-A22B", 235)]),
        *(("deepseek_v3", *each) for each in [("16B", 15.7), ("236B", 236), ("671B", 671)]),
        *(("gpt_oss", *each) for each in [("20b", 20.9), ("120b", 116.8)]),
    ],
)
def test_flavors_have_their_published_sizes(family, flavor, billions):
    keys = job_of(f"{TRAIN} --model.name {family} --model.flavor {flavor}").description.model
    assert Architecture.of_keys(keys).parameters == pytest.approx(billions * 1e9, rel=0.005)
