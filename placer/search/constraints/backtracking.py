"""Finding hosts for the ranks that the rules bind, depth first.

A bundle is a set of ranks that must share a host. Bundles get hosts one by one, and where one fits
nowhere, the one before it tries its next host. With two hosts of four devices:

    bundles of 2, 1, 3 and 2      a: 2 1    b: 3      the last fits nowhere: take back 3, then 1
                                  a: 2 2    b: 1 3    done

A node is a host or a domain, whichever a group is kept together on. Its room is its free devices.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Flags, Groups, Ints
from placer.network.tree import Tree
from placer.search.constraints.binning import binned
from placer.search.constraints.bundles import bundles_of
from placer.search.constraints.rules import DOMAIN, HOST, Rules

_MOST_DEAD_ENDS = 5_000  # of a tight search


class _Level:
    """The hosts, or the domains, as they fill up."""

    def __init__(self, node_of_device: Ints, tree: Tree) -> None:
        self.room = np.bincount(node_of_device)
        self.largest = int(self.room.max())
        self.node_of_host = np.zeros(tree.host.max() + 1, int)
        self.node_of_host[tree.host] = node_of_device


class _KeptGroup:
    """A group that is kept together, as its bundles are placed."""

    def __init__(self, level: _Level, limit: int, size: int) -> None:
        self.level = level
        self.limit = limit  # the most nodes that it may span
        self.unplaced = size  # ranks
        self.bundles_on: Counter[int] = Counter()  # for each node that it is on

    def add(self, host: int, ranks: int) -> None:
        self.unplaced -= ranks
        self.bundles_on[int(self.level.node_of_host[host])] += 1

    def remove(self, host: int, ranks: int) -> None:
        self.unplaced += ranks
        node = int(self.level.node_of_host[host])
        self.bundles_on[node] -= 1
        if not self.bundles_on[node]:
            del self.bundles_on[node]

    def can_use(self, host: int) -> bool:
        """Whether its unplaced ranks may yet fit within its limit, if some go to this host."""
        nodes = {*self.bundles_on, int(self.level.node_of_host[host])}
        further_nodes = self.limit - len(nodes)
        room = sum(self.level.room[node] for node in nodes) + further_nodes * self.level.largest
        return further_nodes >= 0 and room >= self.unplaced


class _UntouchedHost(NamedTuple):
    """All that tells hosts apart while nothing is on them. If one fails, so will its equals."""

    room: int
    domain: int | None  # None if it is a whole domain by itself, and one of the largest


class HostSearch:
    """One search for hosts.

    A tight one fills nodes as exactly as it can, and backtracks. Any other stays near the hosts of
    the placement `wished`, and gives up at its first dead end.
    """

    def __init__(self, rules: Rules, tree: Tree, wished: Ints, tight: bool) -> None:
        self._contiguous = rules.contiguous
        self._tight = tight
        self._hosts = _Level(tree.host, tree)
        self._domains = _Level(tree.domain, tree)
        self._capacity = self._hosts.room.copy()
        self._spare = len(tree) - len(rules.pins)  # devices that may yet be left empty

        self._bundle_of_rank, self._order = bundles_of(rules)
        ranks = Groups.by_label(self._bundle_of_rank)
        first_ranks = ranks.members[ranks.starts[:-1]]
        # For each bundle
        self._size: list[int] = ranks.sizes.tolist()
        self._wished_host: list[int] = tree.host[wished[first_ranks]].tolist()
        self._ranks_in_group = self._count_ranks_in_groups(rules)
        self._pinned_hosts: dict[int, set[int]] = {}  # only for bundles with a pin
        for rank in np.flatnonzero(rules.pins >= 0):
            hosts = self._pinned_hosts.setdefault(int(self._bundle_of_rank[rank]), set())
            hosts.add(int(tree.host[rules.pins[rank]]))

        if not rules.contiguous:  # pinned bundles have no choice, so they go first
            self._order = list(dict.fromkeys([*self._pinned_hosts, *self._order]))
        self._chosen: list[int] = []  # the hosts of the first bundles in that order

    def run(self) -> Ints | None:
        """Each rank's host, or -1 for a rank that may go anywhere. None if no way is found."""
        dead_ends_left = _MOST_DEAD_ENDS if self._tight else 0
        hosts_tried = [0] * len(self._order)
        while len(self._chosen) < len(self._order):
            depth = len(self._chosen)
            untried = islice(self._hosts_for(self._order[depth]), hosts_tried[depth], None)
            host = next(untried, None)
            if host is not None:
                hosts_tried[depth] += 1
                self._place_next(host)
            elif self._chosen and dead_ends_left:
                dead_ends_left -= 1
                hosts_tried[depth] = 0
                self._take_back_last()
            else:
                return None
        host_of_bundle = np.full(len(self._size), -1)
        host_of_bundle[self._order] = self._chosen
        return host_of_bundle[self._bundle_of_rank]

    def run_after_bin_packing(self) -> Ints | None:
        """As `run`, but each bundle wishes for a host such that all wishes fit at once."""
        if self._contiguous:
            return None  # bin packing knows no order
        rooms = self._hosts.room.tolist()
        for bundle, pinned in self._pinned_hosts.items():
            rooms[min(pinned)] -= self._size[bundle]
        loose = [bundle for bundle in self._order if bundle not in self._pinned_hosts]
        hosts = binned([self._size[bundle] for bundle in loose], rooms)
        if not hosts:
            return None
        for bundle, host in zip(loose, hosts, strict=True):
            self._wished_host[bundle] = host
        return self.run()

    def _count_ranks_in_groups(self, rules: Rules) -> list[Counter[_KeptGroup]]:
        """For each bundle, how many of its ranks each kept group has."""
        levels = {HOST: self._hosts, DOMAIN: self._domains}
        rows = zip(
            rules.level.tolist(), rules.limit.tolist(), rules.kept.sizes.tolist(), strict=True
        )
        groups = [_KeptGroup(levels[level], limit, size) for level, limit, size in rows]
        counts: list[Counter[_KeptGroup]] = [Counter() for _ in self._size]
        bundle_of_member = self._bundle_of_rank[rules.kept.members].tolist()
        for bundle, group in zip(bundle_of_member, rules.kept.owner.tolist(), strict=True):
            counts[bundle][groups[group]] += 1
        return counts

    def _place_next(self, host: int) -> None:
        bundle = self._order[len(self._chosen)]
        self._spare -= self._room_lost_by(host)
        for level in (self._hosts, self._domains):
            level.room[level.node_of_host[host]] -= self._size[bundle]
        for group, ranks in self._ranks_in_group[bundle].items():
            group.add(host, ranks)
        self._chosen.append(host)

    def _take_back_last(self) -> None:
        host = self._chosen.pop()
        bundle = self._order[len(self._chosen)]
        self._spare += self._room_lost_by(host)
        for level in (self._hosts, self._domains):
            level.room[level.node_of_host[host]] += self._size[bundle]
        for group, ranks in self._ranks_in_group[bundle].items():
            group.remove(host, ranks)

    def _leaves_last_host(self, host: int) -> bool:
        return bool(self._chosen) and host != self._chosen[-1]

    def _room_lost_by(self, host: int) -> int:
        """With consecutive ranks on each host, going on to another leaves the last as it is."""
        if self._contiguous and self._leaves_last_host(host):
            return int(self._hosts.room[self._chosen[-1]])
        return 0

    def _hosts_for(self, bundle: int) -> Iterator[int]:
        """The hosts that a bundle may take, the most promising first."""
        if bundle in self._pinned_hosts:
            host, *other_hosts = self._pinned_hosts[bundle]
            if not other_hosts and self._fits(bundle, host):
                yield host
            return

        if self._contiguous and self._chosen and self._hosts.room[self._chosen[-1]] > self._spare:
            if self._fits(bundle, self._chosen[-1]):  # too much of it is empty to go on to another
                yield self._chosen[-1]
            return

        guesses = self._guesses(bundle)
        for host in guesses:
            if self._fits(bundle, host):
                yield host

        hosts_with_pins = set().union(*self._pinned_hosts.values())
        offered: set[_UntouchedHost] = set()
        for host in map(int, self._ranked_hosts(bundle)):
            if host in guesses:
                continue
            kind = None if host in hosts_with_pins else self._if_untouched(host)
            if kind not in offered and self._fits(bundle, host):
                if kind is not None:
                    offered.add(kind)
                yield host

    def _guesses(self, bundle: int) -> list[int]:
        """Hosts that are likely to do, found without weighing every host."""
        if self._tight:
            return self._chosen[-1:] if self._contiguous else []
        wished, size = self._wished_host[bundle], self._size[bundle]
        if self._hosts.room[wished] >= size:
            return [wished]
        has_room = self._hosts.room >= size
        next_with_room = wished + int(has_room[wished:].argmax())
        first_with_room = int(has_room.argmax())
        return list(dict.fromkeys([next_with_room, first_with_room]))

    def _ranked_hosts(self, bundle: int) -> Ints:
        """The hosts with room for a bundle, by how well they suit its groups, and then its wish.

        The group with the most ranks still to place has the first say. It prefers a node that it is
        on already, then one that holds all those ranks, then the one nearest to their number.
        """
        hosts = np.flatnonzero(self._hosts.room >= self._size[bundle])
        steps_from_wish = (hosts - self._wished_host[bundle]) % len(self._capacity)
        keys: list[Ints | Flags] = [steps_from_wish]  # the last key counts the most
        for group in sorted(self._ranks_in_group[bundle], key=lambda group: group.unplaced):
            nodes = group.level.node_of_host[hosts]
            if self._tight or group.limit > 1:
                surplus = group.level.room[nodes] - group.unplaced
                keys += [abs(surplus), surplus < 0]
            keys.append(~np.isin(nodes, list(group.bundles_on)))
        return hosts[np.lexsort(keys)]

    def _if_untouched(self, host: int) -> _UntouchedHost | None:
        room = self._hosts.room[host]
        if room < self._capacity[host]:
            return None
        domain = self._domains.node_of_host[host]
        is_whole_domain = room == self._domains.room[domain] == self._domains.largest
        return _UntouchedHost(room, None if is_whole_domain else domain)

    def _fits(self, bundle: int, host: int) -> bool:
        if self._hosts.room[host] < self._size[bundle]:
            return False
        if self._contiguous and not self._stays_consecutive(bundle, host):
            return False
        return all(group.can_use(host) for group in self._ranks_in_group[bundle])

    def _stays_consecutive(self, bundle: int, host: int) -> bool:
        """Whether the host's ranks stay consecutive, with its pinned ones still within reach."""
        room = self._hosts.room[host]
        if self._leaves_last_host(host):
            was_used_before = room < self._capacity[host]
            if was_used_before or self._room_lost_by(host) > self._spare:
                return False
        # Bundles are numbered in rank order here. All up to a pinned one must fit on its host.
        for later, hosts in self._pinned_hosts.items():
            if later > bundle and host in hosts and sum(self._size[bundle : later + 1]) > room:
                return False
        return True
