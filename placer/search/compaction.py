"""Moving a placement, host by host, under the fewest switches where it is no slower.

On a large site many placements tie, and the search ends with the first. One under fewer switches
shares fewer links with other jobs, which the model cannot see. Switches count from the top: two
pods are worse than one, however many leaves that takes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, different, ints, offsets, run_lengths
from placer.cost.score import Score
from placer.search.problem import Problem

_ROUNDING = 1e-9
_MOST_WORK = 500_000  # the job's leaves times all leaves, with which the time of a choice grows

_Path = tuple[int, ...]  # a leaf's switch in each tier, from the top


class _Choice(NamedTuple):
    """Some of the leaves below a switch."""

    weight: int  # of all the switches that they need
    hosts: int
    leaves: int  # a bit for each


_NOTHING = _Choice(0, 0, 0)


def compacted(problem: Problem, found: Score, is_allowed: Callable[[Score], bool]) -> Score:
    """`found`, or the same on other hosts under fewer switches."""
    if not problem.tree.switch_tiers or problem.rules.has_pins:
        return found
    if len(problem.tree) == len(found.device_of):
        return found  # there are no other hosts
    site = _Site(problem, found.device_of)
    if not site.may_gain:
        return found
    best = found
    # Full leaves may overload their uplinks, so look for the most hosts per leaf that do not.
    fits, overloads = 0, site.largest_leaf + 1
    most_per_leaf = site.largest_leaf
    while fits < most_per_leaf:
        hosts = site.hosts_under_fewest_switches(most_per_leaf)
        if hosts is None:
            fits = most_per_leaf
        elif moved := _as_fast(problem, site.moves_to(hosts), found, is_allowed):
            best, fits = moved, most_per_leaf
        else:
            overloads = most_per_leaf
        most_per_leaf = (fits + overloads) // 2
    return best


def _as_fast(
    problem: Problem, placements: list[Ints], found: Score, is_allowed: Callable[[Score], bool]
) -> Score | None:
    lawful = (each for each in placements if problem.rules.allow(problem.tree, each))
    scores = [
        score
        for score in map(problem.score, lawful)
        if score.seconds <= found.seconds * (1 + _ROUNDING) and is_allowed(score)
    ]
    return problem.best_of(scores) if scores else None


class _Site:
    """The hosts that could each stand in for any host of a placement, by their leaves."""

    def __init__(self, problem: Problem, device_of: Ints) -> None:
        tree = problem.tree
        sizes = run_lengths(tree.host)
        self._first_device = offsets(sizes)[:-1]
        self._host_of_rank = np.repeat(np.arange(len(sizes)), sizes)[device_of]
        self._place_on_host = device_of - self._first_device[self._host_of_rank]
        used, first_rank = np.unique(self._host_of_rank, return_index=True)
        self._used = used[np.argsort(first_rank)]
        self._paths = np.stack([tier[self._first_device] for tier in tree.switch_tiers], axis=1)

        machine = tree.machine[self._first_device]
        can_stand_in = np.isin(machine, machine[used]) & (sizes > self._place_on_host.max())
        self._hosts_of_leaf: dict[_Path, list[int]] = defaultdict(list)
        for host in np.flatnonzero(can_stand_in).tolist():
            self._hosts_of_leaf[tuple(self._paths[host].tolist())].append(host)
        self.largest_leaf = max(map(len, self._hosts_of_leaf.values()))

        # A switch outweighs all those of the tiers below it together.
        depth = len(tree.switch_tiers)
        self._weights = [(len(sizes) + 1) ** (depth - 1 - tier) for tier in range(depth)]
        counts = [len(different(switches)) for switches in self._paths[used].T]
        self._weight_now = sum(map(int.__mul__, self._weights, counts))
        has_spares = np.count_nonzero(can_stand_in) > len(used)
        is_quick = counts[-1] * len(self._hosts_of_leaf) <= _MOST_WORK
        self.may_gain = counts[-1] > 1 and has_spares and is_quick

    def hosts_under_fewest_switches(self, most_per_leaf: int) -> Ints | None:
        """As many hosts as the placement has, leaf by leaf. None if they need no fewer switches."""
        leaves = [hosts[:most_per_leaf] for hosts in self._hosts_of_leaf.values()]
        paths = list(self._hosts_of_leaf)
        alone = {
            path: _Choice(0, len(leaves[number]), 1 << number) for number, path in enumerate(paths)
        }
        choice = self._choices(alone, tier=0)[-1]
        if choice.hosts < len(self._used):
            return None
        chosen = [number for number in range(len(leaves)) if choice.leaves >> number & 1]
        chosen.sort(key=lambda number: (paths[number][:-1], -len(leaves[number])))
        return ints([host for number in chosen for host in leaves[number]][: len(self._used)])

    def moves_to(self, hosts: Ints) -> list[Ints]:
        """The placement moved to `hosts` in two orders: that of its ranks, and of its leaves."""
        by_leaf = self._used[np.lexsort(self._paths[self._used].T[::-1])]
        placements = []
        for old_hosts in (self._used, by_leaf):
            new_host = np.zeros_like(self._first_device)
            new_host[old_hosts] = hosts
            first_device = self._first_device[new_host[self._host_of_rank]]
            placements.append(ints(first_device + self._place_on_host))
        return placements

    def _choices(self, leaves: dict[_Path, _Choice], tier: int) -> list[_Choice]:
        """The best choices among the leaves below one switch, whose children are in `tier`."""
        if tier == len(self._weights):
            return [_NOTHING, *leaves.values()]
        children: dict[int, dict[_Path, _Choice]] = defaultdict(dict)
        for path, leaf in leaves.items():
            children[path[tier]][path] = leaf
        best = [_NOTHING]
        for below in children.values():
            inside = self._choices(below, tier + 1)[1:]
            with_child = [
                _Choice(
                    old.weight + new.weight + self._weights[tier],
                    old.hosts + new.hosts,
                    old.leaves | new.leaves,
                )
                for old in best
                for new in inside
            ]
            best = self._worth_their_weight(best + with_child)
        return best

    def _worth_their_weight(self, choices: list[_Choice]) -> list[_Choice]:
        """Those with more hosts than any lighter one, up to the first that has enough."""
        kept: list[_Choice] = []
        for choice in sorted(choices, key=lambda choice: (choice.weight, -choice.hosts)):
            if choice.weight >= self._weight_now or (kept and kept[-1].hosts >= len(self._used)):
                break
            if not kept or choice.hosts > kept[-1].hosts:
                kept.append(choice)
        return kept
