"""Routing on a graph of switches. Compiled.

A flow takes all the shortest paths between its two NICs. At each switch it divides among the next
ones by what they can carry to its target: the rate of the cables to that switch, or less if that
switch cannot pass as much on.

         2 cables  s0  2 cables
    a ═══════════<    >═════════ b        s0 takes 2/3 of a flow from a to b, and s1 takes 1/3
         2 cables  s1  1 cable

Many paths may end in the same last cables. Those count once, however far away the flow divides.

Where a GPU has NICs on several planes, each takes its share to the target's NIC on that plane.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.placer.network.flow_table import FlowTable

from placer.core.arrays import Groups, ints
from placer.network.fabric.graph import UNLIMITED, SwitchGraph
from placer.network.flows import Cells, Leg

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]
Masks: Any = cython.typedef(cython.ulonglong[::1])  # type: ignore[misc]
RealTable: Any = cython.typedef(cython.double[:, ::1])  # type: ignore[misc]

PAIR = cython.declare(cython.int, Leg.PAIR)
SWITCHES = cython.declare(cython.int, Leg.SWITCHES)
SWITCHES_BOTH_WAYS = cython.declare(cython.int, Leg.SWITCHES_BOTH_WAYS)
EXCHANGE_PART = cython.declare(cython.int, Leg.EXCHANGE_PART)
EXCHANGE_SENDERS = cython.declare(cython.int, Leg.EXCHANGE_SENDERS)
EXCHANGE_RECEIVERS = cython.declare(cython.int, Leg.EXCHANGE_RECEIVERS)
EXCHANGE = cython.declare(cython.int, Leg.EXCHANGE)

ANY_RATE = cython.declare(cython.double, UNLIMITED)
# The switches beside a target are told apart by the bits of a word. Any more share those bits.
BITS = cython.declare(cython.int, 64)
# Routes are kept until they have this many links in all. Then they are found anew.
_MOST_KEPT_LINKS = 1 << 23


@cython.final
@cython.cclass
class Paths:
    """Finds the route between two attachments when it is first asked for, and keeps it."""

    # Each switch's neighbours are a span of entries.
    entry_starts: Ints
    neighbour: Ints
    link: Ints  # toward the neighbour
    rate: Reals
    # Each attachment's switches are a span too.
    switch_starts: Ints
    switches: Ints
    switch_shares: Reals
    # For each target that has been surveyed, and each switch
    is_surveyed: Ints
    hops: IntTable  # to the target, or -1 if there is no way
    onward: RealTable  # the sum of what it can send by each next switch
    capacity: RealTable  # that, or the rate of the last cables that its paths end in, if less
    # For one survey
    last_switches: Masks  # for each switch, those beside the target that its paths end in
    last_rates: Reals  # from each of those to the target
    # The routes: [source, target] is a span of links. Its end is 0 until it is known.
    route_starts: IntTable
    route_ends: IntTable
    links: Ints
    shares: Reals
    link_count: cython.int
    longest_route: cython.int
    # For one walk
    queue: Ints
    arriving: Reals  # each switch's share of the flow; 0 between walks

    def __init__(self, graph: SwitchGraph, attachments: Groups, shares: Any) -> None:
        bundles, switch_count = graph.bundles, len(graph.names)
        # Link 2b leaves a bundle's lower switch, and link 2b + 1 its upper one.
        start_of_link = np.stack((bundles.lower, bundles.upper), axis=1).ravel()
        leaving = Groups.by_label(start_of_link, switch_count)
        self.entry_starts, self.link = leaving.starts, leaving.members
        self.neighbour = ints(start_of_link[leaving.members ^ 1])
        self.rate = bundles.bandwidth[leaving.members // 2]
        self.switch_starts, self.switches = attachments.starts, attachments.members
        self.switch_shares = shares

        count = len(attachments)
        self.is_surveyed = np.zeros(count, np.int32)
        self.hops = np.empty((count, switch_count), np.int32)
        self.onward, self.capacity = np.empty((2, count, switch_count))
        self.last_switches = np.zeros(switch_count, np.ulonglong)
        self.last_rates = np.zeros(BITS)
        self.route_starts, self.route_ends = np.zeros((2, count, count), np.int32)
        self.longest_route = len(bundles.lower) * attachments.sizes.max(initial=0)
        room = min(self.longest_route * count * count, _MOST_KEPT_LINKS) + self.longest_route + 1
        self.links, self.shares = np.empty(room, np.int32), np.empty(room)
        self.link_count = 1
        self.queue = np.zeros(switch_count, np.int32)
        self.arriving = np.zeros(switch_count)

    @cython.cfunc
    @cython.exceptval(check=False)
    def find(self, source: cython.int, target: cython.int) -> Void:
        if not self.is_surveyed[target]:
            self._survey(target)
        if self.link_count + self.longest_route > len(self.links):
            self.route_ends[:, :] = 0
            self.link_count = 1
        first, end = self.switch_starts[source], self.switch_starts[source + 1]
        with_a_way = 0.0
        for entry in range(first, end):
            if self.hops[target, self.switches[entry]] >= 0:
                with_a_way += self.switch_shares[entry]
        self.route_starts[source, target] = self.link_count
        for entry in range(first, end):
            if self.hops[target, self.switches[entry]] > 0:
                self._walk(self.switches[entry], target, self.switch_shares[entry] / with_a_way)
        self.route_ends[source, target] = self.link_count

    @cython.cfunc
    @cython.exceptval(check=False)
    def _survey(self, target: cython.int) -> Void:
        """Go out from the target, the nearest switches first."""
        self.is_surveyed[target] = 1
        self.hops[target, :] = -1
        self.last_switches[:] = 0
        self.last_rates[:] = 0
        reached: cython.int = 0
        for entry in range(self.switch_starts[target], self.switch_starts[target + 1]):
            switch = self.switches[entry]
            self.hops[target, switch], self.onward[target, switch] = 0, ANY_RATE
            self.queue[reached] = switch
            reached += 1
        done: cython.int = 0
        while done < reached:
            switch = self.queue[done]
            self._settle(switch, target, done)
            done += 1
            for entry in range(self.entry_starts[switch], self.entry_starts[switch + 1]):
                farther = self.neighbour[entry]
                if self.hops[target, farther] < 0:
                    self.hops[target, farther] = self.hops[target, switch] + 1
                    self.onward[target, farther] = 0
                    self.queue[reached] = farther
                    reached += 1
                if self.hops[target, farther] > self.hops[target, switch]:
                    passed_on = min(self.rate[entry], self.capacity[target, switch])
                    self.onward[target, farther] += passed_on
                    self.last_switches[farther] |= self.last_switches[switch]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _settle(self, switch: cython.int, target: cython.int, turn: cython.int) -> Void:
        """Work out a switch's capacity, now that all nearer ones have theirs."""
        capacity = self.onward[target, switch]
        one: cython.ulonglong = 1
        if self.hops[target, switch] == 1:
            self.last_switches[switch] = one << (turn % BITS)
            self.last_rates[turn % BITS] += capacity
        elif self.hops[target, switch] > 1:
            of_last_cables = 0.0
            for bit in range(BITS):
                if self.last_switches[switch] & (one << bit):
                    of_last_cables += self.last_rates[bit]
            capacity = min(capacity, of_last_cables)
        self.capacity[target, switch] = capacity

    @cython.cfunc
    @cython.exceptval(check=False)
    def _walk(self, start: cython.int, target: cython.int, share: cython.double) -> Void:
        """Follow a share of a flow from `start`, a hop at a time, and note its links."""
        self.queue[0], self.arriving[start] = start, share
        reached: cython.int = 1
        done: cython.int = 0
        while done < reached:
            switch = self.queue[done]
            done += 1
            share_per_rate = self.arriving[switch] / self.onward[target, switch]
            self.arriving[switch] = 0
            for entry in range(self.entry_starts[switch], self.entry_starts[switch + 1]):
                nearer = self.neighbour[entry]
                if self.hops[target, nearer] >= self.hops[target, switch]:
                    continue
                part = share_per_rate * min(self.rate[entry], self.capacity[target, nearer])
                self.links[self.link_count], self.shares[self.link_count] = self.link[entry], part
                self.link_count += 1
                if not self.arriving[nearer]:
                    self.queue[reached] = nearer
                    reached += 1
                self.arriving[nearer] += part


@cython.final
@cython.cclass
class PathRouter:
    """Adds what `flows` put on the switches to `cells`, as `Router` adds the rest.

    With `squares_shares` a link gets the square of its share, which tells how much chance decides.
    """

    paths: Paths
    squares_shares: cython.bint
    attachment: Ints
    domain: Ints
    flows: FlowTable
    row_of_group: Ints  # the cell of the first link above the NICs
    # The cells
    cells: Reals
    is_touched: Ints
    touched: Ints
    touched_count: Ints
    row: cython.long
    # The exchange whose parts are coming in
    senders: Ints  # for each attachment
    receivers: Ints
    exchanging: Ints  # the attachments that have any
    exchanging_count: cython.int

    def __init__(
        self,
        paths: Paths,
        attachment: Any,
        domain: Any,
        flows: FlowTable,
        cells: Cells,
        row_of_group: Any,
        squares_shares: bool = False,
    ) -> None:
        self.paths, self.squares_shares = paths, squares_shares
        self.attachment, self.domain = attachment, domain
        self.flows = flows
        self.row_of_group = row_of_group
        self.cells, self.is_touched, self.touched, self.touched_count = cells
        self.senders, self.receivers, self.exchanging = np.zeros(
            (3, len(paths.is_surveyed)), np.int32
        )

    def route(self) -> None:
        """Add the flows to the cells."""
        for number in range(self.flows.count):
            flow = self.flows.rows[number]
            leg, source, target, amount = flow.leg, flow.source, flow.target, flow.amount
            self.row = self.row_of_group[flow.group]
            if leg == SWITCHES or (leg == PAIR and self.domain[source] != self.domain[target]):
                self._add(self.attachment[source], self.attachment[target], amount)
            elif leg == SWITCHES_BOTH_WAYS:
                self._add(self.attachment[source], self.attachment[target], amount)
                self._add(self.attachment[target], self.attachment[source], amount)
            elif leg == EXCHANGE_PART:
                self._join_exchange(self.attachment[source], target, target)
            elif leg == EXCHANGE_SENDERS:
                self._join_exchange(self.attachment[source], target, 0)
            elif leg == EXCHANGE_RECEIVERS:
                self._join_exchange(self.attachment[source], 0, target)
            elif leg == EXCHANGE:
                self._add_exchange(amount)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _join_exchange(self, at: cython.int, senders: cython.int, receivers: cython.int) -> Void:
        if not self.senders[at] and not self.receivers[at]:
            self.exchanging[self.exchanging_count] = at
            self.exchanging_count += 1
        self.senders[at] += senders
        self.receivers[at] += receivers

    @cython.cfunc
    @cython.exceptval(check=False)
    def _add_exchange(self, amount: cython.double) -> Void:
        for one in range(self.exchanging_count):
            source = self.exchanging[one]
            for other in range(self.exchanging_count):
                target = self.exchanging[other]
                if self.senders[source] and self.receivers[target]:
                    self._add(
                        source, target, amount * self.senders[source] * self.receivers[target]
                    )
        for one in range(self.exchanging_count):
            self.senders[self.exchanging[one]] = self.receivers[self.exchanging[one]] = 0
        self.exchanging_count = 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def _add(self, source: cython.int, target: cython.int, amount: cython.double) -> Void:
        """A flow from one attachment to another."""
        if source == target:
            return
        paths = self.paths
        if not paths.route_ends[source, target]:
            paths.find(source, target)
        touched_count: cython.long = self.touched_count[0]
        for entry in range(paths.route_starts[source, target], paths.route_ends[source, target]):
            share, cell = paths.shares[entry], self.row + paths.links[entry]
            self.cells[cell] += amount * (share * share if self.squares_shares else share)
            self.touched[touched_count] = cell
            touched_count += 1 - self.is_touched[cell]
            self.is_touched[cell] = 1
        self.touched_count[0] = touched_count
