"""The PCIe tree of a machine, rebuilt from what sources say about which devices are near."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

Device = int | str  # a GPU's index or a NIC's name

_NODES_OF_AN_EPYC = 4  # at most


class Distance(IntEnum):
    """The highest thing that traffic between two devices crosses, by nvidia-smi's names."""

    PIX = 1  # one PCIe switch
    PXB = 2  # several switches
    PHB = 3  # a host bridge
    NODE = 4  # a NUMA node
    SYS = 5  # the link between NUMA nodes


class Nearness(NamedTuple):
    """These devices are at most so far apart."""

    distance: Distance
    devices: Collection[Device]


class Branch(NamedTuple):
    """All that is below one PCIe switch or one socket."""

    gpus: tuple[int, ...]
    devices: frozenset[Device]


class NicShare(NamedTuple):
    """GPUs, and the NICs that they use together."""

    gpus: list[int]
    nics: list[str]


# A NIC's distance from each GPU. No GPU can tell apart the NICs that have the same ones.
_Distances = tuple[Distance, ...]


def usual_sockets(numa: Sequence[int | None]) -> list[int | None]:
    """Each GPU's socket, where only its NUMA node is known.

    A server has one socket or two. Its firmware may split each into several nodes, which are
    numbered socket by socket. GPUs are counted along the bus, so the second socket's come after the
    first's. Four nodes in any other order are those of one EPYC.

    >>> usual_sockets([0, 1, 2, 3]), usual_sockets([3, 2, 1, 0]), usual_sockets([3, 1, 7, 5])
    ([0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 1])
    """
    known = [node for node in numa if node is not None]
    highest = max(known, default=0)
    nodes_per_socket = highest // 2 + 1
    halves = [node // nodes_per_socket for node in known]
    if highest in (2, 3) and halves != sorted(halves):
        nodes_per_socket = _NODES_OF_AN_EPYC
    return [None if node is None else node // nodes_per_socket for node in numa]


class PcieTree:
    """For each distance, the sets of devices that lie within it of each other.

    Nearness is transitive, which recovers what an NVLink hides in a matrix: two GPUs on the
    switch of one NIC share that switch. Where the GPUs have several NUMA nodes those have the last
    word, since drivers report SYS within a node on some machines and NODE across two on others.
    """

    def __init__(
        self, numa: Sequence[int | None], nics: Iterable[str], near: Collection[Nearness]
    ) -> None:
        self.gpus = range(len(numa))
        self._near = near
        self._numa: Mapping[Device, int | None] = dict(enumerate(numa))
        # For each distance and device, the devices within that distance of it.
        self._within: dict[Distance, dict[Device, frozenset[Device]]] = {}
        devices: list[Device] = [*self.gpus, *nics]
        sets = {device: frozenset([device]) for device in devices}
        facts = [*self._numa_facts(near), *near]
        for distance in Distance:
            for apart, members in facts:
                if apart == distance:
                    self._join(sets, members)
            self._within[distance] = dict(sets)
        self._within[Distance.SYS] = dict.fromkeys(devices, frozenset(devices))

    def distance(self, first: Device, second: Device) -> Distance:
        return next(distance for distance in Distance if second in self._within[distance][first])

    def switches(self) -> list[Branch]:
        """The PCIe switches that have a GPU and something else below them."""
        below: dict[tuple[int, ...], frozenset[Device]] = {}
        # Nested switches over the same GPUs count as one: the outer.
        for distance in (Distance.PIX, Distance.PXB):
            for gpu in self.gpus:
                devices = self._within[distance][gpu]
                if len(devices) > 1:
                    below[self._gpus_among(devices)] = devices
        return [Branch(gpus, below[gpus]) for gpus in sorted(below)]

    def sockets(self, socket_of: Sequence[int | None]) -> list[Branch]:
        """The sockets, if there are several: NUMA nodes, joined where `socket_of` a GPU says so."""
        below: dict[int | frozenset[Device], frozenset[Device]] = defaultdict(frozenset)
        for gpu in self.gpus:
            node = self._within[Distance.NODE][gpu]
            stated = {socket_of[other] for other in self._gpus_among(node)}
            socket = min((each for each in stated if each is not None), default=None)
            if socket is not None:
                below[socket] |= node
            elif self._is_known_to_be_apart(node):
                below[node] = node
        if len(below) < 2:
            return []
        branches = [Branch(self._gpus_among(devices), devices) for devices in below.values()]
        return sorted(branches, key=lambda branch: branch.gpus)

    def share_out(self, nics: Iterable[str]) -> list[NicShare]:
        """Disjoint sets of GPUs, each with its nearest NICs. NICs nearest to none are left out."""
        bundles: dict[_Distances, list[str]] = defaultdict(list)
        for nic in nics:
            bundles[tuple(self.distance(gpu, nic) for gpu in self.gpus)].append(nic)
        if not bundles:
            return []
        shares = []
        for distances, gpus in self._users_of(bundles).items():
            names = bundles[distances]
            if len(gpus) > len(names):
                shares.append(NicShare(sorted(gpus), names))
            else:  # there are enough to deal each GPU its own
                for turn, gpu in enumerate(gpus):
                    shares.append(NicShare([gpu], names[turn :: len(gpus)]))
        return sorted(shares)

    def _gpus_among(self, devices: Collection[Device]) -> tuple[int, ...]:
        return tuple(gpu for gpu in self.gpus if gpu in devices)

    def _is_known_to_be_apart(self, node: frozenset[Device]) -> bool:
        """Whether a source sets these devices apart from others. It may just say nothing."""
        if any(self._numa.get(device) is not None for device in node):
            return True
        return any(
            distance == Distance.SYS and not node.isdisjoint(devices)
            for distance, devices in self._near
        )

    def _users_of(self, bundles: Mapping[_Distances, list[str]]) -> dict[_Distances, list[int]]:
        """Each GPU takes the nearest bundle of NICs, and among equals the least loaded."""
        users: dict[_Distances, list[int]] = {bundle: [] for bundle in bundles}
        nearest = [min(bundle[gpu] for bundle in bundles) for gpu in self.gpus]

        def load(bundle: _Distances) -> float:
            return len(users[bundle]) / len(bundles[bundle])

        # GPUs with a NIC beside them choose first; the rest then even out the load.
        for gpu in sorted(self.gpus, key=nearest.__getitem__):
            candidates = [bundle for bundle in bundles if bundle[gpu] == nearest[gpu]]
            users[min(candidates, key=load)].append(gpu)
        return users

    def _join(self, sets: dict[Device, frozenset[Device]], members: Collection[Device]) -> None:
        """Make one set of the members' sets, unless it would span NUMA nodes."""
        joined = frozenset(device for member in members for device in sets[member])
        nodes = {self._numa.get(device) for device in joined} - {None}
        if len(nodes) <= 1:
            sets.update(dict.fromkeys(joined, joined))

    def _numa_facts(self, near: Collection[Nearness]) -> list[Nearness]:
        nodes = sorted({node for node in self._numa.values() if node is not None})
        # With NUMA turned off all is node 0, and a SYS between GPUs is the only sign of sockets.
        if len(nodes) == 1 and any(
            distance == Distance.SYS and all(device in self.gpus for device in devices)
            for distance, devices in near
        ):
            return []
        return [
            Nearness(Distance.NODE, [gpu for gpu in self.gpus if self._numa[gpu] == node])
            for node in nodes
        ]
