"""The flows and the latency of each group under a placement. Compiled.

A group's members in one domain are a *part*. Parts are numbered in the order of their first
members. A ring visits them in that order, and spreads what leaves each over its members' NICs:

    ┌─> NICs ─> [ 4 → 6 → 5 ] ─> NICs ─> switches ─> NICs ─> [ 0 → 1 ] ─> NICs ─┐
    └──────────────────────────────── switches <────────────────────────────────┘

This module finds each group's parts, asks the rulebook how a group of that shape runs, and writes
the answer out as flows. It holds none of NCCL's figures.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.placer.network.flow_table import FlowTable, append

from placer.cost.collectives import patterns
from placer.cost.collectives.questions import LONGEST_ANSWER, Oracle, Question
from placer.cost.collectives.rulebook import Plan, Rulebook
from placer.cost.traffic import Pattern, Traffic
from placer.network.flows import Leg
from placer.network.network import Network

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Longs: Any = cython.typedef(cython.long[::1])  # type: ignore[misc]
MaskTable: Any = cython.typedef(cython.ulonglong[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]
RealTable: Any = cython.typedef(cython.double[:, ::1])  # type: ignore[misc]
Masks: Any = cython.typedef(cython.ulonglong[::1])  # type: ignore[misc]

PAIR_PATTERN = cython.declare(cython.int, Pattern.PAIR)
RING_PATTERN = cython.declare(cython.int, Pattern.RING)
CROWD = cython.declare(cython.int, patterns.CROWD)

PAIR = cython.declare(cython.int, Leg.PAIR)
PORT = cython.declare(cython.int, Leg.PORT)
NIC = cython.declare(cython.int, Leg.NIC)
SWITCHES = cython.declare(cython.int, Leg.SWITCHES)
SWITCHES_BOTH_WAYS = cython.declare(cython.int, Leg.SWITCHES_BOTH_WAYS)
EXCHANGE_PART = cython.declare(cython.int, Leg.EXCHANGE_PART)
EXCHANGE = cython.declare(cython.int, Leg.EXCHANGE)
HOST_CABLE = cython.declare(cython.int, Leg.HOST_CABLE)
MEMBER = cython.declare(cython.int, Leg.MEMBER)
OFF_NETWORK = cython.declare(cython.int, Leg.OFF_NETWORK)

PLAN = cython.declare(cython.int, Question.PLAN)
WORST = cython.declare(cython.int, Question.WORST)
WITH_NICS = cython.declare(cython.int, Question.WITH_NICS)
CROWDED = cython.declare(cython.int, Question.CROWDED)
HOST_PART = cython.declare(cython.int, Question.HOST_PART)

# The fractional part of the golden ratio: multiplying by it spreads near numbers over the top bits.
SPREAD = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
SLOT_BITS = cython.declare(cython.int, 12)
# Enough flows to make the call that routes them negligible, and few enough for the first cache
BATCH = cython.declare(cython.int, 512)
# How far along a chain of sends, each way, to look for members on the sender's host
NEAR_SENDS = cython.declare(cython.int, 32)
NO_ENTRY = cython.declare(cython.int, -1)


@cython.final
@cython.cclass
class FlowMaker:
    """Writes the flows of one job's groups, with its ranks on the devices in `device_of`.

    They go into the table `flows`. Where groups have latencies, each also has two cells, from
    `first_own_cell` on: first all groups' times on links of their own, then their latencies.
    """

    device_of = cython.declare(Ints, visibility="readonly")
    flows = cython.declare(FlowTable, visibility="readonly")
    group: cython.long  # whose flows are being written
    # The groups for `write_listed`, and where each one's flows end
    listed = cython.declare(Ints, visibility="readonly")
    ends = cython.declare(Longs, visibility="readonly")
    # The shape of the last group, and the fields of its `Plan`
    part_count = cython.declare(cython.int, visibility="readonly")
    limits = cython.declare(cython.int, visibility="readonly")
    inside: cython.double
    outward: cython.double
    ring: cython.double
    tree: cython.double
    seconds_per_byte: cython.double
    latency: cython.double
    # The oracle's recent answers. Each question has one slot, which it may take from another.
    oracle: Any
    questions: MaskTable
    answers: RealTable
    host_cables: Ints
    host_shares: Reals
    # The traffic
    members: Ints
    starts: Ints
    heads: Ints
    pattern: Ints
    volume: Reals
    workload: Ints
    sends_before: Ints
    origin: Ints
    # The devices
    host: Ints
    index: Ints
    domain: Ints
    wiring: Ints
    nic: Ints
    is_routed: Ints
    nic_distance: Ints
    limits_of_device: Ints
    chain: Ints  # as in `Chains`
    place_in_chain: Ints
    has_choices: cython.bint
    has_latency: cython.bint
    runs_nccl = cython.declare(cython.bint, visibility="readonly")
    is_railed: cython.bint  # then the Network needs to know a group's members, to choose its NICs
    first_own_cell: cython.int
    has_moves: cython.bint
    # The parts of the current group. The arrays for domains and NICs are zero between groups.
    first_devices: Ints  # of each part
    members_in: Ints  # for each domain
    nics_in: Ints  # for each domain
    gpus_in: Masks  # for each routed domain, a bit for each GPU
    nic_user: Ints  # for each NIC, one more than the device that sends through it
    # An all-to-all's members in each domain, as a linked list that ends with NO_ENTRY
    first_entry_in: Ints  # for each domain
    next_entry: Ints  # for each entry of `members`

    def __init__(
        self,
        traffic: Traffic,
        network: Network,
        rulebook: Rulebook,
        first_own_cell: int,
        has_moves: bool,
    ) -> None:
        self.device_of = np.zeros(traffic.world_size, np.int32)
        self.members = traffic.groups.members
        self.starts = traffic.groups.starts
        self.heads = traffic.heads
        self.pattern = traffic.pattern
        self.volume = traffic.volume
        self.workload = traffic.workload
        self.sends_before = traffic.sends_before
        self.origin = traffic.origin

        devices = network.devices
        self.host = devices.host
        self.index = devices.index
        self.domain = devices.domain
        self.wiring = devices.wiring
        self.nic = devices.nic
        self.is_routed = devices.is_routed
        self.nic_distance = rulebook.nic_distance
        self.limits_of_device = rulebook.limits_of_device
        self.chain, self.place_in_chain = rulebook.chains
        self.has_choices = rulebook.has_choices
        self.has_latency = rulebook.has_latency
        self.runs_nccl = rulebook.runs_nccl
        self.is_railed = network.is_railed
        self.first_own_cell = first_own_cell

        self.inside, self.outward, self.ring, self.tree, self.seconds_per_byte, self.latency = (
            Plan()
        )
        self.oracle = Oracle(rulebook, traffic.workloads)
        self.questions = np.full((1 << SLOT_BITS, 4), len(Question), np.ulonglong)
        self.answers = np.empty((1 << SLOT_BITS, LONGEST_ANSWER))

        self.flows = FlowTable()
        self.has_moves = has_moves
        self.listed = np.zeros(len(traffic.groups), np.int32)
        self.ends = np.zeros(len(traffic.groups), int)

        domains = devices.domain.max() + 1
        self.members_in, self.nics_in, self.first_devices = np.zeros((3, domains), np.int32)
        self.gpus_in = np.zeros(domains, np.ulonglong)
        self.nic_user = np.zeros(network.link_count, np.int32)
        self.first_entry_in = np.full(domains, NO_ENTRY, np.int32)
        self.next_entry = np.empty(len(self.members), np.int32)

    def write_batches(self, first: cython.int, end: cython.int, consume: Any) -> None:
        """Write the flows of the groups from `first` up to `end`, and `consume` each batch."""
        self.flows.count = 0
        for group in range(first, end):
            self._add_group(group)
            if self.flows.count >= BATCH or group == end - 1:
                consume()
                self.flows.count = 0

    def write_listed(self, count: cython.int) -> None:
        """Write the flows of the first `count` groups in `listed`, all at once."""
        self.flows.count = 0
        for position in range(count):
            self._add_group(self.listed[position])
            self.ends[position] = self.flows.count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_group(self, group: cython.int) -> cython.int:
        first, end = self.starts[group], self.starts[group + 1]
        volume = self.volume[group]
        self.group = group
        if self.is_railed:
            self._add_members(group)
        if self.pattern[group] == PAIR_PATTERN:
            self._add_pair(self._device(first), self._device(first + 1), volume)
        elif self.pattern[group] == RING_PATTERN:
            self._add_ring(first, end, volume)
        else:
            self._add_all_to_all(first, end, volume)
        if self.has_latency:
            own_cell = self.first_own_cell + group
            self._write(OFF_NETWORK, 0, own_cell, volume * self.seconds_per_byte)
            self._write(OFF_NETWORK, 0, own_cell + len(self.volume), self.latency)
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_members(self, group: cython.int) -> cython.int:
        """For a send, the members of the op's own group that are on the sender's host.

        Moves leave those out, or one rank's move would change the flows of sends that it is not in.
        """
        first, end = self.starts[group], self.starts[group + 1]
        if self.pattern[group] != PAIR_PATTERN:
            for entry in range(first, end):
                self._write(MEMBER, self._device(entry), entry - first, 0)
            return 0
        if self.has_moves or self._stays_on_host(group):
            return 0
        sender = self._device(first)
        self._write(MEMBER, sender, 0, 0)
        # The pairs of one origin stand together.
        pair: cython.int = group
        while pair > max(group - NEAR_SENDS, 0) and self.origin[pair - 1] == self.origin[group]:
            pair -= 1
        last_pair = min(group + NEAR_SENDS, len(self.origin) - 1)
        while pair <= last_pair and self.origin[pair] == self.origin[group]:
            for entry in range(self.starts[pair], self.starts[pair + 1]):
                if self.host[self._device(entry)] == self.host[sender]:
                    self._write(MEMBER, self._device(entry), 1, 0)
            pair += 1
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_pair(
        self, source: cython.int, target: cython.int, volume: cython.double
    ) -> cython.int:
        self._write(PAIR, source, target, volume)
        if self.has_choices:
            leaves = self.domain[source] != self.domain[target]
            limits = self.limits_of_device[source]
            limits = self._worst_of(limits, self.limits_of_device[target])
            if leaves and self.runs_nccl and self._is_crowded(self.group):
                limits = self._ask_for_limits(CROWDED, limits, 0)
            self._choose(self.workload[self.group], 2 if leaves else 1, limits)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _is_crowded(self, pair: cython.int) -> cython.bint:
        """Whether a send comes after a crowd of its chain's members on one host."""
        if self.sends_before[pair] < CROWD - 1:
            return False
        run: cython.int = 1
        while run < CROWD and self._stays_on_host(pair - run):
            run += 1
        return run == CROWD

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _stays_on_host(self, pair: cython.int) -> cython.bint:
        source, target = self._device(self.starts[pair]), self._device(self.starts[pair] + 1)
        return self.host[source] == self.host[target]  # type: ignore[no-any-return]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_ring(self, first: cython.int, end: cython.int, volume: cython.double) -> cython.int:
        """Any op that NCCL may run as a ring, though it may well choose a tree."""
        part_count = self._find_parts(first, end)
        leaves = part_count > 1
        for entry in range(first, end):
            device = self._device(entry)
            if self.is_routed[device]:
                bit = cython.cast(cython.ulonglong, 1) << self.index[device]
                self.gpus_in[self.domain[device]] |= bit
            elif leaves and self.members_in[self.domain[device]] > 1:
                self._claim_nic(device)
        if self.has_choices:
            limits = self._limits_of_parts(part_count, self._limits_of_members(first, end))
            self._choose(self.workload[self.group], part_count, limits)

        inside, outward = volume * self.inside, volume * self.outward
        for entry in range(first, end):
            device = self._device(entry)
            if self.is_routed[device]:
                continue
            members = self.members_in[self.domain[device]]
            if not leaves:
                self._write(PORT, device, 0, inside)
            elif members == 1:
                self._write(NIC, device, 0, outward)
            else:
                self._write(PORT, device, 0, inside - inside / members)  # one hop goes by the NICs
                if self.nic_user[self.nic[device]] == device + 1:
                    self.nic_user[self.nic[device]] = 0
                    self._write(NIC, device, 0, outward / self.nics_in[self.domain[device]])

        for part in range(part_count):
            device = self.first_devices[part]
            if self.is_routed[device]:
                is_lone = self.members_in[self.domain[device]] == 1
                self._add_host_rings(device, leaves, outward if is_lone else inside)
            if leaves and self.ring:
                next_device = self.first_devices[part + 1 if part + 1 < part_count else 0]
                self._write(SWITCHES, device, next_device, volume * self.ring)
            domain = self.domain[device]
            self.members_in[domain] = self.nics_in[domain] = self.gpus_in[domain] = 0
        if leaves and self.tree:
            self._add_trees(part_count, volume * self.tree)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _claim_nic(self, device: cython.int) -> Void:
        """A ring reaches each of its NICs from the nearest member, whatever the members' order."""
        rival = self.nic_user[self.nic[device]] - 1
        if rival < 0:
            self.nics_in[self.domain[device]] += 1
        if rival < 0 or self.nic_distance[device] < self.nic_distance[rival]:
            self.nic_user[self.nic[device]] = device + 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-2, check=False)
    def _limits_of_members(self, first: cython.int, end: cython.int) -> cython.int:
        limits: cython.int = -1
        for entry in range(first, end):
            limits = self._worst_of(limits, self.limits_of_device[self._device(entry)])
        return limits

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def _limits_of_parts(self, part_count: cython.int, of_members: cython.int) -> cython.int:
        limits: cython.int = -1
        of_part: cython.int
        for part in range(part_count):
            device = self.first_devices[part]
            if self.is_routed[device]:
                slot = self._ask_for_host_part(device, part_count > 1)
                of_part = cython.cast(cython.int, self.answers[slot, 0])
            else:
                nics = max(self.nics_in[self.domain[device]], 1)  # a lone member claims none
                of_part = self._ask_for_limits(WITH_NICS, of_members, nics)
            limits = self._worst_of(limits, of_part)
        return limits

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_host_rings(
        self, device: cython.int, leaves: cython.bint, volume: cython.double
    ) -> cython.int:
        """All the loads of the part on the routed host of `device`, its NICs' too."""
        slot = self._ask_for_host_part(device, leaves)
        first = cython.cast(cython.int, self.answers[slot, 1])
        for entry in range(first, cython.cast(cython.int, self.answers[slot, 2])):
            self._write(
                HOST_CABLE, device, self.host_cables[entry], self.host_shares[entry] * volume
            )
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_trees(self, part_count: cython.int, volume: cython.double) -> cython.int:
        """Two binary trees of the parts, so that a leaf of one is an inner node of the other.

        The second is the first one mirrored or, for an odd number of parts, shifted by one.
        """
        on_each_edge = volume / min(part_count, 4)  # the most edges that meet in one part
        for child in range(1, part_count):
            parent = _parent_in_tree(child, part_count)
            self._add_tree_edge(child, parent, on_each_edge)
            if part_count % 2:
                self._add_tree_edge(
                    (child + 1) % part_count, (parent + 1) % part_count, on_each_edge
                )
            else:
                self._add_tree_edge(part_count - 1 - child, part_count - 1 - parent, on_each_edge)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_tree_edge(
        self, one: cython.int, other: cython.int, amount: cython.double
    ) -> cython.int:
        source, target = self.first_devices[one], self.first_devices[other]
        return self._write(SWITCHES_BOTH_WAYS, source, target, amount)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_all_to_all(
        self, first: cython.int, end: cython.int, volume: cython.double
    ) -> cython.int:
        part_count = self._find_parts(first, end)
        if self.has_choices:
            limits = self._limits_of_members(first, end)
            self._choose(self.workload[self.group], part_count, limits)
        size: cython.int = 0
        has_routed_part: cython.bint = False
        for part in range(part_count):
            size += self.members_in[self.domain[self.first_devices[part]]]
            has_routed_part |= self.is_routed[self.first_devices[part]]
        if has_routed_part:
            self._link_members(first, end)
        outward = volume * self.outward
        for entry in range(first, end):
            device = self._device(entry)
            near = self.members_in[self.domain[device]]
            if near < size:
                self._write(NIC, device, 0, outward * (size - near))
            if self.is_routed[device]:
                other_entry = self.first_entry_in[self.domain[device]]
                while other_entry != NO_ENTRY:
                    if self._device(other_entry) != device:
                        self._write(PAIR, device, self._device(other_entry), volume)
                    other_entry = self.next_entry[other_entry]
            elif near > self.heads[entry]:
                self._write(PORT, device, 0, volume * (near - 1))
        for part in range(part_count):
            device = self.first_devices[part]
            self._write(EXCHANGE_PART, device, self.members_in[self.domain[device]], 0)
            self.members_in[self.domain[device]] = 0
            self.first_entry_in[self.domain[device]] = NO_ENTRY
        return self._write(EXCHANGE, 0, 0, volume)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _link_members(self, first: cython.int, end: cython.int) -> Void:
        """List a group's members by domain, so that none need look through all for its own."""
        for entry in range(end - 1, first - 1, -1):
            domain = self.domain[self._device(entry)]
            self.next_entry[entry] = self.first_entry_in[domain]
            self.first_entry_in[domain] = entry

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _find_parts(self, first: cython.int, end: cython.int) -> cython.int:
        """Fill `members_in` and `first_devices` for a group, and return its number of parts."""
        part_count: cython.int = 0
        for entry in range(first, end):
            device = self._device(entry)
            if not self.members_in[self.domain[device]]:
                self.first_devices[part_count] = device
                part_count += 1
            self.members_in[self.domain[device]] += self.heads[entry]
        return part_count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _choose(self, workload: cython.int, parts: cython.int, limits: cython.int) -> cython.int:
        slot = self._ask(PLAN, workload, parts, limits)
        self.inside = self.answers[slot, 0]
        self.outward = self.answers[slot, 1]
        self.ring = self.answers[slot, 2]
        self.tree = self.answers[slot, 3]
        self.seconds_per_byte = self.answers[slot, 4]
        self.latency = self.answers[slot, 5]
        self.part_count, self.limits = parts, limits
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-2, check=False)
    def _worst_of(self, so_far: cython.int, limits: cython.int) -> cython.int:
        """`so_far` is -1 before the first limits."""
        if so_far == limits or so_far < 0:
            return limits
        if max(so_far, limits) < len(self.chain) and self.chain[so_far] == self.chain[limits]:
            return so_far if self.place_in_chain[so_far] < self.place_in_chain[limits] else limits
        return self._ask_for_limits(WORST, so_far, limits)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-2, check=False)
    def _ask_for_limits(
        self, question: cython.int, first: cython.int, second: cython.int
    ) -> cython.int:
        slot = self._ask(question, first, second, 0)
        limits: cython.int = cython.cast(cython.int, self.answers[slot, 0])
        return limits

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _ask_for_host_part(self, device: cython.int, leaves: cython.bint) -> cython.int:
        return self._ask(HOST_PART, self.wiring[device], self.gpus_in[self.domain[device]], leaves)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _ask(
        self,
        question: cython.ulonglong,
        first: cython.ulonglong,
        second: cython.ulonglong,
        third: cython.ulonglong,
    ) -> cython.int:
        """The row of `answers` that holds the answer, until the next question."""
        mixed = (((first * 8 + question) * SPREAD + second) * SPREAD + third) * SPREAD
        slot: cython.int = mixed >> (64 - SLOT_BITS)
        is_there = (
            self.questions[slot, 0] == question
            and self.questions[slot, 1] == first
            and self.questions[slot, 2] == second
            and self.questions[slot, 3] == third
        )
        if not is_there:
            self._fetch(slot, (question, first, second, third))
        return slot

    def _fetch(self, slot: cython.int, asked: Any) -> None:
        column: cython.int
        for column, figure in enumerate(self.oracle.answer(*asked)):
            self.answers[slot, column] = figure
        for column, number in enumerate(asked):
            self.questions[slot, column] = number
        if asked[0] == HOST_PART:
            self.host_cables, self.host_shares = self.oracle.cables, self.oracle.shares

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _device(self, entry: cython.int) -> cython.int:
        device: cython.int = self.device_of[self.members[entry]]
        return device

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _write(
        self, leg: cython.int, source: cython.int, target: cython.int, amount: cython.double
    ) -> cython.int:
        return append(self.flows, leg, source, target, self.group, amount)  # type: ignore[no-any-return]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _parent_in_tree(node: cython.int, count: cython.int) -> cython.int:
    """The parent in a tree whose nodes stand in order, each as high as its lowest set bit.

    0 ─── 4 ─┬─ 2 ─┬─ 1
             │     └─ 3
             └─ 6 ─── 5        with 7 nodes
    """
    height = node & -node
    is_left_child = not node & (2 * height)
    return node + height if is_left_child and node + height < count else node - height
