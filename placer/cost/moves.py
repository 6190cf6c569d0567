"""What a move of some ranks changes in the flows. Compiled.

Each group's flows are kept. A move makes new ones for the groups of its ranks, and most of those
are as before, since most members stay where they are. Only the difference is routed:

    kept      NIC a   NIC b   NIC c    a → b    b → c    c → a
    new       NIC a   NIC x   NIC c    a → x    x → c    c → a
    routed           -NIC b           -a → b   -b → c
                     +NIC x           +a → x   +x → c
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.placer.network.flow_table import Flow, FlowTable, append

from placer.cost.collectives import patterns
from placer.cost.ledger import Ledger
from placer.network.flows import Leg, separate_legs

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Longs: Any = cython.typedef(cython.long[::1])  # type: ignore[misc]

CROWD = cython.declare(cython.int, patterns.CROWD)


@cython.final
@cython.cclass
class Moves:
    """Moves ranks in a ledger's placement, and adds what that changes to the ledger's cells."""

    # A move is the first few of these
    ranks: Ints
    targets: Ints
    device_of: Ints
    # The traffic
    members: Ints
    starts: Ints
    sends_before: Ints
    groups_of_rank: Ints
    groups_of_rank_starts: Ints
    has_crowds: cython.bint
    # For each device
    host: Ints
    spot: Ints
    # The groups of the last move, and where each one's new flows end
    is_listed: Ints
    listed: Ints
    listed_count: cython.long
    new_ends: Longs
    new: FlowTable
    make_flows: Any
    # Each group has a span of the kept flows, of which it uses the start.
    kept: FlowTable
    kept_starts: Longs
    kept_counts: Longs
    kept_room: Longs
    # The difference
    is_separate: Ints  # for each leg
    changes: FlowTable
    route: Any

    def __init__(self, ledger: Ledger, ranks: Ints, targets: Ints) -> None:
        """`ledger` is one for moves. `move` finds in the two arrays which ranks go where."""
        traffic, maker = ledger.traffic, ledger.flow_maker
        self.ranks, self.targets, self.device_of = ranks, targets, ledger.device_of
        self.members, self.starts = traffic.groups.members, traffic.groups.starts
        self.sends_before = traffic.sends_before
        memberships = traffic.groups.inverted(traffic.world_size)
        self.groups_of_rank, self.groups_of_rank_starts = memberships.members, memberships.starts
        self.has_crowds = maker.runs_nccl and bool(traffic.sends_before.any())
        self.host, self.spot = ledger.network.devices.host, ledger.network.spots

        self.is_listed = np.zeros(len(traffic.groups), np.int32)
        self.listed, self.new_ends = maker.listed, maker.ends
        self.new, self.make_flows = maker.flows, maker.write_listed
        self.kept = FlowTable()
        self.kept_starts, self.kept_counts, self.kept_room = np.zeros((3, len(traffic.groups)), int)

        self.is_separate = np.isin(list(Leg), separate_legs(ledger.network.is_railed)).astype(
            np.int32
        )
        self.changes, self.route = ledger.routed, ledger.route

    def begin(self, device_of: Ints) -> None:
        """Start from a placement, and add all its flows to the cells."""
        self.device_of[:] = device_of
        self.kept_counts[:] = 0
        for group in range(len(self.listed)):
            self.listed[group] = group
        self.listed_count = len(self.listed)
        self._route_difference()
        self.keep()

    def move(self, count: cython.int) -> cython.int:
        """Move `count` ranks, and return how many members had their flows made anew.

        The caller then either calls `keep`, or puts the ranks back in the placement.
        """
        self.listed_count = 0
        for i in range(count):
            rank = self.ranks[i]
            if self.spot[self.device_of[rank]] == self.spot[self.targets[i]]:
                continue  # its kept flows name its old device, but take the right links
            first, end = self.groups_of_rank_starts[rank], self.groups_of_rank_starts[rank + 1]
            for entry in range(first, end):
                self._list(self.groups_of_rank[entry])
                if self.has_crowds:
                    self._list_next_send_that_leaves(self.groups_of_rank[entry])
        for i in range(count):
            self.device_of[self.ranks[i]] = self.targets[i]
        member_count: cython.int = 0
        for position in range(self.listed_count):
            group = self.listed[position]
            self.is_listed[group] = 0
            member_count += self.starts[group + 1] - self.starts[group]
        if self.listed_count:
            self._route_difference()
        return member_count

    def keep(self) -> None:
        """Let the last move stand."""
        first: cython.long = 0
        for position in range(self.listed_count):
            group = self.listed[position]
            count = self.new_ends[position] - first
            if count > self.kept_room[group]:
                self._enlarge_span(group, count + self.kept_room[group])
            for i in range(count):
                self.kept.rows[self.kept_starts[group] + i] = self.new.rows[first + i]
            self.kept_counts[group] = count
            first += count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _list(self, group: cython.int) -> cython.int:
        if not self.is_listed[group]:
            self.is_listed[group] = 1
            self.listed[self.listed_count] = group
            self.listed_count += 1
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def _list_next_send_that_leaves(self, group: cython.int) -> cython.int:
        """Whether that send is crowded depends on the pairs before it."""
        for later in range(group + 1, min(group + CROWD, len(self.sends_before))):
            if not self.sends_before[later]:
                break
            sender, receiver = (
                self.members[self.starts[later]],
                self.members[self.starts[later] + 1],
            )
            if self.host[self.device_of[sender]] != self.host[self.device_of[receiver]]:
                return self._list(later)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _enlarge_span(self, group: cython.int, room: cython.long) -> cython.int:
        self.kept_starts[group], self.kept_room[group] = self.kept.count, room
        for _ in range(room):
            append(self.kept, 0, 0, 0, group, 0)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _route_difference(self) -> cython.int:
        self.make_flows(self.listed_count)
        self.changes.count = 0
        first: cython.long = 0
        for position in range(self.listed_count):
            group = self.listed[position]
            self._add_difference(group, first, self.new_ends[position] - first)
            first = self.new_ends[position]
        self.route()
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_difference(
        self, group: cython.int, first: cython.long, count: cython.long
    ) -> cython.int:
        """A group's kept flows, negated, and then its `count` new ones, less those in both."""
        old = cython.address(self.kept.rows[self.kept_starts[group]])
        new = cython.address(self.new.rows[first])
        old_count = self.kept_counts[group]
        for i in range(old_count):
            if i >= count or not self._cancel(old[i], new[i]):
                append(
                    self.changes, old[i].leg, old[i].source, old[i].target, group, -old[i].amount
                )
        for i in range(count):
            if i >= old_count or not self._cancel(old[i], new[i]):
                append(self.changes, new[i].leg, new[i].source, new[i].target, group, new[i].amount)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _cancel(self, old: Flow, new: Flow) -> cython.bint:
        """Which end of a flow has moved is a coin toss to the processor, so it gets no branch."""
        differences = (old.source ^ new.source) | (old.target ^ new.target) | (old.leg ^ new.leg)
        return not differences and old.amount == new.amount and bool(self.is_separate[new.leg])
