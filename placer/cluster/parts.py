"""The parts of a cluster. Their fields are the keys of cluster.json.

A bandwidth is usable bytes per second in one direction: sources apply their efficiency factors
before they build these. GPUs go by the index that nvidia-smi shows.
"""

from typing import Annotated

import msgspec
from msgspec.structs import replace

from placer.core.units import Bandwidth, Duration, Size

# The values that a machine's fields of these names may have. Architectures are oldest first.
ARCHITECTURES = ("pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell", "cdna")
CPU_VENDORS = ("amd", "intel", "arm", "power")
P2P_LEVELS = ("NVL", "PIX", "PXB", "PHB", "SYS")
TIMED_OPS = (
    *("all_reduce", "all_gather", "reduce_scatter", "all_to_all"),
    *("broadcast", "reduce", "gather", "scatter", "send"),
)
# How traffic divides among equal paths: by their capacity, or each flow on one of them at random.
ROUTINGS = ("adaptive", "hashed")


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Immutable and hashable, so that like machines can be told by equality."""


class Gpu(Part, frozen=True):
    """One GPU's own values. One that is left out is its machine's."""

    model: str | None = None
    memory: Size | None = None
    pcie: Bandwidth | None = None
    nvswitch: Bandwidth | None = None
    numa: Annotated[int, msgspec.Meta(ge=-1, le=1 << 21)] | None = None


class NvLink(Part, frozen=True):
    """All the direct links between two GPUs."""

    gpus: tuple[int, int]
    bandwidth: Bandwidth


class Bridge(Part, frozen=True):
    """A PCIe switch or a socket. One bridge is inside another that holds all its GPUs.

    A NIC sits under the bridges that name it in `nics`; if none does, under every bridge that
    holds all the GPUs that use it. A bridge with `socket` false has only the NICs that it names.
    """

    gpus: tuple[int, ...]
    uplink: Bandwidth
    nics: tuple[str, ...] = ()
    socket: bool | None = None  # a CPU, with memory, and no switch; see `Machine.is_socket`


class Nic(Part, frozen=True):
    """A NIC and the GPUs that use it. NICs that share a GPU work as one, at their summed rate."""

    name: str
    gpus: tuple[int, ...]
    bandwidth: Bandwidth
    latency: Duration | None = None


_Factor = Annotated[float, msgspec.Meta(ge=0.001, le=1000)]


class OpFactors(Part, frozen=True):
    """How much longer one op takes than the links imply. It never beats the links themselves."""

    op: str
    between_domains: bool = False  # for groups in several domains, or else for those in one
    latency: _Factor = 1.0
    transfer: _Factor = 1.0  # of the time that grows with the size


class Machine(Part, frozen=True):
    """A kind of host. A CPU machine with `gpus` of 0 has as many workers as the program needs."""

    gpus: int = 0
    device_type: str = "gpu"
    model: str | None = None
    memory: Size | None = None
    pcie: Bandwidth | None = None
    nvswitch: Bandwidth | None = None
    nvls: Bandwidth | None = None  # a port's rate when the NVSwitch does an all_reduce's sums
    multi_node_nvlink: bool = False  # whether a scheduler's block of these hosts is one domain
    architecture: str | None = None  # of the GPUs, such as "hopper"
    cpu_vendor: str | None = None  # such as "amd"
    p2p: bool = True  # whether GPUs can reach each other's memory over PCIe
    p2p_level: str | None = None  # the farthest that they do, if not as far as NCCL's default
    # The share of a PCIe link's rate that is left for bytes which go through host memory
    staging: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    latency: Duration | None = None
    devices: tuple[Gpu, ...] = ()
    nvlinks: tuple[NvLink, ...] = ()
    bridges: tuple[Bridge, ...] = ()
    nics: tuple[Nic, ...] = ()
    ops: tuple[OpFactors, ...] = ()

    def gpu(self, index: int) -> Gpu:
        """All that is known of one GPU."""
        own = self.devices[index] if self.devices else Gpu()
        return Gpu(
            model=own.model or self.model,
            memory=own.memory or self.memory,
            pcie=own.pcie or self.pcie,
            nvswitch=own.nvswitch or self.nvswitch,
            numa=own.numa,
        )

    def with_workers(self, count: int) -> "Machine":
        """A CPU machine with no number of workers gets `count`, all on its NICs."""
        if self.gpus:
            return self
        nics = tuple(replace(nic, gpus=tuple(range(count))) for nic in self.nics)
        return replace(self, gpus=count, nics=nics)

    @property
    def runs_nccl(self) -> bool:
        """Whether enough is known to price its calls as NCCL runs them, and not by rates alone."""
        has_model = self.model or self.architecture or any(gpu.model for gpu in self.devices)
        has_latency = self.latency or any(nic.latency for nic in self.nics)
        return self.device_type == "gpu" and bool(has_model or has_latency)

    def is_socket(self, bridge: Bridge) -> bool:
        """A bridge that does not say is a socket if it holds whole NUMA nodes, or other bridges."""
        if bridge.socket is not None:
            return bridge.socket
        inside = set(bridge.gpus)
        nodes = [self.gpu(index).numa for index in range(self.gpus)]
        if None in nodes:
            return any(set(other.gpus) < inside for other in self.bridges)
        outside = {node for index, node in enumerate(nodes) if index not in inside}
        return bool(outside) and outside.isdisjoint(nodes[index] for index in inside)

    def bridges_above(self, gpu: int) -> set[int]:
        """The bridges, by position, between a GPU and the top of the machine."""
        return {position for position, bridge in enumerate(self.bridges) if gpu in bridge.gpus}

    def bridges_above_nic(self, nic: Nic) -> set[int]:
        """The bridges, by position, between a NIC and the top of the machine."""
        gpus_below = [set(bridge.gpus) for bridge in self.bridges]
        naming = {position for position, each in enumerate(self.bridges) if nic.name in each.nics}
        if not naming:
            users = set(nic.gpus)
            return {
                position
                for position, gpus in enumerate(gpus_below)
                if users <= gpus and self.bridges[position].socket is not False
            }
        innermost = min((gpus_below[position] for position in sorted(naming)), key=len)
        # Of bridges over the very same GPUs, only those that name the NIC are above it.
        return {
            position
            for position, gpus in enumerate(gpus_below)
            if innermost < gpus or (innermost == gpus and position in naming)
        }


class Trunk(Part, frozen=True, gc=False):
    """Like cables from one switch to another. `bandwidth` is that of each."""

    switch: str
    bandwidth: Bandwidth
    cables: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)] = 1


class Cable(Part, frozen=True, gc=False):
    """The cable from one of a host's NICs to a switch.

    If no cable of a host names its `nic`, there is one for each of the machine's NICs, in order.
    """

    switch: str
    nic: str | None = None
    bandwidth: Bandwidth | None = None  # it counts where it is below the NIC's
    adapter: str | None = None  # what the host itself calls the NIC, as in "mlx5_3"


class Switch(Part, frozen=True):
    """A network switch. With `nvlink`, the hosts below it are one domain.

    In a tree it has one `parent`. In a fabric it has any number of `parents`, and `peers` on its
    own tier. A trunk is listed at only one of its ends.
    """

    name: str
    parent: str | None = None
    uplink: Bandwidth | None = None
    nvlink: bool = False
    parents: tuple[Trunk, ...] = ()
    peers: tuple[Trunk, ...] = ()

    def parent_names(self) -> list[str]:
        names = [trunk.switch for trunk in self.parents]
        return [self.parent, *names] if self.parent else names


class Use(Part, frozen=True):
    """What other jobs did with one GPU when its host was probed."""

    gpu: int
    memory: Size | None = None  # that they held
    busy: str | None = None  # why it counts as busy, if it does
    left_out: bool = False  # whether that alone keeps it out of the host's `free`


class Host(Part, frozen=True, gc=False):
    """One host. `free` lists its usable GPUs in their default order; None means all of them.

    Hosts with the same `clique` are one domain, as those below an `nvlink` switch are. All its NICs
    hang from `switch`, unless it has `cables`.
    """

    name: str
    machine: str | None = None
    switch: str | None = None
    free: tuple[int, ...] | None = None
    uuids: tuple[str, ...] = ()
    address: str | None = None
    clique: str | None = None
    in_use: tuple[Use, ...] = ()
    cables: tuple[Cable, ...] = ()

    def is_usable(self) -> bool:
        """Whether any of its devices is free."""
        return self.free != ()


class Measurement(Part, frozen=True):
    """Says which of a cluster's figures were timed, and how well they explain the timings."""

    by: str  # such as "placer measure"
    date: str | None = None  # as in 2026-03-14
    hosts: str | None = None  # a host list
    figures: tuple[str, ...] = ()  # keys of cluster.json, such as "nics" and "uplink"
    # The mean relative difference between the timings and what the cluster implies
    error: Annotated[float, msgspec.Meta(ge=0)] | None = None
    sick: tuple[str, ...] = ()  # sentences on parts that are well below their twins
    unmeasured: tuple[str, ...] = ()  # sentences on what it left out, or could not see
