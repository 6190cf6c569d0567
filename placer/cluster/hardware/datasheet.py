"""From nominal facts about a machine to its usable bandwidths. Every machine source ends here."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from placer.cluster.assumptions import Assumption, Kind
from placer.cluster.hardware import catalogue, cpus
from placer.cluster.hardware.catalogue import GpuModel, gpu_models, link_rates
from placer.cluster.hardware.cpus import Cpu
from placer.cluster.hardware.pcie import Branch, Nearness, PcieTree
from placer.cluster.parts import Bridge, Gpu, Machine, Nic, NvLink
from placer.core.units import Bandwidth, Size, rounded


class GpuFacts(msgspec.Struct, frozen=True):
    """One GPU. A rate that is left out is its model's."""

    model: GpuModel
    name: str | None = None
    memory: Size | None = None
    numa: int | None = None
    switch_links: int = 0  # NVLinks to an NVSwitch
    pcie: float | None = None
    link_speed: float | None = None  # of one NVLink
    socket: int | None = None  # if left out, its NUMA node is one

    @property
    def pcie_rate(self) -> float:
        return self.pcie or self.model.pcie_rate

    @property
    def link_rate(self) -> float:
        return self.link_speed or self.model.link_speed or gpu_models().unknown.link_speed or 0


class Datasheet(msgspec.Struct, frozen=True):
    """A machine as its data sheet would give it: link counts and nominal bytes per second."""

    gpus: Sequence[GpuFacts]
    nvlinks: Mapping[tuple[int, int], int] = msgspec.field(default_factory=dict)
    nics: Mapping[str, float] = msgspec.field(default_factory=dict)
    near: Collection[Nearness] = ()
    p2p: bool = True
    p2p_level: str | None = None
    cpu: Cpu | None = None
    has_verbs: bool = True  # the NICs are InfiniBand, RoCE or EFA, and not TCP or Slingshot

    def machine(self) -> Machine:
        """The machine as the cost model reads it."""
        tree = self._tree()
        nics = self._nics(tree)
        devices = [_device(gpu) for gpu in self.gpus]
        # What all GPUs have in common is written once, on the machine.
        shared = _common_values(devices)
        own = [msgspec.structs.replace(device, **dict.fromkeys(shared)) for device in devices]
        on_nvswitch = [gpu for gpu in self.gpus if gpu.switch_links]
        has_nvlink = self.nvlinks or on_nvswitch
        return Machine(
            gpus=len(devices),
            nvls=self._nvls(),
            multi_node_nvlink=any(gpu.model.multi_node_nvlink for gpu in on_nvswitch),
            architecture=catalogue.oldest_architecture(gpu.model for gpu in self.gpus),
            cpu_vendor=self.cpu.vendor if self.cpu else None,
            p2p=self.p2p,
            p2p_level=self.p2p_level,
            staging=link_rates().efficiency["staging"],
            latency=link_rates().latency["nvlink" if has_nvlink else "pcie"],
            devices=tuple(own) if set(own) != {Gpu()} else (),
            nvlinks=tuple(map(self._nvlink, sorted(self.nvlinks))),
            bridges=self._bridges(tree, nics),
            nics=nics,
            **shared,
        )

    def assumptions(self) -> list[Assumption]:
        """What `machine` has to assume. Between GPUs on an NVSwitch no traffic crosses sockets."""
        is_switched = all(gpu.switch_links for gpu in self.gpus)
        if self.cpu or is_switched or not self._sockets(self._tree()):
            return []
        return [Assumption(Kind.UNKNOWN_CPU, rate=rounded(self._socket_link(), "B/s"))]

    def _tree(self) -> PcieTree:
        return PcieTree([gpu.numa for gpu in self.gpus], self.nics, self.near)

    def _sockets(self, tree: PcieTree) -> list[Branch]:
        return tree.sockets([gpu.socket for gpu in self.gpus])

    def _socket_link(self) -> float:
        """The rate between sockets of bytes that go through host memory."""
        if self.cpu:
            return self.cpu.socket_link
        return cpus.usual_socket_link(max(gpu.model.pcie for gpu in self.gpus))

    def _nvls(self) -> Bandwidth | None:
        """A port's rate when the NVSwitch does the sums, if every GPU can have it do so."""
        if not all(gpu.model.nvls for gpu in self.gpus):
            return None
        port = min(gpu.switch_links * gpu.link_rate for gpu in self.gpus)
        return tidy(port * link_rates().efficiency["nvls"]) if port else None

    def _nvlink(self, pair: tuple[int, int]) -> NvLink:
        slower = min((self.gpus[index] for index in pair), key=lambda gpu: gpu.link_rate)
        efficiency = link_rates().efficiency["bridge" if slower.model.bridged else "nvlink"]
        return NvLink(pair, tidy(self.nvlinks[pair] * slower.link_rate * efficiency))

    def _nics(self, tree: PcieTree) -> tuple[Nic, ...]:
        latency = link_rates().latency["nic" if self.has_verbs else "nic_without_verbs"]
        nics = []
        for gpus, names in tree.share_out(self.nics):
            rates = {name: self.nics[name] * link_rates().efficiency["nic"] for name in names}
            # NIC traffic does not load a GPU's own link in the cost model, so its limit goes here.
            limit = sum(self.gpus[gpu].pcie_rate for gpu in gpus)
            scale = min(1, limit * link_rates().efficiency["pcie"] / sum(rates.values()))
            nics += [
                Nic(name, tuple(gpus), tidy(rate * scale), latency) for name, rate in rates.items()
            ]
        return tuple(nics)

    def _bridges(self, tree: PcieTree, nics: Sequence[Nic]) -> tuple[Bridge, ...]:
        """The PCIe switches, then the sockets. What else lies inside a socket limits nothing."""

        def bridge(branch: Branch, uplink: float, socket: bool) -> Bridge:
            names = tuple(nic.name for nic in nics if nic.name in branch.devices)
            return Bridge(branch.gpus, tidy(uplink), names, socket)

        efficiency = link_rates().efficiency
        switch_uplink = max(gpu.pcie_rate for gpu in self.gpus) * efficiency["pcie"]
        bridges = [bridge(branch, switch_uplink, socket=False) for branch in tree.switches()]
        for branch in self._sockets(tree):
            # The cost model applies `staging` to every link, and this figure already has it.
            bridges.append(bridge(branch, self._socket_link() / efficiency["staging"], socket=True))
        return tuple(bridges)


def _device(gpu: GpuFacts) -> Gpu:
    efficiency = link_rates().efficiency
    port = gpu.switch_links * gpu.link_rate * efficiency["nvswitch"]
    return Gpu(
        model=gpu.name,
        memory=gpu.memory,
        pcie=tidy(gpu.pcie_rate * efficiency["pcie"]),
        nvswitch=tidy(port) if port else None,
        numa=gpu.numa,
    )


def _common_values(devices: Sequence[Gpu]) -> dict[str, Any]:
    """The fields that a machine can give for all its GPUs, where they all have the same value."""
    common = {}
    for key in ("model", "memory", "pcie", "nvswitch"):
        values = {getattr(device, key) for device in devices}
        if len(values) == 1:
            common[key] = values.pop()
    return common


def tidy(rate: float) -> Bandwidth:
    """Four digits, which is more than is known and keeps cluster JSON readable."""
    return Bandwidth(f"{rate:.4g}")
