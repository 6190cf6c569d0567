"""The hard constraints on a placement, and the check that it follows them.

A group that is kept together must sit on one node: one host, or one domain. A group that is wider
than any node may span as few as could hold it, which is its limit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Flags, Groups, Ints, ints
from placer.network.tree import Tree
from placer.program import Program
from placer.search.constraints.pins import pins_of

LEVELS = ("host", "domain")  # at which a group can be kept together
HOST, DOMAIN = range(len(LEVELS))


class KeptFamilies(NamedTuple):
    """The kept groups, by how tightly they are kept."""

    on_one_host: Groups
    in_one_domain: Groups
    on_few_hosts: Groups
    in_few_domains: Groups


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """Pinned ranks, groups that stay together, and whether a host's ranks are consecutive."""

    pins: Ints  # each rank's device, or -1
    kept: Groups
    level: Ints  # for each kept group, HOST or DOMAIN
    limit: Ints  # for each kept group, the most hosts or domains that it may span
    contiguous: bool = False

    @classmethod
    def of(cls, program: Program, tree: Tree, contiguous: bool = False) -> Rules:
        families = [program.members(name) for name in program.keep_together]
        family_levels = ints([LEVELS.index(name) for name in program.keep_together.values()])
        kept = Groups.joined(families)
        level = np.repeat(family_levels, ints([len(family) for family in families]))
        limit = np.ones(len(kept), np.int32)
        for each in set(family_levels.tolist()):
            limit[level == each] = _fewest_nodes(kept.sizes[level == each], nodes(tree)[each])
        return cls(pins_of(program, tree), kept, level, limit, contiguous)

    @classmethod
    def only_pins(cls, pins: Ints) -> Rules:
        return cls(pins, kept=Groups.joined([]), level=ints([]), limit=ints([]))

    @property
    def has_pins(self) -> bool:
        return bool((self.pins >= 0).any())

    def with_pins(self, pins: Ints) -> Rules:
        return replace(self, pins=pins)

    def kept_families(self) -> KeptFamilies:
        def groups(level: int, has_limit: Flags) -> Groups:
            return self.kept.select(np.flatnonzero((self.level == level) & has_limit))

        return KeptFamilies(
            on_one_host=groups(HOST, self.limit == 1),
            in_one_domain=groups(DOMAIN, self.limit == 1),
            on_few_hosts=groups(HOST, self.limit > 1),
            in_few_domains=groups(DOMAIN, self.limit > 1),
        )

    def spans(self, tree: Tree, placements: Ints) -> Ints:
        """How many hosts or domains each kept group is on, for a placement or each row of many."""
        spans = np.zeros((*placements.shape[:-1], len(self.kept)), np.int32)
        for level, node_of_device in enumerate(nodes(tree)):
            groups = np.flatnonzero(self.level == level)
            if len(groups):
                spans[..., groups] = self.kept.select(groups).distinct(node_of_device[placements])
        return spans

    def allow(self, tree: Tree, placements: Ints) -> Flags:
        """Whether a placement, or each row of many, follows the rules."""
        allowed = ((self.pins < 0) | (placements == self.pins)).all(axis=-1)
        for level, (members, first_members) in self._on_one_node.items():
            node_of_rank = nodes(tree)[level].take(placements)
            are_together = node_of_rank.take(members, -1) == node_of_rank.take(first_members, -1)
            allowed &= are_together.all(axis=-1)
        if self.limit.max(initial=1) > 1:
            allowed &= (self.spans(tree, placements) <= self.limit).all(axis=-1)
        if self.contiguous:
            allowed &= is_consecutive(tree.host[placements])
        return np.asarray(allowed)

    @cached_property
    def _on_one_node(self) -> dict[int, tuple[Ints, Ints]]:
        """By level, the members of the groups whose limit is 1, each with its group's first."""
        families = self.kept_families()
        return {
            level: (groups.members, groups.members[groups.starts[groups.owner]])
            for level, groups in ((HOST, families.on_one_host), (DOMAIN, families.in_one_domain))
            if len(groups)
        }


def nodes(tree: Tree) -> list[Ints]:
    """For each of the LEVELS, each device's node."""
    return [tree.host, tree.domain]


def is_consecutive(host_of_rank: Ints) -> Flags:
    """For each row, whether every host holds consecutive ranks.

    That is so if the host changes no more often along the row than it would if the row were sorted.
    """
    changes = np.count_nonzero(np.diff(host_of_rank), axis=-1)
    fewest_changes = np.count_nonzero(np.diff(np.sort(host_of_rank)), axis=-1)
    return np.asarray(changes == fewest_changes)


def _fewest_nodes(group_sizes: Ints, node_of_device: Ints) -> Ints:
    """How many of the largest nodes it takes to hold each group."""
    largest_first = np.sort(np.bincount(node_of_device))[::-1]
    return 1 + np.searchsorted(np.cumsum(largest_first), group_sizes)
