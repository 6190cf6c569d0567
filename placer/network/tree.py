"""The outline of a network that guides the search.

    switches  ──  domains  ──  hosts  ──  devices

It says which devices are near each other, and which are faster than others. It prices nothing: the
search uses it to think of placements, and asks the cost model what each one takes. Of a fabric it
has the flattened form, in which a switch may stand for the leaves of all a host's rails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import combinations

import numpy as np

from placer.core.arrays import (
    Flags,
    Ints,
    Reals,
    ints,
    offsets,
    pair_labels,
    ramps,
    renumbered,
    run_lengths,
)
from placer.network.network import Network
from placer.network.wiring import Wiring


class Tree:
    """Every array has one entry for each device. Devices with the same label share that node."""

    def __init__(self, network: Network, compute_grade: Ints | None = None) -> None:
        """`compute_grade` is 0 for the devices that do the job's compute fastest, then higher."""
        self._network = network
        devices = network.devices
        self.compute_grade = np.zeros_like(devices.host) if compute_grade is None else compute_grade
        self.host = devices.host  # ascending, so a host's devices stand together
        self.domain = devices.domain
        self.nic = devices.nic
        self.index = devices.index  # on its host, as nvidia-smi shows it
        self.machine = devices.wiring
        self.has_uneven_host = devices.is_routed.astype(bool)  # some pairs on it are better wired
        self.devices_on = network.devices_on

    def __len__(self) -> int:
        return len(self.host)

    @property
    def host_names(self) -> list[str]:
        return self._network.host_names

    @cached_property
    def switch_tiers(self) -> list[Ints]:
        """Each device's switch at each depth, from the top. A short branch repeats its last."""
        tiers = []
        switch = np.zeros(len(self), np.int32)
        for uplink in self._network.flattened.devices.uplinks.T:
            switch = np.where(uplink < 0, switch, (uplink - self._network.first_uplink) // 2 + 1)
            tiers.append(ints(switch))
        return tiers

    @cached_property
    def tiers(self) -> list[Ints]:
        """The distinct ways that switches, domains and hosts divide the devices, coarsest first."""
        tiers = []
        nodes_above = 1
        for tier in (*self.switch_tiers, self.domain, self.host):
            nodes = int(np.count_nonzero(np.bincount(tier)))
            if nodes_above < nodes < len(self):
                tiers.append(tier)
                nodes_above = nodes
        return tiers

    @cached_property
    def tiers_in_hosts(self) -> list[Ints]:
        """How sockets, PCIe switches and direct NVLinks divide uneven hosts, coarsest first."""
        if not self.has_uneven_host.any():
            return []
        labels = (_outermost_bridge, _innermost_bridge, _nvlink_island)
        tiers = [
            renumbered(pair_labels(self.host, ints(self._network.per_device(label))))
            for label in labels
        ]
        return sorted(tiers, key=np.max)

    @cached_property
    def port_slowness(self) -> Reals:
        """Seconds per byte of each device's link into its domain."""
        return self._network.seconds_per_byte[self._network.devices.port]

    @cached_property
    def nic_slowness(self) -> Reals:
        """Seconds per byte of each device's NIC."""
        return self._network.seconds_per_byte[self.nic]

    @cached_property
    def reach(self) -> Reals:
        """The most that each device can send to the others of its domain at once."""
        return self._network.per_device(Wiring.reach)

    @cached_property
    def nic_share(self) -> Reals:
        """Each device's part of its NIC's bandwidth when all the NIC's devices send."""
        return self._network.per_device(Wiring.nic_share)

    @cached_property
    def is_off_its_rail(self) -> Flags:
        """Whether a device's cable leads elsewhere than its neighbours' do."""
        network = self._network
        if network.fabric is None or not network.is_railed:
            return np.zeros(len(self), bool)
        return network.fabric.are_astray(network.devices.rail)

    @cached_property
    def best_peer_bandwidth(self) -> Reals:
        """On uneven hosts, each device's bandwidth to its best usable peer; elsewhere 0."""

        def best_links(wiring: Wiring, gpus: list[int]) -> list[float]:
            return [max((wiring.bandwidth(a, b) for b in gpus if b != a), default=0) for a in gpus]

        return self._on_uneven_hosts(best_links, elsewhere=np.zeros(len(self)))

    @cached_property
    def place_on_host(self) -> Ints:
        """An order of each host's devices whose pairs, fours and so on are well connected."""

        def places(wiring: Wiring, gpus: list[int]) -> list[int]:
            order = _best_connected_first(wiring, gpus)
            return [order.index(gpu) for gpu in gpus]

        return ints(self._on_uneven_hosts(places, elsewhere=ramps(run_lengths(self.host))))

    def left_to_right(self, place_on_host: Ints | Reals) -> Ints:
        """The devices in an order that keeps each switch's, domain's and host's together."""
        coarsest_first = (*self.switch_tiers, self.domain, self.host, place_on_host)
        return ints(np.lexsort(coarsest_first[::-1]))

    def traits(self, devices: Ints) -> list[Ints]:
        """Labels of the given devices. Two that agree in all are alike, and so is their wiring."""

        def position(wiring: Wiring, gpu: int) -> int:
            return gpu if wiring.machine.bridges or wiring.is_routed else 0

        return [
            ints(
                self.machine[devices] * (self.compute_grade.max() + 1) + self.compute_grade[devices]
            ),
            ints(self._network.per_device(position)[devices]),
            2 * renumbered(self.nic_slowness[devices]) + self.is_off_its_rail[devices],
            renumbered(self.port_slowness[devices]),
        ]

    @property
    def cable_count(self) -> int:
        return self._network.link_count // 2

    @property
    def uplink_count(self) -> int:
        return len(self._network.flattened.backbone.lower)

    @cached_property
    def cables_above(self) -> Ints:
        """A row for each device: its port, NIC and uplinks. `cable_count` stands for none."""
        devices = self._network.devices
        links = devices.uplinks
        if self._network.first_uplink:  # a network between domains has nothing but uplinks
            links = np.column_stack((devices.port, devices.nic, links))
        return ints(np.where(links < 0, self.cable_count, links // 2))

    @cached_property
    def bandwidth(self) -> Callable[[int, int], float]:
        """Gives the rate of the slowest link between two devices."""
        from placer.network.pair_rates import PairRates

        return PairRates(self._network.flattened).between

    def _on_uneven_hosts(
        self, figures: Callable[[Wiring, list[int]], Sequence[float]], elsewhere: Ints | Reals
    ) -> Reals:
        """A figure for each device, worked out once for each set of usable GPUs of a machine."""

        @cache
        def figures_of(machine: int, gpus: tuple[int, ...]) -> Sequence[float]:
            return figures(self._network.wirings[machine], list(gpus))

        result = elsewhere.astype(float)
        starts = offsets(run_lengths(self.host))
        for host in np.flatnonzero(self.has_uneven_host[starts[:-1]]):
            span = slice(starts[host], starts[host + 1])
            result[span] = figures_of(self.machine[span.start], tuple(self.index[span].tolist()))
        return result


def _bridges_by_size(wiring: Wiring, gpu: int) -> list[int]:
    """The bridges above a GPU, counted from 1, the largest first. An even host has only 0."""
    bridges = wiring.machine.bridges
    above = wiring.machine.bridges_above(gpu) if wiring.is_routed else ()
    return [each + 1 for each in sorted(above, key=lambda each: -len(bridges[each].gpus))] or [0]


def _outermost_bridge(wiring: Wiring, gpu: int) -> int:
    return _bridges_by_size(wiring, gpu)[0]


def _innermost_bridge(wiring: Wiring, gpu: int) -> int:
    return _bridges_by_size(wiring, gpu)[-1]


def _nvlink_island(wiring: Wiring, gpu: int) -> int:
    """The first of the GPUs that a chain of direct NVLinks reaches. An even host has only 0."""
    reached = [gpu]
    for one in reached:
        near = (other for other in range(len(wiring.gpus)) if wiring.has_nvlink(one, other))
        reached += [other for other in near if other not in reached]
    return min(reached) if wiring.is_routed else 0


def _best_connected_first(wiring: Wiring, gpus: list[int]) -> list[int]:
    """Join the GPUs into pairs, those into fours and so on, the best-connected two at a time."""

    def bandwidth_between(pair: tuple[list[int], list[int]]) -> float:
        these, those = pair
        return sum(wiring.bandwidth(a, b) for a in these for b in those)

    tiles = [[gpu] for gpu in gpus]
    while len(tiles) > 1:
        joined = []
        for first, second in sorted(combinations(tiles, 2), key=bandwidth_between, reverse=True):
            if first in tiles and second in tiles:
                tiles = [tile for tile in tiles if tile not in (first, second)]
                joined.append(first + second)
        tiles = joined + tiles
    return tiles[0]
