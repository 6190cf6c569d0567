"""Turning any placement into a near one that follows the rules.

Pinned ranks go to their devices first. If a rule is still broken, hosts are found for the ranks
that the rules bind, in three attempts of which each strays further from the wished placement:

1. as near to their wished hosts as the rules allow;
2. as tightly as they fit, with backtracking;
3. where bin packing puts them, which copes with nearly full hosts.

Last, each rank gets a device on its host: the wished one where it can.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, ints, occurrence
from placer.network.tree import Tree
from placer.search.constraints.pins import moved_to_pins
from placer.search.constraints.rules import Rules


class Reached(NamedTuple):
    rules: Rules
    device_of: Ints  # a placement that follows them


def enforce(rules: Rules, tree: Tree, wished: Ints) -> Ints | None:
    """A placement near `wished` that follows the rules, if one is found."""
    wished = moved_to_pins(rules.pins, tree, wished)
    if rules.allow(tree, wished):
        return wished
    from placer.search.constraints.backtracking import HostSearch  # few jobs get this far

    host_of_rank = HostSearch(rules, tree, wished, tight=False).run()
    if host_of_rank is None:
        host_of_rank = HostSearch(rules, tree, wished, tight=True).run()
    if host_of_rank is None:
        host_of_rank = HostSearch(rules, tree, wished, tight=False).run_after_bin_packing()
    if host_of_rank is None:
        return None
    return _seated(rules.pins, tree, host_of_rank, wished)


def within_reach(rules: Rules, tree: Tree, wished: Ints) -> Reached | None:
    """As `enforce`, but with higher limits for wide groups if they cannot all be met.

    A wide group's limit is what it would span on the largest nodes, and not all can have those.
    """
    device_of = enforce(rules, tree, wished)
    if device_of is not None:
        return Reached(rules, device_of)
    is_wide = rules.limit > 1
    if not is_wide.any():
        return None
    unlimited = replace(rules, limit=ints(np.where(is_wide, rules.kept.sizes, 1)))
    from placer.search.constraints.backtracking import HostSearch

    host_of_rank = HostSearch(unlimited, tree, wished, tight=True).run()
    if host_of_rank is None:
        return None
    device_of = _seated(rules.pins, tree, host_of_rank, wished)
    limit = np.maximum(rules.limit, rules.spans(tree, device_of))
    return Reached(replace(rules, limit=limit), device_of)


def _seated(pins: Ints, tree: Tree, host_of_rank: Ints, wished: Ints) -> Ints:
    """Devices for ranks on the given hosts (-1 is any); each keeps its wished one where it can."""
    device_of = pins.copy()
    is_free = np.ones(len(tree), bool)
    is_free[pins[pins >= 0]] = False
    takes_any_host = host_of_rank < 0
    wish_suits = (wished >= 0) & (takes_any_host | (tree.host[wished] == host_of_rank))

    # Ranks that need a certain host choose first.
    for has_turn in (~takes_any_host, takes_any_host):
        waiting = has_turn & (device_of < 0)
        stays = waiting & wish_suits & is_free[wished]
        device_of[stays] = wished[stays]
        is_free[wished[stays]] = False

        # The free devices are in the order of their hosts, so host -1 finds the very first.
        moves = waiting & ~stays
        free = np.flatnonzero(is_free)
        first_on_host = np.searchsorted(tree.host[free], host_of_rank[moves])
        device_of[moves] = free[first_on_host + occurrence(host_of_rank[moves])]
        is_free[device_of[moves]] = False
    return device_of
