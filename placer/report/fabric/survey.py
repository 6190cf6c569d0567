"""The shape of a fabric, worked out from its cables: units, rails, tiers, pods and planes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, reduce
from itertools import groupby
from operator import or_
from typing import NamedTuple

from placer.cluster import Cluster
from placer.cluster.parts import Trunk
from placer.report.fabric.twins import islands, twin_groups
from placer.report.fabric.units import hosts_alike, rails_of_leaves, units_of

_TOP = ""  # what joins the switches that have an uplink and no parent


class Bundle(NamedTuple):
    """The cables between two switches: how many there are at each rate, the fastest first."""

    rates: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    cables: int = 0
    bandwidth: float = 0

    @classmethod
    def of(cls, count_at_rate: dict[float, int]) -> Bundle:
        rates = tuple(sorted(count_at_rate, reverse=True))
        counts = tuple(count_at_rate[rate] for rate in rates)
        return cls(rates, counts, sum(counts), sum(rate * count_at_rate[rate] for rate in rates))

    @classmethod
    def sum(cls, bundles: Iterable[Bundle]) -> Bundle:
        count_at_rate: Counter[float] = Counter()
        for bundle, copies in Counter(bundles).items():
            for rate, count in zip(bundle.rates, bundle.counts, strict=True):
                count_at_rate[rate] += count * copies
        return cls.of(count_at_rate)


Bundles = dict[str, Bundle]  # by the switch at the far end


class Survey:
    """Only the switches that join hosts count. The others, as for management, are `idle`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.hosts = hosts_alike(cluster)
        self.units = units_of(self.hosts)
        self.rail_of_leaf = rails_of_leaves(self.units)
        # One link of a known or an assumed rate, as in a tree, by the switch below it.
        self.uplinks = {name: rate for name, rate in cluster.uplinks().items() if rate < math.inf}
        self._parent = {switch.name: switch.parent or _TOP for switch in cluster.switches}

        self._from_hosts = self._bandwidth_from_hosts()  # by leaf
        parents, peers = _trunks(cluster)
        self.tier_of = self._tiers(parents, peers)  # leaves are tier 1
        self.parents = self._among_those_that_count(parents)
        self.peers = self._among_those_that_count(peers)  # listed at both ends
        self.idle = [
            switch.name
            for switch in cluster.switches
            if switch.name not in self.tier_of and not switch.nvlink
        ]

    @cached_property
    def tiers(self) -> dict[int, list[str]]:
        """The switches of each tier, from the leaves up."""
        tiers = defaultdict(list)
        for name, tier in self.tier_of.items():
            tiers[tier].append(name)
        return dict(sorted(tiers.items()))

    @cached_property
    def below(self) -> dict[str, float]:
        """The bytes per second that can reach each switch from hosts and from the tier below."""
        below: dict[str, float] = defaultdict(float)
        for name in self.tier_of:
            below[name] += self._from_hosts.get(name, 0)
            for parent, bundle in self.parents[name].items():
                below[parent] += bundle.bandwidth
            below[self._parent[name]] += self.uplinks.get(name, 0)
        return below

    @cached_property
    def twins(self) -> list[list[str]]:
        """The switches that have parents, in groups that were meant to have the same."""
        return [
            group
            for names in self.tiers.values()
            for group in twin_groups({n: list(self.parents[n]) for n in names if self.parents[n]})
        ]

    @cached_property
    def plane_count(self) -> int:
        """How many networks with no cable between them a unit hangs from, at most."""
        plane_of = islands([name, *self._above(name), *self.peers[name]] for name in self.tier_of)
        planes = (
            {plane_of[leaf] for leaves in unit.leaves for leaf in leaves} for unit in self.units
        )
        return max(map(len, planes), default=0)

    @cached_property
    def pod_sizes(self) -> list[int]:
        """How many units there are in each set of them that the second tier joins."""
        units = [[leaf for leaves in unit.leaves for leaf in leaves] for unit in self.units]
        siblings = [group for group in self.twins if self.tier_of[group[0]] == 1]
        with_parent = [name for name in self.uplinks if self.tier_of.get(name) == 1]
        pod_of = islands([*units, *siblings, *([n, self._parent[n]] for n in with_parent)])
        used = (own for own, unit in zip(units, self.units, strict=True) if unit.usable_names)
        return list(Counter(pod_of[leaves[0]] for leaves in used).values())

    @cached_property
    def in_use(self) -> set[str]:
        """The leaves that usable hosts hang from, and all that is above or beside those."""
        used = (alike for alike in self.hosts if alike.usable_names)
        in_use = {leaf for alike in used for port in alike.ports for leaf in port.leaves}
        for names in self.tiers.values():
            for name in in_use.intersection(names):
                in_use.update(self._above(name))
        return in_use

    def _above(self, name: str) -> list[str]:
        return [self._parent[name]] if name in self.uplinks else list(self.parents[name])

    def _bandwidth_from_hosts(self) -> dict[str, float]:
        """A NIC with several cables divides its rate among them."""
        bandwidth: dict[str, float] = defaultdict(float)
        for alike in self.hosts:
            for port in alike.ports:
                for leaf, rate in zip(port.leaves, port.rates, strict=True):
                    share = min(1, port.nic.bandwidth / sum(port.rates))
                    bandwidth[leaf] += share * rate * len(alike.hosts)
        return bandwidth

    def _tiers(self, parents: dict[str, Bundles], peers: dict[str, Bundles]) -> dict[str, int]:
        """A switch counts if it joins more leaves than any child, or leads to one that does."""
        switches = self.cluster.switches_top_down()
        # The leaves below each switch, a bit for each.
        reach = defaultdict(int, {leaf: 1 << bit for bit, leaf in enumerate(self._from_hosts)})
        widest_child: dict[str, int] = defaultdict(int)
        tier_of = dict.fromkeys(self._from_hosts, 1)
        # Switches with the same parents mostly follow each other, and count as one here.
        for _, run in groupby(reversed(switches), lambda each: (each.parent, id(each.parents))):
            siblings = [switch for switch in run if reach[switch.name]]
            if not siblings:
                continue
            leaves = reduce(or_, (reach[switch.name] for switch in siblings))
            width = max(reach[switch.name].bit_count() for switch in siblings)
            next_tier = 1 + max(tier_of[switch.name] for switch in siblings)
            for parent in siblings[0].parent_names():
                reach[parent] |= leaves
                widest_child[parent] = max(widest_child[parent], width)
                tier_of[parent] = max(tier_of.get(parent, 0), next_tier)

        counting = set(self._from_hosts)
        for switch in switches:
            name, leaves = switch.name, reach[switch.name]
            joins = leaves.bit_count() > widest_child[name]
            leads_up = name in self.uplinks or not counting.isdisjoint(parents[name])
            leads_across = any(reach[peer] & ~leaves for peer in peers[name])
            if leaves and (joins or leads_up or leads_across):
                counting.add(name)
        names = (switch.name for switch in self.cluster.switches)
        return {name: tier_of[name] for name in names if name in counting}

    def _among_those_that_count(self, bundles_of: dict[str, Bundles]) -> dict[str, Bundles]:
        def counting(bundles: Bundles) -> Bundles:
            if bundles.keys() <= self.tier_of.keys():
                return bundles
            return {far: bundle for far, bundle in bundles.items() if far in self.tier_of}

        return {name: counting(bundles_of[name]) for name in self.tier_of}


def _trunks(cluster: Cluster) -> tuple[dict[str, Bundles], dict[str, Bundles]]:
    """Each switch's bundles to its parents, and those to its peers."""

    @cache
    def bundle_of(rate: float, cables: int) -> Bundle:
        return Bundle.of({rate: cables})

    def add(bundles: Bundles, far: str, trunk: Trunk) -> None:
        bundle = bundle_of(trunk.bandwidth, trunk.cables)
        bundles[far] = Bundle.sum([bundles[far], bundle]) if far in bundles else bundle

    parents: dict[str, Bundles] = defaultdict(dict)
    peers: dict[str, Bundles] = defaultdict(dict)
    shared: dict[int, Bundles] = {}  # most switches share their tuple of trunks with others
    for switch in cluster.switches:
        if id(switch.parents) not in shared:
            shared[id(switch.parents)] = {}
            for trunk in switch.parents:
                add(shared[id(switch.parents)], trunk.switch, trunk)
        parents[switch.name] = shared[id(switch.parents)]
        for trunk in switch.peers:
            add(peers[switch.name], trunk.switch, trunk)
            add(peers[trunk.switch], switch.name, trunk)
    return parents, peers
