"""Real frameworks under real launchers, on two hosts: the same losses with `placer exec`.

Each job runs twice with the variables that a user would set, which name the first host as that of
rank 0. The plan then puts rank 0 on the second.
"""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.integrations.rigs.hosts import require_programs
from tests.integrations.rigs.slurm import HOST_OF_NODE
from tests.support.launches import mapping_of

SCRIPTS = Path(__file__).parent / "scripts"
FRAMEWORKS = ("deepspeed", "lightning", "accelerate", "jax")
# Where rank 0 is without placer.
TORCH_MASTER = {"MASTER_ADDR": "host1", "MASTER_PORT": "23456"}
JAX_COORDINATOR = {"JAX_COORDINATOR_ADDRESS": "host1:23457"}
# Each rank's host and GPU. Every process takes seconds to import its framework, so most jobs
# have two. Each launcher also runs a job of four, in which host2's ranks are not consecutive.
SWAPPED = ["host2:1", "host1:1"]
SCATTERED = ["host2:1", "host1:0", "host1:1", "host2:0"]


class Report(NamedTuple):
    """What scripts/regression.py writes for each process."""

    rank: int
    world_size: int
    host: str
    gpu: str
    loss: float


class Launcher:
    """Starts `ranks_per_host` processes on host1, and as many on host2."""

    # The frameworks that find their rank without scripts/torch_variables.sh.
    known_to: tuple[str, ...]

    def __init__(self, rig, folder, ranks_per_host):
        self.rig, self.folder, self.ranks_per_host = rig, folder, ranks_per_host

    def name_of(self, host):
        """The host's name in a mapping."""
        return host

    def train(self, framework, prefix, variables):
        """Each process's report, in rank order."""
        reports = Path(tempfile.mkdtemp(dir=self.folder))
        command = [*prefix, "python", SCRIPTS / f"with_{framework}.py", reports]
        self.launch(command, variables | {"RANKS_PER_HOST": str(self.ranks_per_host)})
        return sorted(Report(**json.loads(file.read_text())) for file in reports.iterdir())


class Torchrun(Launcher):
    known_to = FRAMEWORKS

    def launch(self, command, variables):
        torchrun = ["torchrun", "--nnodes=2", f"--nproc-per-node={self.ranks_per_host}"]
        torchrun += ["--master-addr=host1", "--no-python"]
        agents = [
            self.rig.start(*torchrun, f"--node-rank={number}", *command, host=host, **variables)
            for number, host in enumerate(self.rig.names)
        ]
        for agent in agents:
            agent.result()


class Mpirun(Launcher):
    known_to = ("accelerate", "jax")  # the others only through mpi4py

    def launch(self, command, variables):
        require_programs("mpirun", package="openmpi-bin")
        slots = ",".join(f"{host}:{self.ranks_per_host}" for host in self.rig.names)
        mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-host", slots]
        mpirun += ["--mca", "plm_rsh_agent", self.rig.remote_shell]
        # The remote shell passes all variables on, so none needs -x.
        self.rig.run(*mpirun, *command, host="host1", **variables)


class Srun(Launcher):
    known_to = ("lightning", "jax")

    def name_of(self, host):
        return next(node for node, its_host in HOST_OF_NODE.items() if its_host == host)

    def launch(self, command, variables):
        srun = ["srun", "--nodelist=n1,n2", f"--ntasks-per-node={self.ranks_per_host}"]
        srun += [f"--ntasks={2 * self.ranks_per_host}", "--gpus-per-node=2"]
        self.rig.run(*srun, *command, **variables)


def placed(launcher, framework, plan, variables):
    """Train under `placer exec`, and check that each rank had its place in the plan."""
    places = (place.split(":") for place in plan)
    # A probed mapping has UUIDs.
    mapping = mapping_of(*(f"{launcher.name_of(host)}:{gpu}" for host, gpu in places), uuids=True)
    (path := launcher.folder / "mapping.json").write_bytes(mapping.to_json())
    reports = launcher.train(framework, ["placer", "exec", path, "--"], variables)
    assert places_of(reports) == plan
    return reports


def places_of(reports):
    assert [report.rank for report in reports] == list(range(reports[0].world_size))
    return [f"{report.host}:{report.gpu}" for report in reports]


def check_same_losses(launcher, framework, plan, variables):
    if not find_spec(framework):
        pytest.skip(f"{framework} is not installed; `make test-integrations` adds it")
    prefix = [] if framework in launcher.known_to else ["sh", SCRIPTS / "torch_variables.sh"]
    plain = launcher.train(framework, prefix, variables)
    gpus = range(launcher.ranks_per_host)
    assert places_of(plain) == [f"{host}:{gpu}" for host in ("host1", "host2") for gpu in gpus]
    losses = [report.loss for report in plain]
    assert len(set(losses)) == len(plan)
    assert [report.loss for report in placed(launcher, framework, plan, variables)] == losses


@pytest.mark.parametrize(
    ("framework", "plan", "variables"),
    [
        pytest.param("deepspeed", SCATTERED, {}, id="deepspeed"),
        pytest.param("lightning", SWAPPED, {}, id="lightning"),
        pytest.param("accelerate", SWAPPED, {}, id="accelerate"),
        pytest.param("jax", SWAPPED, JAX_COORDINATOR, id="jax"),
    ],
)
def test_under_torchrun(hosts, tmp_path, framework, plan, variables):
    check_same_losses(Torchrun(hosts, tmp_path, len(plan) // 2), framework, plan, variables)


@pytest.mark.parametrize(
    ("framework", "plan", "variables"),
    [
        pytest.param("deepspeed", SWAPPED, TORCH_MASTER, id="deepspeed"),
        pytest.param("lightning", SWAPPED, TORCH_MASTER, id="lightning"),
        pytest.param("accelerate", SCATTERED, TORCH_MASTER, id="accelerate"),
        pytest.param("jax", SCATTERED, {}, id="jax"),  # it dials mpirun's host
    ],
)
def test_under_mpirun(hosts, tmp_path, framework, plan, variables):
    check_same_losses(Mpirun(hosts, tmp_path, len(plan) // 2), framework, plan, variables)


@pytest.mark.parametrize(
    ("framework", "plan", "variables"),
    [
        pytest.param("deepspeed", SWAPPED, TORCH_MASTER, id="deepspeed"),
        # It derives its port from the job's id.
        pytest.param("lightning", SWAPPED, {"MASTER_ADDR": "host1"}, id="lightning"),
        pytest.param("accelerate", SWAPPED, TORCH_MASTER, id="accelerate"),
        pytest.param("jax", SCATTERED, JAX_COORDINATOR, id="jax"),
    ],
)
def test_under_srun(slurm, tmp_path, framework, plan, variables):
    check_same_losses(Srun(slurm, tmp_path, len(plan) // 2), framework, plan, variables)
