r"""The tree that comes of taking parallel switches as one *pool*.

All the parents of a pool are one pool, so each has one uplink: all the cables that leave it.

    core0   core1                 core[0-1]
      |  \ /  |                    /     \
      |  / \  |                  s[0-1]  s[2-3]
    s0 s1   s2 s3        =>       / \     / \
    | X |   | X |                a   b   c   d
    a   b   c   d

If every switch of a pool is cabled like the others, traffic spreads evenly over them, and the tree
is exact. If not, it is what perfect routing could make of the cables.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from placer.core import hostlist
from placer.core.arrays import Flags, Groups, Ints, Reals, ints, pair_labels, renumbered
from placer.network.backbone import Backbone, uplink_table
from placer.network.fabric.graph import SwitchGraph

_LONGEST_NAME = 60  # of a pool that lists its switches
_NONE = -1


class Pools:
    """`together` lists sets of switches that must be in one pool."""

    def __init__(self, graph: SwitchGraph, together: Iterable[Sequence[int]]) -> None:
        self._graph = graph
        self.of_switch = _pool_of_each_switch(graph, together)
        self._members = Groups.by_label(self.of_switch)
        self.first_switch = self._members.members[self._members.starts[:-1]]  # of each pool
        bundles = graph.bundles
        self._lower, self._upper = self.of_switch[bundles.lower], self.of_switch[bundles.upper]
        leads_up = (self._lower != self._upper) & ~bundles.is_sideways
        self.parent = np.full(len(self._members), _NONE, np.int32)
        self.parent[self._lower[leads_up]] = self._upper[leads_up]

    @cached_property
    def bandwidth(self) -> Reals:
        """Of each pool's uplink, or 0 if it has none."""
        return self._leaving(self._graph.bundles.bandwidth)

    def path_to(self, pool: int) -> list[int]:
        """The pools from a root down to this one."""
        path = [pool]
        while self.parent[path[-1]] != _NONE:
            path.append(int(self.parent[path[-1]]))
        return path[::-1]

    def are_joined(self, pools: Iterable[int]) -> bool:
        """Whether there is a way between every two of these."""
        trees = _Sets(len(self._members))
        _, distinct = np.unique(pair_labels(self._lower, self._upper), return_index=True)
        for ends in np.stack((self._lower, self._upper), axis=1)[distinct].tolist():
            trees.join(ends)
        return len(set(map(trees.leader, pools))) <= 1

    def is_whole(self, switches: Sequence[int]) -> bool:
        """Whether these switches, which are in one pool, are all of it."""
        return bool(self._members.sizes[self.of_switch[switches[0]]] == len(switches))

    @cached_property
    def are_regular(self) -> bool:
        """Whether each switch has the same cables to each pool as the others of its own pool."""
        bundles = self._graph.bundles
        if bundles.is_sideways.any() or (self._lower == self._upper).any():
            return False
        _, first, bundles_down = np.unique(
            pair_labels(self._lower, bundles.upper), return_index=True, return_counts=True
        )
        child = self._lower[first]  # for each pair of a pool and one switch above it
        reaches_all = np.bincount(child)[child] == self._members.sizes[self.parent[child]]
        bundles_up = np.bincount(bundles.lower, minlength=len(self.of_switch))
        return (
            bool(reaches_all.all())
            and _is_even(self._lower, bundles.bandwidth)
            and _is_even(self.of_switch, bundles_up)
            and _is_even(child, bundles_down)
        )

    def backbone(self, pool_of_device: Ints, bandwidth: Reals | None = None) -> Backbone:
        """The tree, with `bandwidth` for each pool's uplink in place of its cables' own."""
        used, row_of_device = np.unique(pool_of_device, return_inverse=True)
        paths = [self.path_to(pool) for pool in used.tolist()]
        with_uplink = sorted({pool for path in paths for pool in path if self.bandwidth[pool]})
        link_of = {pool: 2 * bundle for bundle, pool in enumerate(with_uplink)}
        rows = [[link_of[pool] for pool in path if pool in link_of] for path in paths]
        return Backbone(
            bandwidth=(self.bandwidth if bandwidth is None else bandwidth)[ints(with_uplink)],
            cables=ints(self._leaving(self._graph.bundles.cables)[ints(with_uplink)]),
            lower=[self._name(pool) for pool in with_uplink],
            upper=[],
            uplinks=uplink_table(rows)[row_of_device],
            pooled=self._members.select(ints(with_uplink)),
        )

    def _leaving(self, figure: Reals | Ints) -> Reals:
        """For each pool, a sum over the bundles to its parent and to other pools' switches."""
        leaves: Flags = self._lower != self._upper
        sideways = leaves & self._graph.bundles.is_sideways
        count = len(self._members)
        upward = np.bincount(self._lower[leaves], figure[leaves], count)
        return (upward + np.bincount(self._upper[sideways], figure[sideways], count)).astype(float)

    def _name(self, pool: int) -> str:
        names: list[str] = [self._graph.names[switch] for switch in self._members[pool].tolist()]
        if len(names) == 1:
            return names[0]
        names.sort(key=hostlist.name_order)
        if max(map(len, names)) <= _LONGEST_NAME:
            listed = hostlist.fold(names)
            if len(listed) <= _LONGEST_NAME:
                return listed
        return f"{names[0]} and {len(names) - 1:,} more"


def _is_even(group: Ints, figure: Reals | Ints) -> bool:
    """Whether all entries of each group have the same figure."""
    example = np.zeros(group.max(initial=0) + 1)
    example[group] = figure
    return bool((example[group] == figure).all())


def _pool_of_each_switch(graph: SwitchGraph, together: Iterable[Sequence[int]]) -> Ints:
    sets = _Sets(len(graph.names))
    for switches in together:
        sets.join(switches)
    leads_up = ~graph.bundles.is_sideways
    lower, upper = graph.bundles.lower[leads_up], graph.bundles.upper[leads_up]
    while True:
        pool = sets.leaders()
        parents = _parents_of_pools(pool[lower], pool[upper])
        several = {tuple(each) for each in parents.values() if len(each) > 1}
        to_join = several or _circles(parents)
        if not to_join:
            return renumbered(pool)
        for pools in to_join:
            sets.join(pools)


def _parents_of_pools(lower: Ints, upper: Ints) -> dict[int, list[int]]:
    leaves = np.flatnonzero(lower != upper)
    distinct = leaves[np.unique(pair_labels(lower[leaves], upper[leaves]), return_index=True)[1]]
    children, starts = np.unique(lower[distinct], return_index=True)
    lists = Groups(upper[distinct], ints(np.append(starts, len(distinct)))).to_lists()
    return dict(zip(children.tolist(), lists, strict=True))


def _circles(parents: dict[int, list[int]]) -> set[tuple[int, ...]]:
    """Pools that are above each other, as comes of a trunk that skips a tier."""
    circles = set()
    walk_of: dict[int, int] = {}
    for start in parents:
        pool, walk = start, []
        while pool in parents and pool not in walk_of:
            walk_of[pool] = start
            walk.append(pool)
            pool = parents[pool][0]
        if walk_of.get(pool) == start:
            circles.add(tuple(walk[walk.index(pool) :]))
    return circles


class _Sets:
    """Disjoint sets of the numbers below `count`."""

    def __init__(self, count: int) -> None:
        self._above = list(range(count))

    def leader(self, member: int) -> int:
        above = self._above
        while above[member] != member:
            above[member] = above[above[member]]
            member = above[member]
        return member

    def leaders(self) -> Ints:
        return ints([self.leader(member) for member in range(len(self._above))])

    def join(self, members: Iterable[int]) -> None:
        leaders = set(map(self.leader, members))
        lowest = min(leaders)
        for leader in leaders:
            self._above[leader] = lowest
