"""Routing: which links a flow's bytes cross. Compiled.

Inside a domain they go by the two devices' ports, or by the host's own routes where it has bridges
or direct NVLinks. Between domains they go out through the source's NIC, up to the lowest switch
above both ends, down again, and in through the target's NIC. Where the switches are no tree,
devices have no uplinks, and `PathRouter` adds that stretch.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.placer.network.flow_table import FlowTable

from placer.network.flows import Cells, Leg
from placer.network.network import Network

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

PAIR = cython.declare(cython.int, Leg.PAIR)
PORT = cython.declare(cython.int, Leg.PORT)
NIC = cython.declare(cython.int, Leg.NIC)
SWITCHES = cython.declare(cython.int, Leg.SWITCHES)
SWITCHES_BOTH_WAYS = cython.declare(cython.int, Leg.SWITCHES_BOTH_WAYS)
EXCHANGE_PART = cython.declare(cython.int, Leg.EXCHANGE_PART)
EXCHANGE = cython.declare(cython.int, Leg.EXCHANGE)
EXCHANGE_SENDERS = cython.declare(cython.int, Leg.EXCHANGE_SENDERS)
EXCHANGE_RECEIVERS = cython.declare(cython.int, Leg.EXCHANGE_RECEIVERS)
OUT_OF_NIC = cython.declare(cython.int, Leg.OUT_OF_NIC)
OFF_NETWORK = cython.declare(cython.int, Leg.OFF_NETWORK)
HOST_CABLE = cython.declare(cython.int, Leg.HOST_CABLE)

# Added to a cable's first link, for each direction.
OUTWARD = cython.declare(cython.int, 0)
INWARD = cython.declare(cython.int, 1)


@cython.final
@cython.cclass
class Router:
    """Adds the bytes of `flows` to `cells`. A group's cell for a link is its row plus the link."""

    # The network, as in `Devices` and `HostRoutes`
    index: Ints
    domain: Ints
    first_link: Ints
    port: Ints
    nic: Ints
    is_routed: Ints
    uplinks: IntTable
    first_route: Ints
    route_links: Ints
    route_starts: Ints
    route_weights: Reals
    flows: FlowTable
    row_of_group: Ints
    # The cells. The counters are longs, which the C compiler may keep in registers while it
    # writes to arrays of ints.
    cells: Reals
    is_touched: Ints
    touched: Ints
    shared_touched_count: Ints
    touched_count: cython.long
    row: cython.long
    # The exchange whose parts are coming in
    exchange_devices: Ints
    exchange_part_count: cython.int
    sender_count: cython.int
    receiver_count: cython.int
    senders_below: Ints  # for each uplink
    receivers_below: Ints

    def __init__(self, network: Network, flows: FlowTable, cells: Cells, row_of_group: Any) -> None:
        devices = network.devices
        self.index = devices.index
        self.domain = devices.domain
        self.first_link = devices.first_link
        self.port = devices.port
        self.nic = devices.nic
        self.is_routed = devices.is_routed
        self.uplinks = devices.uplinks
        self.first_route = network.host_routes.first
        self.route_links = network.host_routes.links.members
        self.route_starts = network.host_routes.links.starts
        self.route_weights = network.host_routes.weights
        self.flows = flows
        self.row_of_group = row_of_group
        self.cells, self.is_touched, self.touched, self.shared_touched_count = cells
        self.exchange_devices = np.zeros(2 * len(network), np.int32)
        self.senders_below, self.receivers_below = np.zeros((2, network.link_count), np.int32)

    def route(self) -> None:
        """Add the flows to the cells."""
        self.touched_count = self.shared_touched_count[0]
        for number in range(self.flows.count):
            flow = self.flows.rows[number]
            leg, source, target, amount = flow.leg, flow.source, flow.target, flow.amount
            self.row = self.row_of_group[flow.group]
            if leg == PORT:
                self._add_both_ways(self.port[source], amount)
            elif leg == NIC:
                self._add_nic(source, OUTWARD, amount)
                self._add_nic(source, INWARD, amount)
            elif leg == SWITCHES:
                self._add_switches(source, target, amount)
            elif leg == PAIR:
                self._add_pair(source, target, amount)
            elif leg == SWITCHES_BOTH_WAYS:
                self._add_switches(source, target, amount)
                self._add_switches(target, source, amount)
            elif leg == HOST_CABLE:
                self._add_both_ways(self.first_link[source] + target, amount)
            elif leg == EXCHANGE_PART:
                self._join_exchange(source, target, target)
            elif leg == EXCHANGE:
                self._add_exchange(amount)
            elif leg == OFF_NETWORK:
                self.row = 0
                self._add(target, amount)
            elif leg == EXCHANGE_SENDERS:
                self._join_exchange(source, target, 0)
            elif leg == EXCHANGE_RECEIVERS:
                self._join_exchange(source, 0, target)
            elif leg == OUT_OF_NIC:
                self._add_nic(source, OUTWARD, amount)
        self.shared_touched_count[0] = self.touched_count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_pair(self, source: cython.int, target: cython.int, amount: cython.double) -> Void:
        if self.domain[source] != self.domain[target]:
            self._add_nic(source, OUTWARD, amount)
            self._add_nic(target, INWARD, amount)
            self._add_switches(source, target, amount)
        elif self.is_routed[source]:
            route = self.first_route[source] + 1 + self.index[target]
            self._add_host_route(source, route, OUTWARD, amount * self.route_weights[route])
        else:
            self._add(self.port[source] + OUTWARD, amount)
            self._add(self.port[target] + INWARD, amount)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_nic(self, device: cython.int, direction: cython.int, amount: cython.double) -> Void:
        """The device's NIC, and the PCIe links between the two."""
        if self.nic[device] >= 0:
            self._add(self.nic[device] + direction, amount)
            if len(self.route_links):
                self._add_host_route(device, self.first_route[device], direction, amount)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_host_route(
        self, device: cython.int, route: cython.int, direction: cython.int, amount: cython.double
    ) -> Void:
        for entry in range(self.route_starts[route], self.route_starts[route + 1]):
            self._add(self.first_link[device] + (self.route_links[entry] ^ direction), amount)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_switches(self, source: cython.int, target: cython.int, amount: cython.double) -> Void:
        """The uplinks that are above only one of the two ends."""
        for depth in range(self.uplinks.shape[1]):
            up, down = self.uplinks[source, depth], self.uplinks[target, depth]
            if up != down:
                if up >= 0:
                    self._add(up + OUTWARD, amount)
                if down >= 0:
                    self._add(down + INWARD, amount)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _join_exchange(
        self, device: cython.int, senders: cython.int, receivers: cython.int
    ) -> Void:
        self.exchange_devices[self.exchange_part_count] = device
        self.exchange_part_count += 1
        self.sender_count += senders
        self.receiver_count += receivers
        for depth in range(self.uplinks.shape[1]):
            if self.uplinks[device, depth] >= 0:
                self.senders_below[self.uplinks[device, depth]] += senders
                self.receivers_below[self.uplinks[device, depth]] += receivers

    @cython.cfunc
    @cython.exceptval(check=False)
    def _add_exchange(self, amount: cython.double) -> Void:
        """An uplink carries `amount` for each pair of one member below it and one elsewhere."""
        for part in range(self.exchange_part_count):
            for depth in range(self.uplinks.shape[1]):
                uplink = self.uplinks[self.exchange_devices[part], depth]
                if uplink < 0:
                    continue
                senders, receivers = self.senders_below[uplink], self.receivers_below[uplink]
                if senders and receivers < self.receiver_count:
                    self._add(
                        uplink + OUTWARD, amount * senders * (self.receiver_count - receivers)
                    )
                if receivers and senders < self.sender_count:
                    self._add(uplink + INWARD, amount * receivers * (self.sender_count - senders))
                self.senders_below[uplink] = self.receivers_below[uplink] = 0
        self.exchange_part_count = self.sender_count = self.receiver_count = 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_both_ways(self, link: cython.int, amount: cython.double) -> Void:
        self._add(link, amount)
        self._add(link + 1, amount)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add(self, link: cython.int, amount: cython.double) -> Void:
        cell = self.row + link
        self.cells[cell] += amount
        # Whether a cell is new is a coin toss to the processor, so there is no branch on it.
        self.touched[self.touched_count] = cell
        self.touched_count += 1 - self.is_touched[cell]
        self.is_touched[cell] = 1
