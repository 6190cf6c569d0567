"""The annealer's moves. Compiled.

A move picks a rank, most often one that is under strain, and a target device, most often one near
a rank that it talks to. Then it swaps the contents of pairs of devices. The `Menu` says in which
shape. Here rank a has x's device as its target:

    before           [a b c d] [w x y z]
    two devices      [x b c d] [w a y z]
    two runs         [x y c d] [w a b z]     b follows a in a group, and y follows x
    two nodes        [w x y z] [a b c d]     whole NICs, hosts, domains or switches
    parts            [x y z d] [w a b c]     a b c are one group's, x y another's, z is in none

An exchange of parts cuts no group that was whole, whatever their sizes. Where a host's ranks must
be consecutive, the border between two hosts can move:

    before           [0 1 2 3] [4 5 . .]
    border           [0 1 . .] [4 5 2 3]

A device may be empty. No move breaks a rule.
"""

from typing import Any

import cython
import numpy as np

from placer.core.arrays import Groups, ints
from placer.cost.traffic import Pattern
from placer.search.problem import Problem
from placer.search.refinement.menu import Kind, Menu
from placer.search.refinement.neighbours import nodes_of, successors
from placer.search.refinement.rule_check import RuleCheck

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

RUNS = cython.declare(cython.int, Kind.RUNS)
NODES = cython.declare(cython.int, Kind.NODES)
PARTS = cython.declare(cython.int, Kind.PARTS)
BORDER = cython.declare(cython.int, Kind.BORDER)

# Larger swaps take long to price, and are seldom accepted.
LONGEST_RUN = cython.declare(cython.int, 64)
LARGEST_NODE = cython.declare(cython.int, 128)
PARTNER_TRIES = cython.declare(cython.int, 4)  # to find one that is not near already
ALL_PHASES = cython.declare(cython.int, -1)  # as bits
# The two sides of an exchange
HERE = cython.declare(cython.int, 0)
THERE = cython.declare(cython.int, 1)


@cython.final
@cython.cclass
class Mover:
    """Proposes random moves. In each, the first few `ranks` go from `origins` to `targets`."""

    ranks = cython.declare(Ints, visibility="readonly")
    origins = cython.declare(Ints, visibility="readonly")
    targets = cython.declare(Ints, visibility="readonly")
    moved_count: cython.int
    menu: Any = cython.declare(object, visibility="readonly")
    tickets: Ints
    shapes: IntTable  # a row for each, with the fields of `Shape`
    last_shape = cython.declare(Ints, visibility="readonly")  # its one entry has that row's number
    last_work = cython.declare(Ints, visibility="readonly")  # the members visited to draw the move
    # For each rank, how much it slows the job, added to those before it. The annealer writes this.
    strain_so_far = cython.declare(Reals, visibility="readonly")
    random_state: cython.ulonglong
    rule_check: Any  # None if pins are the only rules
    # The placement, with the last move made
    device_of: Ints
    rank_on: Ints  # -1 on an empty device
    loose_ranks: Ints  # those without a pin
    # For each device
    kind: Ints  # -1 if it has a pin
    swapped_in: Ints  # the number of the last move that it took part in
    listed_in: Ints  # the number of the last move that put it on a side
    move_number: cython.int
    # The devices without a pin in the tree's order, and for [level, device] a span of that row
    row: Ints
    node_start: IntTable
    node_size: IntTable
    # The devices that an exchange has gathered on each side
    sides: IntTable
    side_length: Ints
    # The members of the traffic's groups in a row, and then those of the kept groups. An entry is a
    # position in that row.
    members: Ints
    member_starts: Ints  # each group's first entry
    group_of_entry: Ints
    phase_of_group: Ints  # the kept groups have one of their own, after the others
    phase_bits: Ints  # of each group; a kept group counts as in every phase
    followed_in: Ints  # for each group, the last part that was gathered along it
    part_number: cython.int
    entries: Ints  # those of each rank in turn
    entry_starts: Ints
    successor: IntTable  # [phase, rank]: the next member of its group, or -1

    def __init__(self, problem: Problem, kind: Any, seed: int, keeps_hosts: bool = False) -> None:
        """`kind` has a label for each device. Only devices of the same kind swap contents."""
        traffic, tree, rules = problem.traffic, problem.tree, problem.rules
        self.ranks, self.origins, self.targets = np.zeros((3, len(tree)), np.int32)
        self.strain_so_far = np.zeros(traffic.world_size)
        # The factor spreads near seeds far apart, and xorshift must not start from 0.
        self.random_state = (seed * 0x9E3779B97F4A7C15 + 1) % (1 << 64) | 1

        if len(rules.kept) or rules.contiguous:
            self.rule_check = RuleCheck(tree, rules, self.ranks, self.origins)
        self.loose_ranks = ints(np.flatnonzero(rules.pins < 0))
        has_pin = np.isin(np.arange(len(tree)), rules.pins)
        self.kind = ints(np.where(has_pin, -1, kind))
        self.swapped_in, self.listed_in = np.zeros((2, len(tree)), np.int32)
        self.row, self.node_start, self.node_size = nodes_of(tree, has_pin)
        self.sides, self.side_length = np.zeros((2, len(tree)), np.int32), np.zeros(2, np.int32)

        self.menu = Menu(problem, len(self.node_size), keeps_hosts)
        self.tickets, self.shapes = self.menu.tickets, ints(self.menu.shapes)
        self.last_shape, self.last_work = np.zeros((2, 1), np.int32)

        groups = Groups.joined([traffic.groups, rules.kept])
        self.members, self.member_starts = groups.members, groups.starts
        self.group_of_entry = groups.owner
        phase = ints(np.append(traffic.phase, np.full(len(rules.kept), traffic.phase_count)))
        self.phase_of_group = phase
        self.phase_bits = ints(np.append(1 << traffic.phase, np.full(len(rules.kept), ALL_PHASES)))
        self.followed_in = np.zeros(len(groups), np.int32)
        entries_of_rank = Groups.by_label(groups.members, traffic.world_size)
        self.entries, self.entry_starts = entries_of_rank.members, entries_of_rank.starts
        is_pair = np.append(traffic.pattern == Pattern.PAIR, np.zeros(len(rules.kept), bool))
        self.successor = successors(groups, phase, is_pair, traffic.world_size)

    def begin(self, device_of: Any) -> None:
        """Start from a placement that follows the rules."""
        rank_on = np.full(len(self.kind), -1, np.int32)
        rank_on[device_of] = np.arange(len(device_of))
        self.device_of, self.rank_on = device_of.copy(), rank_on
        if self.rule_check is not None:
            self.rule_check.begin(self.device_of, self.rank_on)
        self.moved_count = self.move_number = self.part_number = 0
        self.swapped_in[:] = 0
        self.listed_in[:] = 0
        self.followed_in[:] = 0

    def propose(self, keep_last: cython.bint) -> cython.int:
        """Keep or undo the last move, and make another. Returns how many ranks it moves, if any."""
        if not keep_last:
            self._undo()
        self.moved_count = self.last_work[0] = 0
        self.move_number += 1
        self.last_shape[0] = self.tickets[self._random_below(len(self.tickets))]
        self._draw_move(self.last_shape[0])
        self._make()
        has_rules: cython.bint = self.rule_check is not None
        if has_rules and self.moved_count and not self.rule_check.allows(self.moved_count):
            self._undo()
            self.moved_count = 0
        return self.moved_count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _draw_move(self, shape: cython.int) -> Void:
        """Fill `ranks`, `origins` and `targets`."""
        kind, scope = self.shapes[shape, 0], self.shapes[shape, 1]
        is_near_partner, level = self.shapes[shape, 2], self.shapes[shape, 3]
        phases = self.shapes[shape, 4]
        rank = self._strained_rank()
        source = self.device_of[rank]
        has_groups: cython.bint = self.entry_starts[rank + 1] > self.entry_starts[rank]

        centre = source
        if is_near_partner and has_groups:
            centre = self._device_of_far_partner(rank, max(scope, level))
        if not self.node_size[scope, centre]:
            return
        place = self.node_start[scope, centre] + self._random_below(self.node_size[scope, centre])
        target = self.row[place]

        if kind == NODES:
            self._swap_nodes(source, target, level)
        elif kind == PARTS:
            self._swap_parts(source, target, centre, level, phases)
        elif kind == BORDER:
            self._move_border(rank, target, level)
        elif kind == RUNS and has_groups:
            self._swap_runs(rank, place, self.group_of_entry[self._random_entry(rank)])
        else:
            self._swap(source, target)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _strained_rank(self) -> cython.int:
        """Half of the time any rank that may move, and otherwise one by its share of the strain."""
        low: cython.int = 0
        high: cython.int = len(self.strain_so_far) - 1
        if self.strain_so_far[high] <= 0 or self._random_below(2):
            rank: cython.int = self.loose_ranks[self._random_below(len(self.loose_ranks))]
            return rank
        drawn: cython.double = self.strain_so_far[high] * self._random_below(1 << 30) / (1 << 30)
        while low < high:
            middle = (low + high) // 2
            if self.strain_so_far[middle] > drawn:
                high = middle
            else:
                low = middle + 1
        return low

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _random_entry(self, rank: cython.int) -> cython.int:
        """The rank's entry in one of its groups."""
        first, end = self.entry_starts[rank], self.entry_starts[rank + 1]
        entry: cython.int = self.entries[first + self._random_below(end - first)]
        return entry

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _device_of_far_partner(self, rank: cython.int, level: cython.int) -> cython.int:
        """That of a member of one of the rank's groups, in another node if one is soon found."""
        device: cython.int = 0
        for _ in range(PARTNER_TRIES):
            own_entry = self._random_entry(rank)
            group = self.group_of_entry[own_entry]
            first, end = self.member_starts[group], self.member_starts[group + 1]
            entry = first + self._random_below(end - first - 1)
            if entry >= own_entry and entry + 1 < end:
                entry += 1
            device = self.device_of[self.members[entry]]
            if not self._share_node(device, self.device_of[rank], level):
                break
        return device

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _share_node(self, one: cython.int, other: cython.int, level: cython.int) -> cython.bint:
        same_start: cython.bint = self.node_start[level, one] == self.node_start[level, other]
        return same_start and self.node_size[level, one] == self.node_size[level, other]

    @cython.cfunc
    @cython.exceptval(check=False)
    def _swap_nodes(self, source: cython.int, target: cython.int, level: cython.int) -> Void:
        """Swap the nodes around two devices, as far as the smaller one goes."""
        if self.node_size[level, source] > LARGEST_NODE or self._share_node(source, target, level):
            return
        are_unequal: cython.bint = self.node_size[level, source] != self.node_size[level, target]
        self._list_node(HERE, source, level, are_unequal)
        self._list_node(THERE, target, level, are_unequal)
        self._swap_sides()

    @cython.cfunc
    @cython.exceptval(check=False)
    def _list_node(
        self, side: cython.int, device: cython.int, level: cython.int, empty_last: cython.bint
    ) -> Void:
        self.side_length[side] = 0
        first = self.node_start[level, device]
        end = first + self.node_size[level, device]
        if empty_last:
            for place in range(first, end):
                if self.rank_on[self.row[place]] >= 0:
                    self._list(side, self.row[place])
        for place in range(first, end):
            self._list(side, self.row[place])

    @cython.cfunc
    @cython.exceptval(check=False)
    def _swap_parts(
        self,
        source: cython.int,
        target: cython.int,
        partner: cython.int,
        level: cython.int,
        phases: cython.int,
    ) -> Void:
        """Swap whole parts between two nodes, adding one to the shorter side until both match.

        The part on the device `partner` stays, so that the rank's part can join it.
        """
        source_size, target_size = self.node_size[level, source], self.node_size[level, target]
        if source_size > LARGEST_NODE or self._share_node(source, target, level):
            return
        self.side_length[HERE] = self.side_length[THERE] = 0
        if self._share_node(partner, target, level):
            # Listed and then dropped, it cannot be listed again in this move.
            self._list_part(THERE, partner, level, phases)
            self.side_length[THERE] = 0
        self._list_part(HERE, source, level, phases)

        # Each side goes once around its node, from a random place.
        source_turn, target_turn = self._random_below(source_size), self._random_below(target_size)
        source_end, target_end = source_turn + source_size, target_turn + target_size
        while self.side_length[HERE] != self.side_length[THERE]:
            if self.side_length[HERE] < self.side_length[THERE]:
                if source_turn == source_end:
                    return
                place = self.node_start[level, source] + source_turn % source_size
                self._list_part(HERE, self.row[place], level, phases)
                source_turn += 1
            else:
                if target_turn == target_end:
                    return
                place = self.node_start[level, target] + target_turn % target_size
                self._list_part(THERE, self.row[place], level, phases)
                target_turn += 1
        self._swap_sides()

    @cython.cfunc
    @cython.exceptval(check=False)
    def _list_part(
        self, side: cython.int, device: cython.int, level: cython.int, phases: cython.int
    ) -> Void:
        """List a device, and those of its node that the groups of `phases` connect it to."""
        self.part_number += 1
        visited = self.side_length[side]
        self._list(side, device)
        while visited < self.side_length[side]:
            rank = self.rank_on[self.sides[side, visited]]
            visited += 1
            if rank < 0:
                continue
            for own in range(self.entry_starts[rank], self.entry_starts[rank + 1]):
                group = self.group_of_entry[self.entries[own]]
                if self.phase_bits[group] & phases and self.followed_in[group] != self.part_number:
                    self.followed_in[group] = self.part_number
                    self.last_work[0] += self.member_starts[group + 1] - self.member_starts[group]
                    for entry in range(self.member_starts[group], self.member_starts[group + 1]):
                        other = self.device_of[self.members[entry]]
                        if self._share_node(other, device, level):
                            self._list(side, other)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _move_border(self, rank: cython.int, target: cython.int, level: cython.int) -> Void:
        """Move the ranks from `rank` to one end of its host's, onto empty devices.

        Three times in four they try the host of the next rank, and otherwise that of `target`.
        That one also takes them if the first has no room.
        """
        source = self.device_of[rank]
        step: cython.int = 1 if self._random_below(2) else -1
        self.side_length[HERE] = 0
        while 0 <= rank < len(self.device_of):
            if not self._share_node(self.device_of[rank], source, level):
                break
            self._list(HERE, self.device_of[rank])
            rank += step
        self.side_length[THERE] = 0
        if 0 <= rank < len(self.device_of) and self._random_below(4):
            self._list_empty(self.device_of[rank], level)
        if self.side_length[THERE] < self.side_length[HERE]:
            self.side_length[THERE] = 0
            self._list_empty(target, level)
        if self.side_length[THERE] >= self.side_length[HERE]:
            self._swap_sides()

    @cython.cfunc
    @cython.exceptval(check=False)
    def _list_empty(self, device: cython.int, level: cython.int) -> Void:
        first = self.node_start[level, device]
        for place in range(first, first + self.node_size[level, device]):
            if self.rank_on[self.row[place]] < 0:
                self._list(THERE, self.row[place])

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _list(self, side: cython.int, device: cython.int) -> Void:
        """Put a device on a side, unless it has a pin or this move has listed it before."""
        if self.listed_in[device] != self.move_number and self.kind[device] >= 0:
            self.listed_in[device] = self.move_number
            self.sides[side, self.side_length[side]] = device
            self.side_length[side] += 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _swap_sides(self) -> Void:
        for i in range(min(self.side_length[HERE], self.side_length[THERE])):
            self._swap(self.sides[HERE, i], self.sides[THERE, i])

    @cython.cfunc
    @cython.exceptval(check=False)
    def _swap_runs(self, rank: cython.int, place: cython.int, group: cython.int) -> Void:
        """Swap `rank` and those after it in `group` with the run that begins at `place` of the row.

        That run follows the same phase from rank to rank. Where it cannot, it goes along the row.
        """
        phase = self.phase_of_group[group]
        target: cython.int = self.row[place]
        displaced: cython.int
        for _ in range(self._random_run_length(group)):
            if rank < 0 or not self._swap(self.device_of[rank], target):
                return
            rank = self.successor[phase, rank]
            displaced = self.rank_on[target]
            if displaced >= 0 and self.successor[phase, displaced] >= 0:
                target = self.device_of[self.successor[phase, displaced]]
            else:
                place = (place + 1) % len(self.row)
                target = self.row[place]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _random_run_length(self, group: cython.int) -> cython.int:
        """Half of the time the whole group. Otherwise from 2 to 8, the short ones more often."""
        size: cython.int = self.member_starts[group + 1] - self.member_starts[group]
        if size > 2 and self._random_below(2) == 1:
            return size if size <= LONGEST_RUN else 2
        return 2 + self._random_below(1 + self._random_below(7))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _swap(self, one: cython.int, other: cython.int) -> cython.bint:
        """Add the swap of two devices' contents to the move. Returns whether that was possible."""
        if one == other or self.kind[one] != self.kind[other] or self.kind[one] < 0:
            return False
        if self.swapped_in[one] == self.move_number or self.swapped_in[other] == self.move_number:
            return False
        self._send(one, other)
        self._send(other, one)
        return True

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _send(self, origin: cython.int, target: cython.int) -> Void:
        self.swapped_in[origin] = self.move_number
        if self.rank_on[origin] >= 0:
            self.ranks[self.moved_count] = self.rank_on[origin]
            self.origins[self.moved_count] = origin
            self.targets[self.moved_count] = target
            self.moved_count += 1

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _make(self) -> Void:
        for i in range(self.moved_count):
            self.rank_on[self.origins[i]] = -1
        for i in range(self.moved_count):
            self.rank_on[self.targets[i]] = self.ranks[i]
            self.device_of[self.ranks[i]] = self.targets[i]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _undo(self) -> Void:
        for i in range(self.moved_count):
            self.rank_on[self.targets[i]] = -1
        for i in range(self.moved_count):
            self.rank_on[self.origins[i]] = self.ranks[i]
            self.device_of[self.ranks[i]] = self.origins[i]

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _random_below(self, end: cython.int) -> cython.int:
        """A random number from 0 up to `end`, by a 64-bit xorshift generator."""
        self.random_state ^= self.random_state << 13
        self.random_state ^= self.random_state >> 7
        self.random_state ^= self.random_state << 17
        # Its upper half, taken as a fraction of 2**32, scales `end`.
        number: cython.int = ((self.random_state >> 32) * end) >> 32
        return number
