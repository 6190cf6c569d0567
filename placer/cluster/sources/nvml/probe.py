"""This host, probed with NVML and sysfs.

The probe reports every GPU by its nvidia-smi index, whatever CUDA_VISIBLE_DEVICES says. What the
driver will not tell comes from the GPU's model, and is listed as assumed. So is each of NCCL's
settings that takes links away. Busy GPUs are only marked here; loading leaves them out.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product

import pynvml
from msgspec.structs import replace

from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.cluster import Cluster
from placer.cluster.hardware import catalogue, p2p
from placer.cluster.hardware.catalogue import GpuModel
from placer.cluster.hardware.datasheet import Datasheet, GpuFacts
from placer.cluster.hardware.p2p import P2p
from placer.cluster.hardware.pcie import Nearness
from placer.cluster.parts import P2P_LEVELS, Host, Machine
from placer.cluster.sources.nvml import sysfs
from placer.cluster.sources.nvml.device import Device
from placer.cluster.sources.nvml.nccl_settings import NcclSettings
from placer.cluster.sources.nvml.nvlinks import FarEnds, trace
from placer.cluster.sources.nvml.pcie_link import pcie_link
from placer.cluster.sources.nvml.use import uses_of
from placer.core.errors import PlacerError
from placer.core.this_host import host_names
from placer.core.units import Size, rounded


def probe(gpu_model: str | None = None) -> Cluster | None:
    """This host, or None if it has no NVIDIA library. `gpu_model` overrides the driver's name."""
    model = next(iter(catalogue.readings_of(gpu_model).values())) if gpu_model else None
    try:
        pynvml.nvmlInit()
        try:
            return _Probe(model).cluster()
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError_LibraryNotFound:
        return None
    except pynvml.NVMLError as error:
        raise PlacerError(
            f"the NVIDIA driver's library failed: {error}; check that nvidia-smi works here, or "
            "describe the machine with --cluster"
        ) from None


class _Probe:
    """Asks an initialised NVML, and keeps track of what it had to assume."""

    def __init__(self, model: GpuModel | None) -> None:
        self._named_model = model
        self._assumed = _Assumed()
        self._settings = NcclSettings()
        self._p2p_limit = self._settings.p2p_limit()
        self._uses_nvlink = not self._p2p_limit or self._p2p_limit.over_nvlink
        self._count: int = pynvml.nvmlDeviceGetCount()
        self._devices: dict[int, Device] = {}
        for index in range(self._count):
            try:
                self._devices[index] = Device(index)
            except pynvml.NVMLError_NoPermission:
                self._assumed.of_gpu(index, Kind.NO_PERMISSION)
        self._usable: list[Device] = []
        for device in self._devices.values():
            if device.is_in_mig_mode():
                self._assumed.of_gpu(device.index, Kind.MIG_MODE)
            else:
                self._usable.append(device)

    def cluster(self) -> Cluster:
        if not self._count:
            raise PlacerError(
                "the NVIDIA driver finds no GPU; check what nvidia-smi lists here, or describe "
                "the machine with --cluster"
            )
        far_ends = self._far_ends()
        rdma_ports = self._allowed_rdma_ports()
        ports = self._without_management(rdma_ports or sysfs.ethernet_ports())
        near = self._nearness(ports)
        over_pcie = self._p2p(near)
        datasheet = Datasheet(
            gpus=[self._facts(index, ends.to_switch) for index, ends in enumerate(far_ends)],
            nvlinks=_direct_links(far_ends),
            nics={port.name: port.rate or catalogue.UNKNOWN_PORT_RATE for port in ports},
            near=near,
            p2p=over_pcie.works,
            p2p_level=over_pcie.level,
            cpu=sysfs.cpu(),
            has_verbs=bool(rdma_ports),
        )
        name = host_names()[0]
        uuids = {index: device.uuid for index, device in self._devices.items()}
        free = tuple(device.index for device in self._usable)
        host = Host(
            name,
            machine=name,
            free=free if len(free) < self._count else None,
            uuids=tuple(uuids.get(index, "") for index in range(self._count)),
            clique=self._clique() if self._uses_nvlink else None,
            in_use=uses_of(self._usable),
        )
        machine = self._with_allowed_nvls(datasheet.machine())
        cluster = Cluster(machines={name: machine}, hosts=(host,))
        return cluster.assuming(*self._assumed.all(), *datasheet.assumptions())

    def _facts(self, index: int, switch_links: int) -> GpuFacts:
        if index not in self._devices:  # it is not free, and only keeps the others' indices
            return GpuFacts(catalogue.gpu_models().unknown, pcie=catalogue.pcie_rate(1))
        device = self._devices[index]
        memory = device.memory()
        numa = device.numa()
        link = pcie_link(device, self._model(device))
        for assumption in link.assumptions:
            self._assumed.add(index, assumption)
        return GpuFacts(
            model=self._model(device),
            name=device.name,
            memory=Size(memory) if memory else None,
            numa=numa,
            socket=None if numa is None else sysfs.socket_of(numa),
            switch_links=switch_links,
            pcie=link.rate,
            link_speed=self._link_speed(device),
        )

    def _model(self, device: Device) -> GpuModel:
        known = self._named_model or catalogue.model_of(device.name)
        return known or catalogue.stand_in_for(device.name)

    def _link_speed(self, device: Device) -> float | None:
        """The lower of the driver's rate and the model's, for one NVLink.

        The driver gives the signalling rate, which since Hopper is above the advertised one.
        """
        model = self._model(device)
        speeds = [link.speed for link in device.links if link.speed]
        if model.links and model.link_speed:
            speeds.append(model.link_speed)
        if device.links and not speeds:
            speed = rounded(catalogue.gpu_models().unknown.link_speed or 0, "B/s")
            self._assumed.of_gpu(device.index, Kind.NO_NVLINK_SPEED, rate=speed)
        return min(speeds, default=None)

    def _far_ends(self) -> list[FarEnds]:
        """Where each GPU's NVLinks lead. A GPU that cannot be used has none."""
        far_ends = [FarEnds(Counter(), 0) for _ in range(self._count)]
        if not self._uses_nvlink:
            return far_ends
        for device in self._usable:
            ends = trace(device, [other for other in self._usable if other is not device])
            if ends.assumption:
                self._assumed.of_gpu(device.index, ends.assumption)
            far_ends[device.index] = ends
        return far_ends

    def _without_management(self, ports: list[sysfs.Port]) -> list[sysfs.Port]:
        """The NICs, less those so much slower than the best that they must be for management."""
        fastest = max((port.rate or 0 for port in ports), default=0)
        if ports and not fastest:
            speed = rounded(catalogue.UNKNOWN_PORT_RATE * 8, "b/s")
            self._assumed.of_host(Kind.NO_NIC_SPEED, rate=speed)
        return [port for port in ports if (port.rate or 0) * 2 >= fastest]

    def _allowed_rdma_ports(self) -> list[sysfs.Port]:
        ports = sysfs.rdma_ports()
        if self._settings.disables_rdma():
            variable, allowed = "NCCL_IB_DISABLE", []
        else:
            variable = "NCCL_IB_HCA"
            allowed = [
                each for each in ports if self._settings.allows_port(each.adapter, each.number)
            ]
        if len(allowed) < len(ports):
            effect = f"{len(allowed)} of the {len(ports)} RDMA ports"
            setting = self._settings.as_written(variable)
            self._assumed.of_host(Kind.NCCL_SETTING, setting=setting, effect=effect)
        return allowed

    def _nearness(self, ports: Sequence[sysfs.Port]) -> list[Nearness]:
        near: list[Nearness] = []
        for first, second in combinations(self._devices.values(), 2):
            if distance := first.distance(second):
                near.append(Nearness(distance, (first.index, second.index)))
            else:
                self._assumed.of_host(Kind.HIDDEN_PCIE_TREE)
        for device, port in product(self._devices.values(), ports):
            if device.position and port.position:
                distance = device.position.distance(port.position)
                near.append(Nearness(distance, (device.index, port.name)))
        return near

    def _p2p(self, near: Sequence[Nearness]) -> P2p:
        """P2P over PCIe: what the hardware can do, as far as NCCL's settings let it."""
        limit = self._p2p_limit
        if limit and not limit.over_pcie.works:
            effect = "no P2P over PCIe" if limit.over_nvlink else "no P2P, and no NVLink"
            self._assumed.of_host(Kind.NCCL_SETTING, setting=limit.setting, effect=effect)
            return limit.over_pcie
        possible = self._possible_p2p(near)
        if not limit or not possible.works:
            return possible
        levels = filter(None, (limit.over_pcie.level, possible.level))
        level = min(levels, key=P2P_LEVELS.index)
        self._assumed.of_host(Kind.NCCL_SETTING, setting=limit.setting, effect=f"P2P up to {level}")
        return P2p(works=True, level=level)

    def _possible_p2p(self, near: Sequence[Nearness]) -> P2p:
        """Pairs on NVLink have P2P either way, so they are not asked."""
        asked = {
            (first.index, second.index): first.has_p2p(second)
            for first, second in combinations(self._usable, 2)
            if not first.has_nvlink_to(second)
        }
        answers = {pair: works for pair, works in asked.items() if works is not None}
        if answers:
            return p2p.from_pairs(answers, near)
        expected = all(self._model(device).p2p for device in self._usable)
        if asked:
            self._assumed.of_host(Kind.P2P_WORKS if expected else Kind.P2P_FAILS)
        return P2p(expected)

    def _with_allowed_nvls(self, machine: Machine) -> Machine:
        if not machine.nvls or not self._settings.disables_nvls():
            return machine
        setting = self._settings.as_written("NCCL_NVLS_ENABLE")
        self._assumed.of_host(Kind.NCCL_SETTING, setting=setting, effect="no sums in the NVSwitch")
        return replace(machine, nvls=None)

    def _clique(self) -> str | None:
        for device in self._usable:
            if device.is_joining_fabric():
                self._assumed.of_gpu(device.index, Kind.NOT_IN_FABRIC)
        cliques = {device.clique() for device in self._usable}
        if len(cliques) > 1:
            self._assumed.of_host(Kind.MIXED_CLIQUES)
        return cliques.pop() if len(cliques) == 1 else None


class _Assumed:
    """The probe's assumptions. What holds for several GPUs is said once, with their indices."""

    def __init__(self) -> None:
        self._gpus: dict[Assumption, list[int]] = {}

    def of_host(self, kind: Kind, **facts: object) -> None:
        self._gpus[Assumption(kind, **facts)] = []

    def of_gpu(self, index: int, kind: Kind, **facts: object) -> None:
        self.add(index, Assumption(kind, gpus="", **facts))

    def add(self, index: int, assumption: Assumption) -> None:
        self._gpus.setdefault(assumption, []).append(index)

    def all(self) -> tuple[Assumption, ...]:
        assumptions = []
        for assumption, gpus in self._gpus.items():
            if gpus:
                noun = "GPU" if len(gpus) == 1 else "GPUs"
                facts = assumption.facts | {"gpus": f"{noun} {', '.join(map(str, gpus))}"}
                assumption = Assumption(assumption.kind, **facts)
            assumptions.append(assumption)
        return tuple(assumptions)


def _direct_links(far_ends: Sequence[FarEnds]) -> dict[tuple[int, int], int]:
    """The number of links between each two GPUs. Only those that both ends show count."""
    direct = {}
    for first, second in combinations(range(len(far_ends)), 2):
        if count := min(far_ends[first].to_gpu[second], far_ends[second].to_gpu[first]):
            direct[first, second] = count
    return direct
