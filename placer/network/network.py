"""A cluster's usable devices and its links, as flat arrays.

Devices are numbered in the launcher's default order. Links are numbered host by host, each host's
in the order of its machine's `Wiring`, and those of the `Backbone`, called uplinks, come last:

    | host 0: ports, NICs, NVLinks, bridges | host 1: ... | uplink 0: up, down | uplink 1: ... |
                                                          ^ first_uplink
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from placer.cluster import Cluster
from placer.cluster.parts import Machine
from placer.core.arrays import Groups, Ints, Reals, ints, offsets, run_lengths
from placer.core.files import LOCALHOST
from placer.network.backbone import NO_LINK, Backbone
from placer.network.wiring import Link, Route, Wiring

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from placer.network.fabric.fabric import Fabric

# A search prices a move in microseconds. It can afford every path only on a graph this small.
_MOST_SEARCHED_BUNDLES = 600


@dataclass(frozen=True, eq=False, repr=False)
class Devices:
    """One entry of each array for each device. A cable goes by its link away from the device."""

    host: Ints  # position in the cluster's hosts
    index: Ints  # on its host, as nvidia-smi shows it
    domain: Ints  # shared by the devices that reach each other without a NIC
    wiring: Ints  # position in the network's wirings
    first_link: Ints  # of its host: add it to a link number of the host's wiring
    port: Ints
    nic: Ints
    is_routed: Ints  # 1 if the way to the others of its domain is more than their two ports
    uplinks: Ints  # [device, depth], from the top switch down; NO_LINK where the path is shorter
    # These two are 0 unless the cluster is a fabric.
    rail: Ints  # the position of its NIC on its host
    attachment: Ints  # shared by the devices whose NICs hang from the same switches

    def take(self, chosen: Ints) -> Devices:
        return Devices(*(getattr(self, field.name)[chosen] for field in fields(self)))


class HostRoutes(NamedTuple):
    """The routes inside hosts, in the link numbers of each host's wiring.

    A device's route number `first[device]` leads to its NIC. If the device is routed, the one
    `1 + index` further on leads to the GPU of that index.
    """

    links: Groups
    weights: Reals  # of each route
    first: Ints


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """The devices that a job may use, and the links between them. `build_network` makes one."""

    cluster: Cluster
    wirings: list[Wiring]
    machine_names: list[str]  # of each wiring. One name has several if hosts' cables differ.
    devices: Devices
    seconds_per_byte: Reals  # of each link; 0 for one that never limits
    first_uplink: int
    backbone: Backbone
    fabric: Fabric | None = None  # where the cluster is more than a tree of hosts
    is_hashed: bool = False  # whether each flow takes one of the equal paths, at random

    def __len__(self) -> int:
        return len(self.devices.host)

    @property
    def link_count(self) -> int:
        return len(self.seconds_per_byte)

    @property
    def device_type(self) -> str:
        return self.wirings[0].machine.device_type

    @property
    def is_railed(self) -> bool:
        """Whether it matters by which of a domain's NICs a flow leaves."""
        return self.fabric is not None and self.fabric.is_railed

    @property
    def is_plain_tree(self) -> bool:
        """Whether neither rails, nor several paths, nor collisions come into a price."""
        return not (self.is_railed or self.backbone.paths or self.is_hashed)

    @property
    def is_large_graph(self) -> bool:
        return bool(self.backbone.paths) and len(self.backbone.lower) > _MOST_SEARCHED_BUNDLES

    @property
    def spots(self) -> Ints:
        """A label that devices share if flows take the same links from any of them.

        Only those of `between_domains` can, which have no links of their own.
        """
        if self.first_uplink:
            return ints(np.arange(len(self)))
        return ints(np.unique(self.devices.uplinks, axis=0, return_inverse=True)[1].ravel())

    @cached_property
    def nvlink_peers(self) -> NDArray[np.ulonglong]:
        """For each device, a bit for each GPU of its host that NVLink joins it to."""
        masks = [mask for wiring in self.wirings for mask in wiring.nvlink_peers()]
        return np.array(masks, np.ulonglong).take(self._gpu_of_device)

    @cached_property
    def parallel_cables(self) -> Ints:
        """Of each bundle. A bare uplink is taken to be of cables as fast as the usual NIC."""
        usual_rate = 1 / np.median(self.seconds_per_byte[self.devices.nic])
        guess = np.clip(np.round(self.backbone.bandwidth / usual_rate), 1, 1 << 20)
        return ints(np.where(self.backbone.cables > 0, self.backbone.cables, guess))

    @cached_property
    def flattened(self) -> Network:
        """The same devices on a plain tree, in which each domain hangs from one node."""
        if self.fabric is None:
            return replace(self, is_hashed=False) if self.is_hashed else self
        return replace(self.on(self.fabric.flattened), fabric=None, is_hashed=False)

    @cached_property
    def simplified(self) -> Network:
        """What annealing can price quickly, a move at a time. Mostly that is this network.

        A large graph becomes its pooled tree, and collisions become lower rates.
        """
        simple = self
        if self.fabric and self.is_large_graph:
            simple = self.on(self.fabric.pooled)
        if not self.is_hashed:
            return simple
        from placer.network.collisions import usual_crowding

        seconds_per_byte = simple.seconds_per_byte.copy()
        seconds_per_byte[self.first_uplink :] *= usual_crowding(simple.parallel_cables).repeat(2)
        return replace(simple, seconds_per_byte=seconds_per_byte, is_hashed=False)

    def on(self, backbone: Backbone) -> Network:
        """The same hosts below other switches."""
        uplinks = np.where(backbone.uplinks < 0, NO_LINK, backbone.uplinks + self.first_uplink)
        on_hosts = self.seconds_per_byte[: self.first_uplink]
        return replace(
            self,
            devices=replace(self.devices, uplinks=ints(uplinks).reshape(uplinks.shape)),
            seconds_per_byte=np.concatenate((on_hosts, np.repeat(1 / backbone.bandwidth, 2))),
            backbone=backbone,
        )

    def with_shares(self, links: Ints, shares: Reals) -> Network:
        """The network of a job that gets only these shares of these links."""
        seconds_per_byte = self.seconds_per_byte.copy()
        seconds_per_byte[links] /= shares
        return replace(self, seconds_per_byte=seconds_per_byte)

    def of_devices(self, chosen: Ints) -> Network:
        """The same links, with only some of the devices."""
        return replace(
            self,
            devices=self.devices.take(chosen),
            backbone=replace(self.backbone, uplinks=self.backbone.uplinks[chosen]),
            fabric=self.fabric and self.fabric.of_devices(chosen),
        )

    def per_device(self, figure: Callable[[Wiring, int], float]) -> Reals:
        """A figure of each device, worked out once for each GPU of each machine."""
        figures = [
            figure(wiring, gpu) for wiring in self.wirings for gpu in range(len(wiring.gpus))
        ]
        return np.array(figures, float).take(self._gpu_of_device)

    @cached_property
    def host_routes(self) -> HostRoutes:
        routes: list[Route] = []

        def add_routes(wiring: Wiring, gpu: int) -> int:
            first = len(routes)
            routes.append(Route(wiring.nic_route(gpu)))
            if wiring.is_routed:
                routes.extend(wiring.route(gpu, other) for other in range(len(wiring.gpus)))
            return first

        first = ints(self.per_device(add_routes))
        links = Groups.of_lists([route.links for route in routes])
        return HostRoutes(links, np.array([route.weight for route in routes], float), first)

    def devices_on(self, host_name: str) -> dict[int, int]:
        """A host's devices by their index. A lone `localhost` matches any name, and the reverse."""
        spans = self._devices_by_host
        span = spans.get(host_name, range(0))
        if len(spans) == 1 and LOCALHOST in (host_name, *spans):
            span = range(len(self))
        return dict(zip(self.devices.index[span.start : span.stop].tolist(), span, strict=True))

    @property
    def host_names(self) -> list[str]:
        """The hosts that have usable devices."""
        return list(self._devices_by_host)

    def device_beside(self, links: Ints) -> Ints:
        """For each of the hosts' own links, a device of the host that has it."""
        return np.searchsorted(self.devices.first_link, links, side="right") - 1

    def describe(self, links: Ints) -> list[Link]:
        """Links as people know them."""
        beside = self.devices.take(self.device_beside(links))
        columns = (links, beside.wiring, beside.first_link, beside.host)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [
            self._describe_uplink(link)
            if link >= self.first_uplink
            else self._describe_host_link(self.wirings[wiring].links[link - first_link], host)
            for link, wiring, first_link, host in rows
        ]

    def describe_cables(self, cables: Ints) -> list[Link]:
        """Cables as people know them. Both directions have the same name and rate."""
        return self.describe(2 * cables)

    def wiring_of(self, device: int) -> Wiring:
        return self.wirings[int(self.devices.wiring[device])]

    def links_of_host(self, device: int) -> Ints:
        """The number here of each link in the wiring of a device's host."""
        return ints(self.devices.first_link[device] + np.arange(len(self.wiring_of(device).links)))

    def uplinks_above(self, device: int) -> list[int]:
        """The uplinks on the way from a device to the top, the nearest first."""
        return [link for link in self.devices.uplinks[device, ::-1].tolist() if link != NO_LINK]

    def switch_below(self, uplink: int) -> str:
        return self.backbone.lower[(uplink - self.first_uplink) // 2]

    def switches_below(self, uplink: int) -> list[str]:
        """Each switch that `switch_below` stands for. A pool has several."""
        if self.backbone.pooled is None:
            return [self.switch_below(uplink)]
        pool = self.backbone.pooled[(uplink - self.first_uplink) // 2]
        switches = self.cluster.switches  # the top, which comes after them, has no name
        return [switches[each].name for each in pool.tolist() if each < len(switches)]

    def with_uplinks_scaled(self, switches: Sequence[str], factor: float) -> Network:
        """The same network, with the given switches' uplinks `factor` times as fast."""
        if self.fabric:
            fabric = self.fabric.with_uplinks_scaled(switches, factor)
            return replace(self, fabric=fabric).on(fabric.exact)
        factors = np.where(np.isin(self.backbone.lower, switches), factor, 1)
        seconds_per_byte = self.seconds_per_byte.copy()
        seconds_per_byte[self.first_uplink :] /= factors.repeat(2)
        backbone = replace(self.backbone, bandwidth=self.backbone.bandwidth * factors)
        return replace(self, seconds_per_byte=seconds_per_byte, backbone=backbone)

    def with_machines(
        self, names: Collection[str], change: Callable[[Machine], Machine]
    ) -> Network:
        """The same network with the named machines changed, in their rates or in P2P."""
        wirings = [
            Wiring(change(wiring.machine)) if name in names else wiring
            for name, wiring in zip(self.machine_names, self.wirings, strict=True)
        ]
        seconds_per_byte = self.seconds_per_byte.copy()
        first_links, first_devices = np.unique(self.devices.first_link, return_index=True)
        for number, wiring in enumerate(wirings):
            hosts = first_links[self.devices.wiring[first_devices] == number]
            links = hosts[:, np.newaxis] + np.arange(len(wiring.links))
            seconds_per_byte[links] = [1 / link.bandwidth for link in wiring.links]
        return replace(self, wirings=wirings, seconds_per_byte=seconds_per_byte)

    def between_domains(self, representatives: Ints) -> Network:
        """The switches alone. Each given device stands for its domain, with no link of its own."""
        if self.flattened is not self:
            return self.flattened.between_domains(representatives)
        devices = self.devices.take(representatives)
        numbers = np.arange(len(representatives), dtype=np.int32)
        bare_devices = replace(
            devices,
            host=numbers,
            domain=numbers,
            port=np.full_like(numbers, NO_LINK),
            nic=np.full_like(numbers, NO_LINK),
            is_routed=np.zeros_like(numbers),
            uplinks=np.where(devices.uplinks < 0, NO_LINK, devices.uplinks - self.first_uplink),
        )
        uplinks_only = self.seconds_per_byte[self.first_uplink :]
        return replace(self, devices=bare_devices, seconds_per_byte=uplinks_only, first_uplink=0)

    @cached_property
    def _gpu_of_device(self) -> Ints:
        """Each device's place among the GPUs of all wirings in a row."""
        first_gpu = offsets(ints([len(wiring.gpus) for wiring in self.wirings]))
        return first_gpu[self.devices.wiring] + self.devices.index

    @cached_property
    def _devices_by_host(self) -> dict[str, range]:
        starts = offsets(run_lengths(self.devices.host))
        hosts = self.devices.host[starts[:-1]].tolist()
        return {
            self.cluster.hosts[host].name: range(start, end)
            for host, (start, end) in zip(hosts, pairwise(starts.tolist()), strict=True)
        }

    def _describe_uplink(self, link: int) -> Link:
        bandwidth = float(1 / self.seconds_per_byte[link])
        return Link(
            "switch uplinks", self.backbone.name_of((link - self.first_uplink) // 2), bandwidth
        )

    def _describe_host_link(self, link: Link, host: int) -> Link:
        if len(self.cluster.hosts) == 1:
            return link
        return Link(link.medium, f"{link.name} on {self.cluster.hosts[host].name}", link.bandwidth)
