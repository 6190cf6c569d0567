"""The least link time of phases in which a rank trades with many others, as in a halo exchange.

`neighbourhoods` is exact about one small domain. `cuts` is coarser, and holds for sets of any size.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, offsets, pair_labels, summed
from placer.cost.bounds.tiers import Domains, Switches
from placer.cost.traffic import Pattern, Traffic

_MOST_PHASES = 4
# For all of them together, in sends that are looked at
_NEIGHBOURHOOD_WORK = 4_000_000
_CUT_WORK = 6_000_000


def raised_by_sends(
    link_time: Reals, traffic: Traffic, domains: Domains, tiers: list[Switches], has_relays: bool
) -> Reals:
    """`link_time` has what is known of each phase. `has_relays` says that sends may change NICs."""
    link_time = link_time.copy()
    best_domain = domains.capacity.max(), domains.nic.max(), domains.outward.max()
    neighbourhood_work, cut_work = _NEIGHBOURHOOD_WORK, _CUT_WORK
    for phase in traffic.heaviest_phases(_MOST_PHASES):
        senders, receivers, volume = _sends(traffic, phase)
        most_partners = max(np.bincount(ranks).max(initial=0) for ranks in (senders, receivers))
        if most_partners < 2:
            continue
        # Imported only now, since most jobs have no such phase.
        from placer.cost.bounds.irregular.cuts import Cuts
        from placer.cost.bounds.irregular.neighbourhoods import Neighbourhoods

        for partners, bytes_of in _directions(senders, receivers, volume, traffic, has_relays):
            search = Neighbourhoods(partners, bytes_of, *best_domain)
            total = np.bincount(partners.owner, bytes_of, len(partners))
            busiest_first = ints(np.argsort(-total, kind="stable"))
            link_time[phase] = search.least_seconds(
                busiest_first, link_time[phase], neighbourhood_work
            )
            neighbourhood_work = search.work_left

        cuts = Cuts(senders, receivers, volume, cut_work)
        for tier in tiers:
            link_time[phase] = cuts.least_seconds(tier, link_time[phase])
        link_time[phase] = cuts.least_seconds(domains, link_time[phase])
        cut_work = cuts.work_left
    return link_time


def _sends(traffic: Traffic, phase: int) -> tuple[Ints, Ints, Reals]:
    """The sender, the receiver and the bytes of each of a phase's sends."""
    first, end = traffic.phase_starts[phase : phase + 2]
    is_send = (traffic.pattern[first:end] == Pattern.PAIR) & (traffic.volume[first:end] > 0)
    pairs = first + np.flatnonzero(is_send)
    entries, members = traffic.groups.starts[pairs], traffic.groups.members
    return members[entries], members[entries + 1], traffic.volume[pairs]


def _directions(
    senders: Ints, receivers: Ints, volume: Reals, traffic: Traffic, has_relays: bool
) -> Iterator[tuple[Groups, Reals]]:
    """Each rank's senders and their bytes, then its receivers if those say anything new.

    Where a send may leave by another member's NIC, only what ranks receive is sure.
    """
    incoming, bytes_in = _partners(receivers, senders, volume, traffic.world_size)
    yield incoming, bytes_in
    if not has_relays:
        outgoing, bytes_out = _partners(senders, receivers, volume, traffic.world_size)
        pairs = (incoming.starts, outgoing.starts), (incoming.members, outgoing.members)
        if not all(np.array_equal(*pair) for pair in (*pairs, (bytes_in, bytes_out))):
            yield outgoing, bytes_out


def _partners(ranks: Ints, partners: Ints, volume: Reals, count: int) -> tuple[Groups, Reals]:
    """For each rank its different partners, the heaviest first, and the bytes of each."""
    first, total = summed(pair_labels(ranks, partners), volume)
    order = np.lexsort((-total, ranks[first]))
    starts = offsets(np.bincount(ranks[first], minlength=count))
    return Groups(partners[first[order]], starts), total[order]
