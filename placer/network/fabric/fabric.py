"""A fabric and the devices on it, in three forms:

    exact      every trunk, with the shortest paths between any two NICs
    pooled     parallel switches as one, which makes a tree with a leaf for each rail
    flattened  the leaves of a unit as one too, so that each host hangs from one node

The first prices a placement. The others guide the search, which tries far too many for that.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from placer.core.arrays import Flags, Groups, Ints, Reals, different, ints, pair_labels, renumbered
from placer.network.backbone import Backbone
from placer.network.fabric.cabling import Attachment
from placer.network.fabric.graph import SwitchGraph
from placer.network.fabric.paths import Paths
from placer.network.fabric.pools import Pools
from placer.network.fabric.units import commonest, units_of

# A flow may cross a tenth of all bundles. Past these sizes, an irregular fabric is priced pooled.
MOST_EXACT_BUNDLES = 20_000
MOST_EXACT_LEAVES = 1024


@dataclass(frozen=True, eq=False)
class Fabric:
    graph: SwitchGraph
    attachments: Groups  # the switches of each
    shares: Reals  # for each entry of those
    # For each device
    attachment: Ints
    host: Ints
    domain: Ints

    @classmethod
    def of(
        cls,
        graph: SwitchGraph,
        attachments: Sequence[Attachment],
        attachment: Ints,
        host: Ints,
        domain: Ints,
    ) -> Fabric:
        switches = [[graph.number_of[name] for name, _ in each] for each in attachments]
        shares = np.array([share for each in attachments for _, share in each])
        fabric = cls(graph, Groups.of_lists(switches), shares, attachment, host, domain)
        if fabric._pools.are_joined(fabric._pool_of_attachment.tolist()):
            return fabric
        return replace(fabric, graph=graph.with_roots_joined())

    def of_devices(self, chosen: Ints) -> Fabric:
        return replace(
            self,
            attachment=self.attachment[chosen],
            host=self.host[chosen],
            domain=self.domain[chosen],
        )

    def with_uplinks_scaled(self, switches: Collection[str], factor: float) -> Fabric:
        return replace(self, graph=self.graph.with_uplinks_scaled(switches, factor))

    @cached_property
    def is_railed(self) -> bool:
        """Whether it matters by which of a domain's NICs a flow leaves."""
        return bool((commonest(self.attachment, self.domain) != self.attachment).any())

    @cached_property
    def is_regular(self) -> bool:
        """Whether the pooled form is exact."""
        sizes = self.attachments.sizes
        are_even = np.allclose(self.shares, np.repeat(1 / sizes, sizes))
        are_pools = all(map(self._pools.is_whole, self.attachments.to_lists()))
        return are_even and are_pools and self._pools.are_regular

    @property
    def is_too_large(self) -> bool:
        """Whether it is priced pooled, although that is not exact."""
        has_many_bundles = len(self.graph.bundles.lower) > MOST_EXACT_BUNDLES
        has_many_leaves = len(self.attachments) > MOST_EXACT_LEAVES
        return (has_many_bundles or has_many_leaves) and not self.is_regular

    @cached_property
    def exact(self) -> Backbone:
        if self.is_regular or self.is_too_large:
            return self.pooled
        bundles, names = self.graph.bundles, self.graph.names
        return Backbone(
            bandwidth=bundles.bandwidth,
            cables=bundles.cables,
            lower=[names[switch] for switch in bundles.lower.tolist()],
            upper=[names[switch] for switch in bundles.upper.tolist()],
            uplinks=np.zeros((len(self.attachment), 0), np.int32),
            paths=Paths(self.graph, self.attachments, self.shares),
        )

    @cached_property
    def pooled(self) -> Backbone:
        return self._pools.backbone(self._leaf)

    @cached_property
    def flattened(self) -> Backbone:
        """A unit's uplink is that of its weakest rail, once for each: rings wait for that one."""
        fine, coarse, coarse_of_fine = self._pools, self._unit_pools, self._unit_of_pool
        in_use = {pool for leaf in different(self._leaf).tolist() for pool in fine.path_to(leaf)}
        rails = ints([pool for pool in in_use if fine.bandwidth[pool]])
        weakest = coarse.bandwidth.copy()
        np.minimum.at(weakest, coarse_of_fine[rails], fine.bandwidth[rails])
        rail_count = np.bincount(coarse_of_fine[rails], minlength=len(weakest))
        bandwidth = np.minimum(weakest * np.maximum(rail_count, 1), coarse.bandwidth)
        return coarse.backbone(self._unit, bandwidth)

    def are_astray(self, rail: Ints) -> Flags:
        """For each device, whether its NIC hangs elsewhere than most on its rail in its unit."""
        usual = commonest(self.attachment, renumbered(pair_labels(self._unit, rail)))
        return np.asarray(usual != self.attachment)

    @cached_property
    def _pools(self) -> Pools:
        return Pools(self.graph, self.attachments.to_lists())

    @property
    def _pool_of_attachment(self) -> Ints:
        first_switches = self.attachments.members[self.attachments.starts[:-1]]
        return self._pools.of_switch[first_switches]

    @cached_property
    def _leaf(self) -> Ints:
        """Each device's lowest pool."""
        return self._pool_of_attachment[self.attachment]

    @cached_property
    def _unit_pools(self) -> Pools:
        switch = self._pools.first_switch
        units = [switch[leaves].tolist() for leaves in units_of(self._leaf, self.host)]
        return Pools(self.graph, [*self.attachments.to_lists(), *units])

    @property
    def _unit_of_pool(self) -> Ints:
        """For each of `_pools`, the one of `_unit_pools` that has it."""
        return self._unit_pools.of_switch[self._pools.first_switch]

    @cached_property
    def _unit(self) -> Ints:
        """Of each device: the one that most of its domain's NICs hang from."""
        return commonest(self._unit_of_pool[self._leaf], self.domain)
