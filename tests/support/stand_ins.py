"""What the manual's commands need from a site: `python stand_ins.py TOOL ARGUMENTS...`.

The launchers really start every rank, on this machine, with the variables that it would have on
hosts n01, n02 and so on. torchrun on one host is the real one.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def launch(command, hosts, per_host, variables):
    """Run every rank. `variables` is "NAME={field} ...", with the fields of `place` and `sizes`."""
    ranks = []
    for rank in range(hosts * per_host):
        host, slot = divmod(rank, per_host)
        name = f"n{host + 1:02}"
        place = {"rank": rank, "slot": slot, "host": host, "name": name}
        sizes = {"world": hosts * per_host, "per_host": per_host, "hosts": hosts}
        given = dict(word.split("=") for word in variables.format(**place, **sizes).split())
        ranks.append(subprocess.Popen(command, env=os.environ | given))
    statuses = [process.wait() for process in ranks]
    sys.exit(1 if any(statuses) else 0)


def split(arguments):
    """The leading `--name=value` options, and the command after them."""
    options = {}
    while arguments[0].startswith("--"):
        name, _, value = arguments.pop(0).partition("=")
        options[name] = value
    return options, arguments


def torchrun(*arguments):
    options, command = split(list(arguments))
    if "--nnodes" not in options:
        os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *arguments])
    launch(
        command if "--no-python" in options else [sys.executable, *command],
        int(options["--nnodes"]),
        int(options["--nproc-per-node"]),
        "RANK={rank} LOCAL_RANK={slot} GROUP_RANK={host} WORLD_SIZE={world} PLACER_HOST={name} "
        "LOCAL_WORLD_SIZE={per_host} MASTER_ADDR=127.0.0.1 "
        f"MASTER_PORT={os.environ['PET_MASTER_PORT']}",
    )


def srun(*arguments):
    """With no options it fills an allocation of two hosts of eight."""
    options, command = split(list(arguments))
    launch(
        command,
        int(options.get("--nodes", 2)),
        int(options.get("--ntasks-per-node", 8)),
        "SLURM_PROCID={rank} SLURM_LOCALID={slot} SLURM_NODEID={host} SLURM_NTASKS={world} "
        "SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE={per_host}(x{hosts}) SLURMD_NODENAME={name} "
        "SLURM_STEP_NODELIST=n[01-{hosts:02}] SLURM_JOB_NODELIST=n[01-{hosts:02}] "
        "MASTER_ADDR=127.0.0.1",
    )


def mpirun(_np, ranks, _host, hosts, _bind_to, _none, *command):
    count = len(hosts.split(","))
    launch(
        command,
        count,
        int(ranks) // count,
        "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_LOCAL_RANK={slot} PLACER_HOST={name} "
        "OMPI_COMM_WORLD_SIZE={world} OMPI_COMM_WORLD_LOCAL_SIZE={per_host}",
    )


def scontrol(*arguments):
    if arguments != ("show", "topology"):
        return  # the job and its nodes
    print("SwitchName=leaf0 Level=0 LinkSpeed=1 Nodes=n[01-08]")


def vllm(*arguments):
    assert arguments[0] == "serve" and len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) == 4


def kubectl(*arguments):
    assert arguments == ("get", "nodes,pods", "-A", "-o", "json")
    gpus = {"nvidia.com/gpu": "8"}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": gpus, "allocatable": gpus, "conditions": ready}
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    nodes = [
        {"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}
        for name in "abcdefgh"
    ]
    print(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))


def nvidia_smi(*arguments):
    assert arguments == ("topo", "-m")
    print((ROOT / "tests/data/two-bridged-pairs.txt").read_text())


def rocm_smi(*arguments):
    assert "--showtopo" in arguments
    print((ROOT / "tests/data/rocm-two-packages.txt").read_text())


def pip(action, target):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    asked = re.fullmatch(r"\.(?:\[(\w+)\])?|placer(?:\[(\w+)\])? @ git\+\w+://[^/].+", target)
    assert action == "install" and asked, "placer is installed from a path or from git"
    assert set(asked.groups()) <= {None, *project["optional-dependencies"]}


def make(target, *settings):
    assert re.search(rf"^{re.escape(target)}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    if what := dict(setting.split("=") for setting in settings).get("WHAT"):
        assert what in {path.stem for path in (ROOT / "benchmarks").iterdir()}


def sudo(*arguments):
    assert arguments[:2] == ("apt-get", "install")


TOOLS = {
    "torchrun": torchrun,
    "srun": srun,
    "mpirun": mpirun,
    "scontrol": scontrol,
    "vllm": vllm,
    "kubectl": kubectl,
    "nvidia-smi": nvidia_smi,
    "rocm-smi": rocm_smi,
    "pip": pip,
    "make": make,
    "sudo": sudo,
}

if __name__ == "__main__":
    _, tool, *tool_arguments = sys.argv
    TOOLS[tool](*tool_arguments)
