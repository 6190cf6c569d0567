"""The reader of `nvidia-smi topo -m`."""

import re
import textwrap
from itertools import combinations

import pytest

from placer import Cluster
from placer.cluster.assumptions import Topic
from placer.cluster.hardware import builtin
from placer.cluster.sources.smi import reader as nvidia_smi
from placer.core.errors import InputError
from tests.cluster.examples.matrices import cluster_in, read, table
from tests.support.paths import DATA, SHARED

CLEAN = (DATA / "two-bridged-pairs.txt").read_text()
SAMPLES = SHARED / "data/nvidia-smi"


def underlined(start, end):
    header, rest = CLEAN.split("\n", 1)
    return f"\t{start}{header.strip()}{end}\n{rest}"


def speed(machine, first, second):
    """Bytes per second between two GPUs, by the cost model's rules."""
    ends = machine.gpu(first), machine.gpu(second)
    if direct := [link for link in machine.nvlinks if link.gpus == (first, second)]:
        return direct[0].bandwidth
    if all(end.nvswitch for end in ends):
        return min(end.nvswitch for end in ends)
    crossed = machine.bridges_above(first) ^ machine.bridges_above(second)
    return min([end.pcie for end in ends] + [machine.bridges[i].uplink for i in crossed])


def test_clean_matrix():
    cluster, machine = cluster_in(CLEAN), read(CLEAN)
    assert [host.name for host in cluster.hosts] == ["localhost"]
    assert {link.gpus: link.bandwidth for link in machine.nvlinks} == {(0, 1): 255e9, (2, 3): 255e9}
    assert {nic.name: nic.gpus for nic in machine.nics} == {"mlx5_0": (0, 1), "mlx5_bond_1": (2, 3)}
    assert [machine.gpu(gpu).numa for gpu in range(4)] == [0, 0, 1, 1]
    assert (machine.model, machine.memory, machine.nvswitch) == (None, None, None)
    assert "A100 PCIe" in cluster.assumed[0] and "--gpu-model" in cluster.assumed[0]
    assert "200 Gb/s" in cluster.assumed[1]


PASTES = {
    "spaces": CLEAN.expandtabs(),
    "single spaces": re.sub(r"[ \t]+", " ", CLEAN),
    "no-break spaces": CLEAN.expandtabs().replace(" ", "\N{NO-BREAK SPACE}"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "one line": " ".join(CLEAN.split()),
    "double spaced": CLEAN.replace("\n", "\n\n"),
    "wrapped": "\n".join(
        textwrap.fill(line, 44, break_on_hyphens=False) for line in CLEAN.split("\n")
    ),
    "fenced": f"GPU0 is slow.\n```console\n$ nvidia-smi topo -m\n{CLEAN}```\nIs GPU1 too?",
    "quoted": textwrap.indent(CLEAN, "> > "),
    "logged": textwrap.indent(CLEAN, "2025-03-01 12:00:01 [rank0] INFO "),
    "numbered by srun": textwrap.indent(CLEAN, "0: "),
    "markdown table": CLEAN.replace("\t", " | ").replace("\n", " |\n|---|---|\n", 1),
    "ansi": underlined("\x1b[4m", "\x1b[0m"),
    "ansi without esc": underlined("[4m", "[0m"),
    "ansi replaced": underlined("\ufffd[4m", "\ufffd[0m"),
    "ansi spelled out": underlined("\\033[4m", "^[[0m"),
    "lost tabs": re.sub(r"(NIC0|SYS|NV12)\t(NIC1|SYS|NODE|0-15)", r"\1\2", CLEAN),
    "old name for SYS": CLEAN.replace("SYS", "SOC"),
    "twice": CLEAN + CLEAN.expandtabs(),
    "beside topo -p2p": "\tGPU0\tGPU1\nGPU0\tX\tOK\nGPU1\tOK\tX\n" + CLEAN,
    "empty CPU affinity": CLEAN.replace("0-15,32-47", ""),
    "no NUMA column": re.sub(r"\t(NUMA Aff.*|\d\t\tN/A)", "", CLEAN),
}


@pytest.mark.parametrize("form", PASTES)
def test_pasting_changes_nothing(form):
    assert read(PASTES[form]) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.split("GPU3\tSYS")[0], "line 4: the matrix stops before the row of GPU3"),
        (CLEAN.split("\nNIC1")[0], "stops before the row of NIC1"),
        (CLEAN.split("NV12\tSYS\tNODE")[0], "line 4: the row of GPU2 has 3 of its 6 cells"),
        (CLEAN.split("\n")[0], "no row"),
        (CLEAN.split("\n", 1)[1], "line 1: the matrix has no header"),
        (CLEAN.replace("\tNIC1\tCPU", "\tCPU"), "more cells than the header's 5"),
        (CLEAN.replace("NODE", "NODF"), "'NODF' where a link"),
        (CLEAN.replace("NV12", "NV4", 1), "line 2 joins GPU0 to GPU1 by NV4, but line 3 by NV12"),
        (CLEAN.replace("NV12\t X ", " X \tNV12", 1), "GPU1 should have one X"),
        (CLEAN.replace("GPU3", "GPU7"), "GPUs count up from GPU0"),
        (CLEAN + table(2, "PIX"), "lines 1 and 13 start two different matrices"),
    ],
)
def test_damage_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_cut_anywhere_is_refused_or_read_right():
    text = table(4, "SYS", cores=lambda gpu: ("0-31", "32-63")[gpu // 2], numa=lambda gpu: gpu // 2)
    for length in range(len(text)):
        try:
            (machine,) = cluster_in(text[:length]).machines.values()
        except InputError:
            continue
        assert machine == read(text), text[:length]


@pytest.mark.parametrize("text", ["", '{"machines": {"GPU0": {}}}', "GPU0 and GPU1 are slow"])
def test_other_text_is_not_claimed(text):
    assert not nvidia_smi.recognises(text)


@pytest.mark.parametrize(
    ("gpus", "cell", "flag", "port", "direct"),
    [
        (8, "NV18", None, 355.5, None),
        (8, "NV18", "B200", 711, None),
        (16, "NV6", None, 118.5, None),
        (8, "NV36", None, 711, None),
        (4, "NV6", None, None, 123),
        (4, "NV6", "V100", 118.5, None),
        (4, "NV4", None, None, 82),
        (2, "NV12", None, 237, None),
        (2, "NV12", "NVIDIA A100 80GB PCIe", None, 255),
        (2, "NV12", "h100-nvl", None, 255),
        (2, "NV4", None, None, 47.81),
        (2, "NV4", "A100", None, 85),
    ],
)
def test_switch_or_direct_links(gpus, cell, flag, port, direct):
    machine = read(table(gpus, cell), flag)
    assert machine.nvswitch == (port and port * 1e9)
    assert {link.bandwidth / 1e9 for link in machine.nvlinks} == ({direct} if direct else set())


def test_one_gpu_off_the_switch_and_one_degraded():
    def cell(a, b):
        return "NODE" if 3 in (a, b) else "NV9" if 5 in (a, b) else "NV18"

    machine = read(table(8, cell))
    assert [machine.gpu(gpu).nvswitch for gpu in (0, 3, 5)] == [355.5e9, None, 177.8e9]


@pytest.mark.parametrize("flag", ["4090", "rtx4090", "NVIDIA GeForce RTX 4090"])
def test_flag_names_the_model(flag):
    text = "GPU 0: NVIDIA L4\nGPU 1: NVIDIA L4\n" + table(2, "PHB")
    machine = read(text, flag)
    assert (machine.p2p, machine.memory) == (False, 24 << 30)
    assert cluster_in(text, flag).assumed == ()


@pytest.mark.parametrize(
    ("flag", "message"), [("A10O0", "did you mean 'A100'"), ("V100", "has 6 NVLinks, too few")]
)
def test_wrong_flag(flag, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, flag)


def test_collect_env_names_each_gpu():
    report = (
        "GPU models and configuration: \nGPU 0: NVIDIA GeForce RTX 5090\nGPU 1: Tesla T4 16GB\n"
        "L1d cache: 1 MiB\nIt works on an H100.\nGPU Topology:\n"
    )
    machine = read(report + table(2, "PHB"))
    assert [machine.gpu(gpu).memory >> 30 for gpu in (0, 1)] == [32, 16]
    assert machine.gpu(0).pcie == pytest.approx(4 * machine.gpu(1).pcie, rel=1e-3)


@pytest.mark.parametrize(
    ("prose", "cell", "model"),
    [
        ("Our 8xB200 box hangs.", "NV18", "B200"),
        ("Fine on A100, but not on B200.", "NV18", "B200"),
        ("Fine on H100, but not on B200.", "NV18", None),
        ("Unlike our H100s and the H100 docs", "NV12", None),
        ("GPU-1b2c3d4e-b200-1111-2222-0123456789ab, pid 4090", "NV18", None),
        ("GPU 0: NVIDIA H800 (UUID: GPU-0)", "NV8", "H800"),
    ],
)
def test_model_mentioned_in_the_report(prose, cell, model):
    assert read(f"{prose}\n{table(8, cell)}").model == model


def wiring(machine):
    return [("socket" if bridge.socket else "switch", bridge.gpus) for bridge in machine.bridges]


def test_only_switches_and_sockets_are_bridges():
    def cell(a, b):
        return ("PIX", "PXB", "PHB", "NODE", "SYS")[(a ^ b).bit_length() - 1]

    machine = read(table(32, cell))
    above = [(kind, len(gpus)) for kind, gpus in wiring(machine) if 0 in gpus]
    assert above == [("switch", 2), ("switch", 4), ("socket", 16)]


def test_a_switch_may_hold_all_the_gpus_of_a_socket_or_a_machine():
    assert wiring(read(table(2, "PIX"))) == [("switch", (0, 1))]
    text = table(3, lambda a, b: "SYS" if 2 in (a, b) else "PIX", numa=lambda gpu: gpu // 2)
    assert wiring(read(text)) == [("switch", (0, 1)), ("socket", (0, 1)), ("socket", (2,))]


@pytest.mark.parametrize(
    ("nodes", "sockets"),
    [((3, 2, 1, 0), 0), ((2, 0, 3, 1), 0), ((0, 1, 2, 3), 2), ((1, 0, 3, 2), 2)],
)
def test_four_numa_nodes_out_of_bus_order_are_one_socket(nodes, sockets):
    machine = read(table(4, "SYS", numa=nodes.__getitem__))
    assert sum(map(machine.is_socket, machine.bridges)) == sockets


def test_eight_numa_nodes_are_two_sockets():
    text = table(8, "SYS", numa=lambda gpu: (3, 2, 1, 0, 7, 6, 5, 4)[gpu])
    assert wiring(read(text)) == [("socket", (0, 1, 2, 3)), ("socket", (4, 5, 6, 7))]
    assert cluster_in(text, "A40").assumptions_about(Topic.SOCKET_LINK)


def test_gpus_that_share_their_cores_are_on_one_socket():
    text = table(4, lambda a, b: "PHB" if a + b == 1 else "SYS")
    assert wiring(read(text)) == []
    assert not cluster_in(text).assumptions_about(Topic.SOCKET_LINK)


def test_sockets_seen_only_in_the_numa_column():
    machine = read(table(4, "SYS", numa=lambda gpu: gpu % 2))
    assert speed(machine, 0, 2) > speed(machine, 0, 1)


def test_container_that_shows_the_affinity_of_some_gpus():
    machine = read(CLEAN.replace("16-31,48-63\t1", "\t"))
    assert [machine.gpu(gpu).numa for gpu in range(4)] == [0, 0, None, None]
    assert machine.bridges == read(CLEAN).bridges


def sample(name):
    if not SAMPLES.is_dir():
        pytest.skip(f"the real matrices in {SAMPLES} are absent")
    return (SAMPLES / f"{name}.txt").read_text()


# GPUs, each GPU's NVSwitch port, the fastest direct link, and the NICs in use.
REAL = {
    "a100-pcie-8gpu-nv12-bridged-pairs": (8, None, 255e9, 0),
    "a100-sxm-4gpu-nv4-4nic": (4, None, 82e9, 4),
    "a100-sxm-4gpu-nv4-polaris": (4, None, 82e9, 2),
    "dgx1-v100-8gpu-mlx5cols": (8, None, 41e9, 4),
    "gb200-4gpu-nv18": (4, 711e9, None, 0),
    "hgx-a100-2gpu-slice-8nic": (2, 237e9, None, 2),
    "hgx-a100-8gpu-nv12-trimmed": (8, 237e9, None, 0),
    "hgx-a800-8gpu-nv8-crlf": (8, 158e9, None, 4),
    "hgx-h100-8gpu-nv18-empty-affinity": (8, 355.5e9, None, 6),
    "hgx-h20-8gpu-nv18-2nic": (8, 355.5e9, None, 2),
    "hgx-h200-8gpu-nv18-ansi": (8, 355.5e9, None, 10),
    "rtx4090-2gpu-sys-same-numa": (2, None, None, 0),
    "rtx4090-8gpu-all-sys": (8, None, None, 2),
    "rtx6000ada-4gpu-pcie-4nic": (4, None, None, 4),
    "rtxpro6000-8gpu-pcie-ansi": (8, None, None, 0),
    "single-gpu-old-driver-ansi": (1, None, None, 0),
    "v100-sxm2-8gpu-1nic-spaces": (8, None, 41e9, 1),
    "v100-sxm2-8gpu-ragged-tabs": (8, None, 41e9, 2),
}


@pytest.mark.parametrize("name", REAL)
def test_real_matrix(name, monkeypatch):
    text = sample(name)
    machine = read(text)
    fastest = max((link.bandwidth for link in machine.nvlinks), default=None)
    assert (machine.gpus, machine.nvswitch, fastest, len(machine.nics)) == REAL[name]

    order = ["SYS", "NODE", "PHB", "PXB", "PIX", *(f"NV{count}" for count in range(1, 19))]
    rows = [line.split()[1:] for line in text.splitlines() if re.match(r"GPU\d.*\bX\b", line)]
    pairs = list(combinations(range(machine.gpus), 2))
    closeness = {(a, b): order.index(rows[a][b]) for a, b in pairs}
    for far, near in combinations(sorted(pairs, key=closeness.get), 2):
        assert closeness[far] == closeness[near] or speed(machine, *far) <= speed(machine, *near)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert Cluster.load(SAMPLES / f"{name}.txt").hosts[0].name == "localhost"


def test_real_dgx1_is_the_built_in_one():
    real, known = read(sample("dgx1-v100-8gpu-mlx5cols")), builtin.machine("dgx-v100")
    assert (real.nvlinks, real.pcie) == (known.nvlinks, known.pcie)
    assert [(b.gpus, b.socket) for b in real.bridges] == [(b.gpus, b.socket) for b in known.bridges]


def test_real_nics_that_read_node_across_sockets_stay_on_their_own():
    machine = read(sample("hgx-h100-8gpu-nv18-empty-affinity"))
    assert all(len({machine.gpu(gpu).numa for gpu in nic.gpus}) == 1 for nic in machine.nics)
    assert {(0, 1, 2, 3), (4, 5, 6, 7)} <= {bridge.gpus for bridge in machine.bridges}
