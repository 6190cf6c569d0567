"""The least link time of phases in which a rank trades with many others, as in a halo exchange."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, offsets, pair_labels, summed
from placer.cost.bounds.tiers import Domains
from placer.cost.traffic import Pattern, Traffic

_MOST_PHASES = 4
_MOST_WORK = 4_000_000  # for all of them, in sends that are looked at


def raised_by_sends(
    link_time: Reals, traffic: Traffic, domains: Domains, has_relays: bool
) -> Reals:
    """Where a send may leave by another member's NIC, only what ranks receive is sure."""
    link_time = link_time.copy()
    work_left = _MOST_WORK
    for phase in traffic.heaviest_phases(_MOST_PHASES):
        for senders, volume in _directions(traffic, phase, has_relays):
            from placer.cost.bounds.neighbourhoods import Neighbourhoods

            best = domains.capacity.max(), domains.nic.max(), domains.outward.max()
            search = Neighbourhoods(senders, volume, *best)
            total = np.bincount(senders.owner, volume, len(senders))
            busiest_first = ints(np.argsort(-total, kind="stable"))
            link_time[phase] = search.least_seconds(busiest_first, link_time[phase], work_left)
            work_left = search.work_left
    return link_time


def _directions(traffic: Traffic, phase: int, has_relays: bool) -> Iterator[tuple[Groups, Reals]]:
    """Each rank's senders and their bytes, then its receivers if those say anything new."""
    groups = np.arange(*traffic.phase_starts[phase : phase + 2])
    pairs = groups[(traffic.pattern[groups] == Pattern.PAIR) & (traffic.volume[groups] > 0)]
    firsts = traffic.groups.starts[pairs]
    senders, receivers = traffic.groups.members[firsts], traffic.groups.members[firsts + 1]
    known = None
    for ranks, partners in [(receivers, senders), (senders, receivers)][: 1 if has_relays else 2]:
        if np.bincount(ranks).max(initial=0) > 1:
            lists, volume = _partners(ranks, partners, traffic.volume[pairs], traffic.world_size)
            content = lists.starts.tobytes(), lists.members.tobytes(), volume.tobytes()
            if content != known:
                known = content
                yield lists, volume


def _partners(ranks: Ints, partners: Ints, volume: Reals, count: int) -> tuple[Groups, Reals]:
    """For each rank its different partners, the heaviest first, and the bytes of each."""
    first, total = summed(pair_labels(ranks, partners), volume)
    order = np.lexsort((-total, ranks[first]))
    starts = offsets(np.bincount(ranks[first], minlength=count))
    return Groups(partners[first[order]], starts), total[order]
