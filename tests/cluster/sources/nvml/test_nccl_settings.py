"""The probe under NCCL's settings."""

import pytest

from placer import Cluster, place
from placer.cluster.assumptions import Topic
from tests.support import simulated_nvml as sim


@pytest.fixture
def probe(monkeypatch, tmp_path):
    """Probes a simulated host with these variables. Gives its machine and the settings named."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(host, **environment):
        host.environment = environment
        host.install(monkeypatch, tmp_path)
        cluster = Cluster.load("local")
        assert not cluster.assumptions_about(Topic.P2P)
        said = [each.facts["setting"] for each in cluster.assumptions_about(Topic.NCCL_SETTINGS)]
        return cluster.machine_of(cluster.hosts[0]), said

    return run


@pytest.mark.parametrize(
    ("name", "value", "p2p", "level", "has_nvlink"),
    [
        ("NCCL_P2P_DISABLE", "1", False, None, False),
        ("NCCL_P2P_DISABLE", "0x1", False, None, False),
        ("NCCL_P2P_LEVEL", "LOC", False, None, False),
        ("NCCL_P2P_LEVEL", "0", False, None, False),
        ("NCCL_P2P_LEVEL", "NVL", False, "NVL", True),
        ("NCCL_P2P_LEVEL", "NVB", False, None, True),
        ("NCCL_P2P_LEVEL", "1", True, "PIX", True),
        ("NCCL_P2P_LEVEL", "PHB", True, "PHB", True),
        ("NCCL_P2P_LEVEL", "5", True, "SYS", True),
    ],
)
def test_p2p_goes_as_far_as_it_is_let(probe, name, value, p2p, level, has_nvlink):
    machine, said = probe(sim.bridged_pairs(), **{name: value})
    assert (machine.p2p, machine.p2p_level, bool(machine.nvlinks)) == (p2p, level, has_nvlink)
    assert said == [f"{name}={value}"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NCCL_P2P_DISABLE", "0"),
        ("NCCL_P2P_DISABLE", "true"),
        ("NCCL_P2P_DISABLE", "2"),
        ("NCCL_P2P_LEVEL", "nvl"),
        ("NCCL_P2P_LEVEL", "NODE"),
        ("NCCL_NVLS_ENABLE", ""),
        ("NCCL_IB_HCA", ""),
    ],
)
def test_what_nccl_ignores_changes_nothing(probe, name, value):
    machine, said = probe(sim.nvswitch_box("NVIDIA H200", 18), **{name: value})
    assert machine.p2p and machine.nvswitch and machine.nvls and len(machine.nics) == 8
    assert not said


def test_at_nvl_no_gpu_relays(probe, monkeypatch):
    """GPUs 3 and 4 of the cube mesh have no NVLink between them, and GPU 0 has one to each."""
    program = {"mesh": {"dp": 3}, "ops": [{"op": "all_reduce", "group": "dp", "bytes": "1GB"}]}
    probe(sim.cube_mesh(), NCCL_P2P_LEVEL="NVB")
    relayed = place(program, "local", devices="0,3,4").cost.seconds
    monkeypatch.setenv("NCCL_P2P_LEVEL", "NVL")
    assert place(program, "local", devices="0,3,4").cost.seconds > 2 * relayed


def test_a_level_gives_no_p2p_to_cards_that_lack_it(probe):
    box = sim.pcie_only("NVIDIA GeForce RTX 4090")
    box.p2p = False
    assert not probe(box, NCCL_P2P_LEVEL="SYS")[0].p2p


def test_without_p2p_an_nvswitch_is_unused(probe):
    machine, _ = probe(sim.gb200_tray(), NCCL_P2P_DISABLE="1", NCCL_P2P_LEVEL="SYS")
    assert (machine.nvswitch, machine.nvls, machine.multi_node_nvlink) == (None, None, False)


def test_nvls_can_be_turned_off(probe):
    machine, said = probe(sim.nvswitch_box("NVIDIA H200", 18), NCCL_NVLS_ENABLE="0")
    assert machine.nvswitch and not machine.nvls and said == ["NCCL_NVLS_ENABLE=0"]


@pytest.mark.parametrize(
    ("name", "value", "used"),
    [
        ("NCCL_IB_HCA", "mlx5_1", ["mlx5_1", "mlx5_10"]),
        ("NCCL_IB_HCA", "=mlx5_1", ["mlx5_1"]),
        ("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1:2,mlx5_2", ["mlx5_0", "mlx5_2"]),
        ("NCCL_IB_HCA", "^mlx5_1", ["mlx5_0", "mlx5_2"]),
        ("NCCL_IB_HCA", "^=mlx5_1", ["mlx5_0", "mlx5_10", "mlx5_2"]),
        ("NCCL_IB_HCA", "bnxt", ["eth0"]),
        ("NCCL_IB_DISABLE", "1", ["eth0"]),
    ],
)
def test_only_the_allowed_ports_are_used(probe, name, value, used):
    box = sim.cube_mesh()
    box.nics[3].name = "mlx5_10"
    box.nics.append(sim.Nic("eth0", sim.on_cpu(9), 0, 25, rdma=False))
    machine, said = probe(box, **{name: value})
    assert sorted(nic.name for nic in machine.nics) == used
    assert said == [f"{name}={value}"]


def test_the_environment_wins_over_the_users_file_and_that_over_the_systems(probe, tmp_path):
    (tmp_path / "system.conf").write_text("NCCL_P2P_LEVEL=PIX\nNCCL_IB_HCA=mlx5_0\n")
    (tmp_path / "user.conf").write_text(
        "#NCCL_IB_DISABLE=1\nNCCL_P2P_LEVEL=SYS\nNCCL_P2P_DISABLE=1"
    )
    _, said = probe(sim.cube_mesh(), NCCL_P2P_DISABLE="0")
    assert said == ["NCCL_IB_HCA=mlx5_0", "NCCL_P2P_LEVEL=SYS"]
