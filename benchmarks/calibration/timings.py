"""Timings of single calls, read from other people's files. They are not part of this project.

FOLDER holds `yardstick/collectives.csv`, a selection from aiconfigurator's tables and from
nccl-tests logs of ten H100 hosts, and the files themselves under `data/measured`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from msgspec.structs import replace

from benchmarks.calibration.machines import GBIT, Call, box, bridged_pairs, full_mesh, with_nics
from placer.cluster.hardware import builtin
from placer.cluster.hardware.catalogue import link_rates
from placer.cluster.parts import Machine

_SIZES = [4**power for power in range(6, 15)]  # 4 KiB to 256 MiB, as in the selection
_LARGEST = 1 << 30
_LOG_ROW = re.compile(r"^(?: *0:)? +(\d+) +\d+ +(?:float|double) +\w+ +-?\d+ +([\d.]+) ", re.M)

ALPS = box("GH200", "0123", nvlinks=full_mesh(4, 6), **with_nics(4, 200, gpus=4))
_SLINGSHOT = dict.fromkeys(("hsn0", "hsn1"), 200 * GBIT)
POLARIS = box("A100", "0000", cpu="amd", nvlinks=full_mesh(4, 4), nics=_SLINGSHOT)


class Timing(NamedTuple):
    machine_name: str
    call: Call
    seconds: float


def fitted(folder: Path) -> Iterator[Timing]:
    """The timings that the constants were fitted to."""
    for row in pd.read_csv(folder / "yardstick/collectives.csv").itertuples():
        name = row.machine if row.hosts == 1 else f"{row.machine}, {row.hosts} hosts"
        call = Call(builtin.machine(row.machine), row.op, row.bytes, range(row.gpus), row.hosts)
        yield Timing(name, call, row.measured_us / 1e6)
    pair = box("RTX PRO 6000", "00")
    yield from _aiconfigurator(folder, "rtx_pro_6000_server", "RTX PRO 6000", pair)
    # The server's wiring is not published. That matters to all but pairs and the smallest calls.
    server = box("RTX PRO 6000", "0" * 8)
    for timing in _aiconfigurator(folder, "rtx_pro_6000_server", "RTX PRO 6000", server):
        if timing.call.ranks > 2 and timing.call.size <= 16 << 10:
            yield timing


def held_out(folder: Path) -> Iterator[Timing]:
    """Timings on machines that had no part in the fit."""
    yield from _aiconfigurator(folder, "b300_sxm", "B300", box("B300", "00001111", switch=True))
    yield from _aiconfigurator(folder, "gb300", "GB300", box("GB300", "0011", switch=True))
    yield from _aiconfigurator(folder, "l40s", "L40S, pair", box("L40S", "00"))

    a100_pairs = box("A100 PCIe", "0000", cpu="amd", nvlinks=bridged_pairs(4, 12))
    h100_pairs = box("H100 NVL", "0000", cpu="amd", nvlinks=bridged_pairs(4, 12))
    yield from _vidur(folder, "a100_dgx", "Vidur, DGX A100", builtin.machine("dgx-a100"))
    yield from _vidur(folder, "h100_dgx", "Vidur, DGX H100", builtin.machine("dgx-h100"))
    yield from _vidur(folder, "a100_pairwise_nvlink", "Vidur, A100 pairs", a100_pairs)
    yield from _vidur(folder, "h100_pairwise_nvlink", "Vidur, H100 pairs", h100_pairs)

    logs = folder / "data/measured/nccl-tests"
    yield from _log(logs / "alps/job-n-00004-N-0001-142914.out", "Alps, 1 host", ALPS)
    yield from _log(logs / "alps/job-n-00064-N-0016-142918.out", "Alps, 16 hosts", ALPS, hosts=16)
    a3_mega = box("H100", "00001111", switch=True, **with_nics(8, 200, gpus=8))
    yield from _log(logs / "gcp-a3mega.md", "GCP a3-mega, 2 hosts", a3_mega, hosts=2)
    for hosts in (2, 8, 256):
        for op in ("all_reduce", "all_gather", "all_to_all"):
            path = logs / f"polaris/n{hosts}-{op.replace('_to_', 'to')}_output.dat.5"
            yield from _log(path, "Polaris, 2 to 256 hosts", POLARIS, hosts, op)


def without_verbs(folder: Path) -> Iterator[Timing]:
    """Those between hosts on Slingshot and TCP, with the latency that the probe gives there."""
    latency = link_rates().latency["nic_without_verbs"]
    for timing in held_out(folder):
        if timing.call.hosts > 1:
            machine = timing.call.machine
            nics = tuple(replace(nic, latency=latency) for nic in machine.nics)
            yield timing._replace(call=timing.call._replace(machine=replace(machine, nics=nics)))


def _aiconfigurator(folder: Path, system: str, name: str, machine: Machine) -> Iterator[Timing]:
    """The newest table of a system, for as many GPUs as `machine` has."""
    table = pd.read_csv(folder / "data/measured/aiconfigurator-nccl.csv.gz")
    table = table[(table.system == system) & (table.nccl_dtype == "half")]
    table = table[(table.table == table.table.max()) & (table.num_gpus <= machine.gpus)]
    milliseconds = table.groupby(["op_name", "num_gpus", "message_size"]).latency.median()
    for (op, gpus, elements), latency in milliseconds.items():
        if 2 * elements in _SIZES:
            call = Call(machine, op.replace("alltoall", "all_to_all"), 2 * elements, range(gpus))
            yield Timing(name, call, latency / 1e3)


def _vidur(folder: Path, system: str, name: str, machine: Machine) -> Iterator[Timing]:
    """all_reduce on one host, from 4 MiB. Its smaller timings vary severalfold between sizes."""
    table = pd.read_csv(folder / "data/measured/vidur-network.csv.gz")
    table = table[(table.machine == system) & (table.collective == "all_reduce")]
    for gpus, rows in table[table.num_workers == table.devices_per_node].groupby("num_workers"):
        for size in (4 << 20, 16 << 20, 64 << 20):
            near = rows[(rows["size"] / size).between(0.95, 1.05)]
            call = Call(machine, "all_reduce", int(near["size"].median()), range(gpus))
            yield Timing(name, call, near.median_ms.median() / 1e3)


def _log(
    path: Path, name: str, machine: Machine, hosts: int = 1, op: str = "all_reduce"
) -> Iterator[Timing]:
    """The output of nccl-tests on whole hosts."""
    for size, microseconds in _LOG_ROW.findall(path.read_text(errors="replace")):
        if int(size) in (*_SIZES, _LARGEST):
            call = Call(machine, op, int(size), range(machine.gpus), hosts)
            yield Timing(name, call, float(microseconds) / 1e6)
