"""The probe, run through pynvml's wrappers on simulated machines."""

import ctypes
import socket

import pynvml
import pytest

from placer import Cluster
from placer.cluster.hardware import builtin
from placer.cluster.sources.nvml import probe as nvml
from placer.core.errors import InputError, PlacerError
from tests.support import simulated_nvml as sim

OLD_DRIVER = {
    "nvmlDeviceGetNvLinkRemoteDeviceType",
    "nvmlDeviceGetFieldValues",
    "nvmlDeviceGetMigMode",
    "nvmlDeviceGetGpuFabricInfoV",
    "nvmlDeviceGetMemoryAffinity",
}


@pytest.fixture
def probe(monkeypatch, tmp_path):
    """Probes a simulated host, changed by the keywords. Gives machine, host and assumptions."""

    def run(host, gpu_model=None, **changes):
        vars(host).update(changes)
        host.install(monkeypatch, tmp_path)
        cluster = nvml.probe(gpu_model)
        assert host.open_sessions == 0
        (machine,), (found,) = cluster.machines.values(), cluster.hosts
        return machine, found, " ".join(cluster.assumed)

    return run


def links(machine):
    return {link.gpus: link.bandwidth / 1e9 for link in machine.nvlinks}


def bridges(machine):
    return {bridge.gpus: bridge.uplink for bridge in machine.bridges}


def nics(machine):
    return {nic.name: (nic.gpus, nic.bandwidth / 1e9) for nic in machine.nics}


def test_the_simulator_refuses_what_hardware_refuses(monkeypatch, tmp_path):
    sim.cube_mesh().install(monkeypatch, tmp_path)
    with pytest.raises(pynvml.NVMLError_Uninitialized):
        pynvml.nvmlDeviceGetCount()
    pynvml.nvmlInit()
    first, second = map(pynvml.nvmlDeviceGetHandleByIndex, (0, 1))
    with pytest.raises(ctypes.ArgumentError):
        pynvml.nvmlDeviceGetP2PStatus(first, second, (0,))
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlDeviceGetName(1)
    pynvml.nvmlShutdown()


@pytest.mark.parametrize("missing", [set(), OLD_DRIVER])
@pytest.mark.parametrize("has_sysfs", [True, False])
def test_cube_mesh(probe, missing, has_sysfs):
    machine, _, assumed = probe(sim.cube_mesh(), missing=missing, has_sysfs=has_sysfs)
    assert machine.nvlinks == builtin.machine("dgx-v100").nvlinks
    assert bridges(machine).keys() == bridges(builtin.machine("dgx-v100")).keys()
    assert (machine.nvswitch, assumed) == (None, "")


def test_host_and_gpus_are_identified(probe, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    box = sim.cube_mesh()
    machine, host, _ = probe(box)
    assert (host.name, host.free, host.clique) == (socket.gethostname(), None, None)
    assert host.uuids == tuple(map(sim.uuid_of, box.gpus))
    assert (machine.model, machine.memory) == ("Tesla V100-SXM2-32GB", 32 << 30)
    assert [machine.gpu(gpu).numa for gpu in range(8)] == [0] * 4 + [1] * 4
    assert nics(machine) == {f"mlx5_{i}": ((2 * i, 2 * i + 1), 12) for i in range(4)}


@pytest.mark.parametrize("missing", [set(), OLD_DRIVER])
def test_nvswitch_box(probe, missing):
    machine, _, assumed = probe(sim.nvswitch_box(), missing=missing)
    known = builtin.machine("dgx-a100")
    assert (machine.nvswitch, machine.pcie, machine.nvlinks) == (known.nvswitch, known.pcie, ())
    assert bridges(machine) == bridges(known)
    assert nics(machine) == {f"mlx5_{i}": ((i,), 24) for i in range(8)}
    assert not assumed


def test_hidden_switch_in_a_vm_is_assumed(probe):
    machine, _, assumed = probe(sim.nvswitch_box(), missing=OLD_DRIVER, far_addresses="placeholder")
    assert machine.nvswitch == 237e9
    assert "an NVSwitch is assumed" in assumed


def test_gpus_on_a_switch_need_not_be_alike(probe):
    box = sim.nvswitch_box()
    box.gpus[2].links = [None] * 12
    box.gpus[5].links[:6] = [None] * 6
    machine, _, _ = probe(box)
    assert [machine.gpu(gpu).nvswitch for gpu in (0, 2, 5)] == [237e9, None, 118.5e9]


@pytest.mark.parametrize("far_addresses", ["true", "own", "placeholder"])
@pytest.mark.parametrize("missing", [set(), OLD_DRIVER])
def test_bridged_pairs_are_no_mesh(probe, far_addresses, missing):
    machine, _, assumed = probe(sim.bridged_pairs(), far_addresses=far_addresses, missing=missing)
    assert links(machine) == {(0, 1): 255, (2, 3): 255, (4, 5): 255, (6, 7): 255}
    assert machine.nvswitch is None
    assert bool(assumed) == (far_addresses != "true")


def test_badly_seated_bridge(probe):
    box = sim.bridged_pairs()
    box.gpus[0].links[4:] = [None] * 8
    assert links(probe(box)[0])[0, 1] == 85


@pytest.mark.parametrize("missing", [set(), OLD_DRIVER])
def test_container_that_sees_half_of_each_pair(probe, missing):
    box = sim.bridged_pairs()
    machine, _, _ = probe(box, gpus=box.gpus[1:4], missing=missing, has_sysfs=False)
    assert links(machine) == {(1, 2): 255}
    assert machine.gpu(0).nvswitch is None


@pytest.mark.parametrize("missing", [set(), OLD_DRIVER])
def test_links_to_a_power_cpu_are_not_a_switch(probe, missing):
    box = sim.one_gpu()
    box.gpus[0].links = [sim.CPU] * 3
    assert probe(box, missing=missing)[0].nvswitch is None


def test_pcie_only_uses_the_generation_under_load(probe):
    machine, _, assumed = probe(sim.pcie_only(idle=True))
    known = builtin.machine("pcie-8")
    assert (machine.pcie, bridges(machine)) == (known.pcie, bridges(known))
    assert (machine.nvlinks, machine.p2p, assumed) == ((), True, "")


@pytest.mark.parametrize(
    ("instructions", "cpu_info", "vendor", "between_sockets"),
    [
        ("x86_64", "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\n", "intel", 22),
        ("aarch64", "CPU implementer\t: 0x41\n", "arm", 6),
        ("x86_64", "", None, 16),
    ],
)
def test_the_cpu_sets_the_rate_between_sockets(
    probe, instructions, cpu_info, vendor, between_sockets
):
    machine, _, assumed = probe(sim.pcie_only(), instructions=instructions, cpu_info=cpu_info)
    assert machine.cpu_vendor == vendor
    staged = bridges(machine)[0, 1, 2, 3] * machine.staging
    assert staged == pytest.approx(between_sockets * 1e9, rel=1e-3)
    assert ("The CPU is unknown" in assumed) == (vendor is None)


@pytest.mark.parametrize(
    ("nodes_per_socket", "sockets"), [(4, [(0, 1, 2, 3), (4, 5, 6, 7)]), (8, [])]
)
def test_numa_nodes_of_one_package_are_one_socket(probe, nodes_per_socket, sockets):
    gpus = [sim.Gpu(sim.on_cpu(index + 1), index, "NVIDIA A40") for index in range(8)]
    machine, _, _ = probe(sim.SimulatedHost(gpus), nodes_per_socket=nodes_per_socket)
    assert list(bridges(machine)) == sockets


def test_narrow_link_counts_only_when_busy(probe):
    box = sim.pcie_only()
    box.gpus[0].lanes = box.gpus[1].lanes = 8
    box.gpus[0].idle = False
    machine, _, assumed = probe(box)
    assert [machine.gpu(gpu).pcie for gpu in (0, 1)] == [12.28e9, 24.57e9]
    assert assumed == "GPU 1: PCIe idles at x8; x16 is assumed under load."


@pytest.mark.parametrize(("lanes", "slot_lanes"), [(1, 1), (8, 8), (1, 16)])
def test_an_idle_card_in_a_narrow_slot_or_on_a_riser_is_slow(probe, lanes, slot_lanes):
    box = sim.pcie_only(idle=True)
    box.gpus[0].lanes, box.gpus[0].slot_lanes = lanes, slot_lanes
    machine, _, assumed = probe(box)
    assert machine.gpu(0).pcie == pytest.approx(machine.gpu(1).pcie * lanes / 16, rel=1e-3)
    assert ("as on a riser" in assumed) == bool(assumed) == (lanes < slot_lanes)


def test_sysfs_stands_in_for_a_failed_topology_call(probe):
    failing = {"nvmlDeviceGetTopologyCommonAncestor": sim.UNKNOWN}
    machine, _, assumed = probe(sim.pcie_only(), failing=failing)
    assert (bridges(machine), assumed) == (bridges(builtin.machine("pcie-8")), "")


def test_bridges_do_not_hide_that_pcie_has_no_p2p(probe):
    box = sim.bridged_pairs("NVIDIA GeForce RTX 3090", links=4)
    machine, _, _ = probe(box, p2p=False, fields=())
    assert not machine.p2p
    assert links(machine)[0, 1] == pytest.approx(4 * 14.0625 * 0.85, abs=0.01)


def test_the_driver_overrules_the_model_on_p2p(probe):
    assert probe(sim.pcie_only("NVIDIA GeForce RTX 4090"), p2p=True)[0].p2p


def test_one_gpu(probe):
    machine, _, assumed = probe(sim.one_gpu())
    assert (machine.gpus, machine.pcie, machine.bridges, machine.nics) == (1, 12.28e9, (), ())
    assert (machine.gpu(0).numa, assumed) == (None, "")


@pytest.mark.parametrize("has_sysfs", [True, False])
def test_driver_that_supports_almost_nothing(probe, has_sysfs):
    declined = ["MaxPcieLinkGeneration", "MaxPcieLinkWidth", "CurrPcieLinkWidth", "MemoryInfo"]
    declined += ["TopologyCommonAncestor", "P2PStatus", "FieldValues", "MemoryAffinity"]
    failing = {f"nvmlDeviceGet{name}": sim.NOT_SUPPORTED for name in declined}
    box = sim.pcie_only("NVIDIA GeForce RTX 4090")
    machine, _, assumed = probe(box, failing=failing, has_sysfs=has_sysfs)
    assert (machine.gpus, machine.memory, machine.p2p) == (8, None, False)
    assert "no PCIe generation; 4.0" in assumed and "P2P is taken not to work" in assumed
    assert len(machine.bridges) == (6 if has_sysfs else 0)
    assert ("hides the PCIe tree" in assumed) != has_sysfs


@pytest.mark.parametrize(
    ("name", "fields", "flag", "per_link"),
    [
        ("NVIDIA H100 80GB HBM3", (164, 165), None, 25e9),
        ("NVIDIA Z900", (164, 165), None, 26.562e9),
        ("NVIDIA Z900", (90,), None, 26.562e9),
        ("NVIDIA Z900", (), None, 25e9),
        ("NVIDIA Z900", (), "b200", 50e9),
    ],
)
def test_link_speed(probe, name, fields, flag, per_link):
    box = sim.nvswitch_box(name, 18, link_megabytes=26562)
    machine, _, assumed = probe(box, flag, fields=fields)
    assert machine.nvswitch == pytest.approx(18 * per_link * 0.79, rel=1e-3)
    assert ("--gpu-model" in assumed) == (not fields and not flag)


@pytest.mark.parametrize(("state", "port"), [(0, None), (2, 237e9), (3, None)])
def test_the_state_field_decides_and_sleeping_links_count(probe, state, port):
    assert probe(sim.nvswitch_box(link_state=state))[0].nvswitch == port


def test_unusable_gpus_keep_their_index_and_are_not_free(probe):
    box = sim.nvswitch_box()
    box.gpus[0].handle_error = box.gpus[1].handle_error = sim.NO_PERMISSION
    box.gpus[6].mig = True
    machine, host, assumed = probe(box)
    assert (machine.gpus, host.free) == (8, (2, 3, 4, 5, 7))
    assert host.uuids[7] == sim.uuid_of(box.gpus[7])
    assert "GPUs 0, 1: left out, for lack of permission." in assumed
    assert "GPU 6: left out, since MIG" in assumed


def test_gb200_tray(probe):
    machine, host, assumed = probe(sim.gb200_tray(clique=7))
    assert host.clique == "00010203-0405-0607-0809-0a0b0c0d0e0f.7"
    assert machine.nvswitch == builtin.machine("gb200").nvswitch
    assert nics(machine) == {f"mlx5_{i}": ((i,), 48) for i in range(4)}  # over C2C, not PCIe 4
    assert not assumed


@pytest.mark.parametrize(
    ("fabric", "note"), [((3, bytes(16), 0), ""), ((2, bytes(range(16)), 7), "fabricmanager")]
)
def test_no_clique_without_a_finished_fabric_and_a_real_uuid(probe, fabric, note):
    _, host, assumed = probe(sim.nvswitch_box(fabric=fabric))
    assert host.clique is None
    assert note in assumed and bool(note) == bool(assumed)


def test_tray_split_between_cliques(probe):
    tray = sim.gb200_tray()
    tray.gpus[3].fabric = (3, bytes(range(16)), 8)
    _, host, assumed = probe(tray)
    assert host.clique is None and "differ in NVLink clique" in assumed


def test_ports_that_are_down_or_for_management_are_not_used(probe):
    box = sim.cube_mesh()
    box.nics[1].up = False
    box.nics[3].gigabits = 25
    box.nics.append(sim.Nic("eth0", sim.on_cpu(9), 0, 100, rdma=False))
    assert nics(probe(box)[0]) == {"mlx5_0": ((0, 1, 2, 3), 12), "mlx5_2": ((4, 5, 6, 7), 12)}


@pytest.mark.parametrize(("gigabits", "usable"), [(25, 3), (0, 1.2)])
def test_ethernet_stands_in_for_rdma(probe, gigabits, usable):
    port = sim.Nic("eth0", sim.on_cpu(9), -1, gigabits, rdma=False)
    machine, _, assumed = probe(sim.one_gpu(), nics=[port])
    assert nics(machine) == {"eth0": ((0,), usable)}
    assert ("10 Gb/s is assumed" in assumed) == (not gigabits)


@pytest.mark.parametrize(("rdma", "seconds"), [(True, 14e-6), (False, 60e-6)])
def test_tcp_and_slingshot_have_a_longer_latency(probe, rdma, seconds):
    machine, _, _ = probe(sim.one_gpu(), nics=[sim.Nic("port0", sim.on_cpu(9), -1, 200, rdma=rdma)])
    assert machine.nics[0].latency == pytest.approx(seconds)


def test_no_library(monkeypatch):
    def no_such_file(name):
        raise OSError(name)

    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "CDLL", no_such_file)
    assert nvml.probe() is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"failing": {"nvmlInitWithFlags": sim.DRIVER_NOT_LOADED}}, "Driver Not Loaded"),
        ({"failing": {"nvmlDeviceGetMemoryInfo": sim.GPU_IS_LOST}}, "GPU is lost"),
        ({"failing": {"nvmlDeviceGetNvLinkCapability": sim.UNKNOWN}}, "Unknown Error"),
        ({"gpus": []}, "finds no GPU"),
    ],
)
def test_a_library_that_fails_is_an_error(probe, changes, cause):
    box = sim.cube_mesh()
    with pytest.raises(PlacerError, match=cause) as caught:
        probe(box, **changes)
    assert not isinstance(caught.value, InputError)
    assert box.open_sessions == 0


def test_the_loader_accepts_a_host_with_unusable_gpus(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    box = sim.nvswitch_box().install(monkeypatch, tmp_path)
    box.gpus[0].handle_error = box.gpus[1].handle_error = sim.NO_PERMISSION
    assert Cluster.load("local").hosts[0].free == (2, 3, 4, 5, 6, 7)
