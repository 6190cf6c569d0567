"""Tables of what is near what, which the annealer's moves are drawn from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from placer.core.arrays import Flags, Groups, Ints, ints, offsets, ramps, run_lengths
from placer.network.tree import Tree


class Nodes(NamedTuple):
    """The tree's nodes, as spans of one row of all devices that have no pin.

    Level 0 is the whole cluster. Then come switches, domains, hosts and NICs, where they differ:

        row        0 1 4 5 2 3 6 7
        level 0   [               ]
        level 1   [       |       ]     device 6 has the start 4 and the size 4
        level 2   [   |   |   |   ]     device 6 has the start 6 and the size 2
    """

    row: Ints
    start: Ints  # [level, device]: where the device's node begins in the row
    size: Ints  # [level, device]


def nodes_of(tree: Tree, has_pin: Flags) -> Nodes:
    levels = [np.zeros(len(tree), np.int32), *tree.tiers]
    host_count, nic_count = len(set(tree.host.tolist())), len(set(tree.nic.tolist()))
    if host_count < nic_count < len(tree):
        levels.append(tree.nic)
    row = ints(np.lexsort(levels[::-1]))
    loose_before = offsets(ints(~has_pin[row]))
    start, size = np.empty((2, len(levels), len(tree)), np.int32)
    for level, node_of_device in enumerate(levels):
        sizes = run_lengths(node_of_device[row])
        starts = loose_before[offsets(sizes)]
        start[level, row] = np.repeat(starts[:-1], sizes)
        size[level, row] = np.repeat(np.diff(starts), sizes)
    return Nodes(row[~has_pin[row]], start, size)


def successors(groups: Groups, phase: Ints, is_pair: Flags, world_size: int) -> Ints:
    """[phase, rank]: the next member of the rank's group, or -1.

    After a group's last member comes its first, except in a pair, which sends only one way.
    """
    group = groups.owner  # like all below, for each member
    next_position = (ramps(groups.sizes) + 1) % groups.sizes[group]
    next_member = groups.members[groups.starts[group] + next_position]
    sends = (next_position > 0) | ~is_pair[group]
    table = np.full((phase.max(initial=0) + 1, world_size), -1, np.int32)
    table[phase[group[sends]], groups.members[sends]] = next_member[sends]
    return table
