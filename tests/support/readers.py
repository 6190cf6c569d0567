"""A small file of each format that placer reads, and all that the commands would make of it."""

import json

import yaml

import placer
from placer.launch import launchers
from placer.launch.export import Request
from placer.mapping import Mapping, Seat
from placer.program.sources.command import read_command
from placer.program.sources.model.architecture import Architecture
from placer.program.sources.model.layout import Layout
from placer.program.sources.model.step import model_program
from placer.program.sources.observed.compact import to_program
from placer.program.sources.trace import reader as trace
from placer.report.summary import summary
from tests.cluster.sources.infiniband import example_dumps
from tests.cluster.sources.nccl_tests import example_logs
from tests.support import kubernetes
from tests.support.paths import DATA, ROOT

PROGRAM = {
    "mesh": {"tp": 2, "dp": 2},
    "ops": [
        {"op": "all_reduce", "group": "tp", "bytes": "1GB"},
        {"op": "all_to_all", "group": "dp", "bytes": "1MB"},
    ],
}
CONFIG = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "intermediate_size": 512,
    "moe_intermediate_size": 128,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "mlp_only_layers": [0],
    "max_position_embeddings": 2048,
    "tie_word_embeddings": True,
    "vocab_size": 1000,
    "torch_dtype": "bfloat16",
    "quantization_config": {"bits": 8},
}
VLLM_YAML = "model: org/name\ntensor-parallel-size: 2\npipeline_parallel_size: 2\n"
TORCHTITAN_TOML = '[model]\nflavor = "toy"\n[parallelism]\ntensor_parallel_degree = 2\n'
SGLANG_YAML = "model-path: org/name\ntp-size: 4\npp-size: 2\n"
MEGATRON_YAML = """\
language_model: {num_layers: 4, hidden_size: 256, num_attention_heads: 8}
model_parallel:
  tensor_model_parallel_size: 2
  bf16: true
seq_length: 512
global_batch_size: 16
"""
ACCELERATE_YAML = """\
distributed_type: FSDP
num_processes: 8
num_machines: 2
mixed_precision: bf16
fsdp_config:
  fsdp_sharding_strategy: HYBRID_SHARD
"""
DEEPSPEED = {
    "train_batch_size": 32,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 3, "mics_shard_size": 2},
    "tensor_parallel": {"autotp_size": 2},
}
TORCHTITAN_REGISTRY = """\
def base():
    return Config(parallelism=ParallelismConfig(tensor_parallel_degree=2))

def mine():
    config = base()
    config.training.local_batch_size = 2 * 4
    return config
"""
MODELOPT = {"quantization": {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["*gate"]}}
RECORD = {
    "placer_rank_log": True,
    "version": 1,
    "rank": 0,
    "world_size": 4,
    "steps": 2,
    "calls": [
        {"op": "all_reduce", "ranks": [0, 1], "bytes": 4096, "count": 4},
        {"op": "broadcast", "ranks": [0, 2], "bytes": 64, "root": 2},
        {"op": "all_to_all", "ranks": [0, 2], "bytes": 30, "splits": [10, 20]},
    ],
    "groups": [{"ranks": [0, 1], "name": "mesh_tp"}, {"ranks": [0, 2], "name": "mesh_dp"}],
}
_CALL = {
    "Collective name": "all_to_all",
    "dtype": "BFloat16",
    "In msg nelems": 4096,
    "Out msg nelems": 4096,
    "In split size": "[1, 3]",
    "Process Group Name": "1",
    "Process Group Description": "mesh_tp",
    "Process Group Ranks": "[0, 1]",
    "Group size": 2,
}
_INPUTS = {"Input Dims": [[8, 4]], "Input type": ["float"], "Concrete Inputs": ["", "1"]}
TRACE = {
    "distributedInfo": {
        "rank": 0,
        "world_size": 2,
        "pg_config": [{"pg_name": "1", "pg_desc": "default_pg", "pg_size": 2, "ranks": [0, 1]}],
    },
    "traceEvents": [
        {"cat": "user_annotation", "name": "ProfilerStep#1", "ts": 0, "dur": 9},
        {"cat": "cpu_op", "name": "record_param_comms", "ts": 1, "args": _CALL},
        {"cat": "cpu_op", "name": "c10d::broadcast_", "ts": 2, "args": _INPUTS},
        {"cat": "user_annotation", "name": "gloo:broadcast", "ts": 3, "args": _INPUTS},
    ],
}
_ENTRY = {
    "record_id": 7,
    "process_group": ["1", "mesh_tp"],
    "collective_seq_id": 3,
    "profiling_name": "nccl:_all_gather_base",
    "time_created_ns": 1000,
    "input_sizes": [[8, 4]],
    "input_dtypes": ["BFloat16"],
    "output_sizes": [[16, 4]],
    "output_dtypes": ["BFloat16"],
    "state": "completed",
    "retired": True,
}
_SCATTER = {"process_group": ["2", "mesh_dp"], "profiling_name": "nccl:scatter"}
FLIGHT = {
    "version": "2.10",
    "pg_config": {
        "0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"},
        "1": {"name": "1", "desc": "mesh_tp", "ranks": "[0, 1]"},
        "2": {"name": "2", "desc": "mesh_dp", "ranks": "[0, 2]"},
    },
    "pg_status": {},
    "entries": [_ENTRY, _ENTRY | _SCATTER] * 2,
}
KUBERNETES = {
    "apiVersion": "v1",
    "items": [
        {
            "kind": "Node",
            "metadata": {
                "name": f"n{number}",
                "labels": {
                    "nvidia.com/gpu.product": "NVIDIA-L4",
                    "nvidia.com/gpu.memory": "23034",
                    "network.topology.nvidia.com/leaf": f"leaf{number}",
                },
            },
            "status": {
                "capacity": {"nvidia.com/gpu": "2"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        for number in (1, 2)
    ],
}
_SIDECAR = kubernetes.container("side", 1, restartPolicy="Always")
KUBERNETES_IN_USE = {
    "apiVersion": "v1",
    "items": [
        kubernetes.node("n1", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]),
        kubernetes.pod("train", "n1", 2, initContainers=[_SIDECAR]),
        kubernetes.node("n2", {}, {}),
        kubernetes.resource_slice("n2", 2),
        kubernetes.allocated_claim("n2", "gpu-0"),
    ],
}
JOB_SET = kubernetes.job_set("train", workers=kubernetes.template(kubernetes.container("main", 8)))
SLURM_TREE = """\
SwitchName=s0 Nodes=n[1,3]
SwitchName=s1 Nodes=n[2,4] LinkSpeed=1
SwitchName=top Switches=s[0-1]
"""
SLURM_BLOCKS = """\
BlockName=b1 BlockIndex=0 Nodes=t[01-02] BlockSize=2
BlockName=b2 BlockIndex=1 Nodes=t[03-04] BlockSize=2
AggregatedBlock=b[1-2] BlockIndex=2 Nodes=t[01-04] BlockSize=4
"""
SLURM_YAML = """\
- topology: racks
  cluster_default: true
  block:
    block_sizes: [2, 4]
    blocks:
      - {block: b1, nodes: "n[1-2]"}
      - block: b2
        nodes: n[3-4]
"""
SINFO = """\
PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
gpu*         up   infinite      1  down* n4
gpu*         up   infinite      2   idle n[1,3]
debug        up      30:00      1    mix n2
"""
SINFO_WITH_GPUS = """\
NODELIST|PARTITION|AVAIL|STATECOMPLETE|GRES|GRES_USED|NODE_ADDR
n1|gpu*|up|idle+cloud|gpu:4|gpu:0|192.0.2.1
n2|gpu*|up|mixed|gpu:gb200:4(S:0-1)|gpu:gb200:2(IDX:0,3)|n2
"""
HOST_FILE = "n2 slots=2\nn1:2\nn3\nn3\n"
FABRIC = example_dumps.railed(hosts=1, adapters=("mlx5_0", "mlx5_1"))
GUIDS = "VM_hostname vm1\n" + "".join(f"0x{each.guid:016x}\n" for each in FABRIC.adapters[:2])
RAILS = json.loads((ROOT / "examples/rails.json").read_text())


def planned(program, cluster, **options):
    placement = placer.place(program, cluster, effort="fast", **options)
    return placement.to_json().decode() + summary(placement)


def _program(path):
    program = placer.Program.load(path)
    return program.to_json().decode() + planned(program, "dgx-a100", hosts="n1")


def _cluster(path, **options):
    cluster = placer.Cluster.load(path, **options)
    # Whatever loads must also survive being saved.
    cluster.save(saved := path.with_name("saved.json"))
    assert placer.Cluster.load(saved) == cluster
    few = sum(len(cluster.free_devices(host)) for host in cluster.hosts) < 4
    program = {"world_size": 2, "ops": [{"op": "send", "ranks": [0, 1], "bytes": 8}]}
    return cluster.to_json().decode() + planned(program if few else PROGRAM, cluster)


def _site(path):
    return _cluster(path, machine="gb200")


def _dump(path):
    return _cluster(path, machine="pcie-8")


def _mapping(path):
    mapping = Mapping.load(path)
    request = Request(mapping, "MAPPING", "FILE", True)
    exports = [launchers.export(name, request) for name in launchers.EXPORT_FORMATS]
    return mapping.to_json().decode() + "".join(each.text + each.command for each in exports)


def _manifest(path):
    mapping = Mapping(ranks=[Seat(0, "n1", 0), Seat(1, "n2", 0)])
    request = Request(mapping, "MAPPING", "FILE", manifest_path=str(path))
    return launchers.export("kubernetes", request).text


def _config(path):
    program = model_program(Architecture.load(path), Layout(tp=2, pp=2, dp=2, ep=2))
    return program.to_json().decode()


def _modelopt(path):
    path.with_name("hf_quant_config.json").write_bytes(path.read_bytes())
    path.write_text(json.dumps(CONFIG | {"quantization_config": None}))
    return _config(path)


def _command(line):
    """For the file that stands at FILE in this command."""

    def read(path):
        words = [str(path) if word == "FILE" else word for word in line.split()]
        return read_command(words, {}).program(8).program.to_json().decode()

    return read


def _registry(path):
    path.replace(path.with_name("recipes.py"))
    line = f"env -C {path.parent} python -m torchtitan.train --module recipes --config mine"
    return _command(line)(path)


def _guids(path):
    path.with_name("dump").write_text(example_dumps.FORMATS["ibnetdiscover"](FABRIC))
    cluster = placer.Cluster.load(path.with_name("dump"), path, machine="pcie-8")
    return cluster.to_json().decode() + planned(PROGRAM, cluster)


def _calls(path):
    reading = trace.read([path])
    program = to_program(reading.logs)
    return program.to_json().decode() + reading.summary() + planned(program, "dgx-a100")


def _json(document):
    return json.dumps(document, indent=1)


# Each format's text, and the function that turns a file of it into all that a user would see.
SAMPLES = {
    "program": ((DATA / "version-1/program.json").read_text(), _program),
    "cluster": ((DATA / "version-1/cluster.json").read_text(), _cluster),
    "mapping": ((DATA / "version-1/mapping.json").read_text(), _mapping),
    "config": (_json(CONFIG), _config),
    "vllm": (VLLM_YAML, _command("vllm serve --config FILE")),
    "sglang": (SGLANG_YAML, _command("sglang serve --config FILE")),
    "megatron": (MEGATRON_YAML, _command("pretrain_gpt.py --yaml-cfg FILE")),
    "accelerate": (ACCELERATE_YAML, _command("accelerate launch --config_file FILE train.py")),
    "torchtitan": (TORCHTITAN_TOML, _command("train.py --job.config_file FILE")),
    "modelopt": (_json(MODELOPT), _modelopt),
    "guids": (GUIDS, _guids),
    "record": (_json(RECORD), _calls),
    "trace": (_json(TRACE), _calls),
    "flight": (_json(FLIGHT), _calls),
    "matrix": ((DATA / "two-bridged-pairs.txt").read_text(), _cluster),
    "matrix with p2p": ((DATA / "matrix-with-p2p.txt").read_text(), _cluster),
    "rocm-smi": ((DATA / "rocm-two-packages.txt").read_text(), _cluster),
    "nccl": ((DATA / "bridged-pair.xml").read_text(), _cluster),
    "paddle": ((DATA / "paddle-two-hosts.json").read_text(), _cluster),
    "kubernetes": (_json(KUBERNETES), _cluster),
    "kubernetes with pods": (_json(KUBERNETES_IN_USE), _cluster),
    "kubernetes yaml": (yaml.safe_dump(json.loads(_json(KUBERNETES_IN_USE))), _cluster),
    "kubernetes job": (yaml.safe_dump(JOB_SET), _manifest),
    "topology.conf": (SLURM_TREE, _site),
    "scontrol": (SLURM_BLOCKS, _site),
    "topology.yaml": (SLURM_YAML, _site),
    "sinfo": (SINFO, _site),
    "sinfo with GPUs": (SINFO_WITH_GPUS, _site),
    "host file": (HOST_FILE, _site),
    "nccl-tests": (example_logs.SAMPLE, _cluster),
    "rails": (_json(RAILS), _cluster),
    **{name: (printed(FABRIC), _dump) for name, printed in example_dumps.FORMATS.items()},
}
# A command still starts where one of these cannot be read, so no damage to them is refused.
OPTIONAL = {
    "deepspeed": (_json(DEEPSPEED), _command("train.py --deepspeed_config FILE")),
    "deepspeed hosts": ("n1 slots=4\nn2 slots=4\n", _command("deepspeed -H FILE train.py")),
    "torchtitan registry": (TORCHTITAN_REGISTRY, _registry),
}
