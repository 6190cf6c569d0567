"""The least time of each phase, if it had the best devices to itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from placer.core.arrays import Reals, pair_labels, summed
from placer.cost.bounds.pcie import Pcie
from placer.cost.bounds.tiers import Domains
from placer.cost.collectives.best_case import BestCase
from placer.cost.traffic import Pattern, Traffic, by_pattern

_NO_NIC = 1e-9  # the rate out of a cluster that has only one domain


class GroupVolumes(NamedTuple):
    """One entry of each array for each group."""

    uncut: Reals  # the least that a member sends if all are in one domain; 0 for pairs
    inside: Reals  # the least that its volume comes to on ports, if they are not
    outward: Reals  # the same on NICs
    across: Reals  # the same on the uplink of a switch that has some of its members


class Floors(NamedTuple):
    link_time: Reals  # of each phase
    link_time_if_cut: Reals  # if any one of its groups spans domains
    volumes: GroupVolumes

    def raised_to(self, link_time: Reals) -> Floors:
        return Floors(link_time, np.maximum(link_time, self.link_time_if_cut), self.volumes)


def floors_of(traffic: Traffic, domains: Domains, best_case: BestCase, pcie: Pcie | None) -> Floors:
    capacity, port = domains.capacity.max(), domains.port.max()
    nic = domains.nic.max() if domains.number.sum() > 1 else _NO_NIC
    size = traffic.groups.sizes
    loads = [best_case.loads(each) for each in traffic.workloads]
    whole, inside, outward, across = np.reshape(loads, (-1, 4))[traffic.workload].T
    if pcie:
        whole = whole * pcie.ring_slowdown(size)

    uncut_volume = traffic.volume * by_pattern(traffic.pattern, whole, size - 1, 0)
    if_whole = np.where(size <= capacity, uncut_volume / port, np.inf)
    # A cut group has a part of at most half its members, whose ports and NICs share a ring.
    half = np.minimum(size // 2, capacity)
    shared = np.where(half > 1, np.minimum(inside, outward) / (port + nic), 0)
    ring = np.maximum(outward / np.minimum(half * nic, domains.outward.max()), shared)
    all_to_all = outward * (size - half) / nic
    if_cut = traffic.volume * by_pattern(traffic.pattern, ring, all_to_all, 1 / nic)

    link_time = pcie.link_time(traffic) if pcie else np.zeros(traffic.phase_count)
    np.maximum.at(link_time, traffic.phase, np.minimum(if_cut, if_whole))
    least_if_cut = np.full(traffic.phase_count, np.inf)
    np.minimum.at(least_if_cut, traffic.phase, if_cut)
    link_time = np.maximum(link_time, _of_pairs(traffic, port, nic, least_if_cut))
    across = by_pattern(traffic.pattern, across, 1, 1)
    volumes = GroupVolumes(uncut_volume, *(traffic.volume * x for x in (inside, outward, across)))
    return Floors(link_time, least_if_cut, volumes).raised_to(link_time)


def _of_pairs(traffic: Traffic, port: float, nic: float, least_if_cut: Reals) -> Reals:
    """A rank's sends add up, on its port alone or with one at least on its NIC. So do receives."""
    link_time = np.zeros(traffic.phase_count)
    pairs = np.flatnonzero(traffic.pattern == Pattern.PAIR)
    for end in (0, 1):
        rank = traffic.groups.members[traffic.groups.starts[pairs] + end]
        first, total = summed(pair_labels(traffic.phase[pairs], rank), traffic.volume[pairs])
        phase = traffic.phase[pairs[first]]
        if_split = np.maximum(total / (port + nic), least_if_cut[phase])
        np.maximum.at(link_time, phase, np.minimum(total / port, if_split))
    return link_time
