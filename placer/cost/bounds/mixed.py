"""What it costs a phase that the fastest devices are too few for all its ranks.

Whatever a rank gets comes through its own port or its NIC. One of the k ranks that get most is on a
device that is no faster than the k-th fastest.
"""

from __future__ import annotations

import numpy as np

from placer.core.arrays import Reals
from placer.cost.bounds.floors import Floors
from placer.cost.traffic import Pattern, Traffic, by_pattern
from placer.network.network import Network
from placer.network.wiring import Wiring

_MOST_PHASES = 8


def raised_by_slow_devices(floors: Floors, traffic: Traffic, network: Network) -> Reals:
    """The link time of each phase."""
    link_time = floors.link_time.copy()
    nic = network.per_device(lambda wiring, gpu: wiring.links[wiring.nic(gpu)].bandwidth)
    # On a routed host, the way to the NIC is through the port.
    rate = network.per_device(Wiring.reach) + np.where(network.devices.is_routed, 0, nic)
    if rate.min() == rate.max():
        return link_time
    fastest_first = np.sort(rate)[::-1][: traffic.world_size]

    # A member of a ring that is cut is alone in its part, or has half of a hop inside it at least.
    volumes = floors.volumes
    in_ring = np.minimum(volumes.uncut, np.minimum(volumes.outward, volumes.inside / 2))
    gets = by_pattern(traffic.pattern, in_ring, volumes.uncut, traffic.volume)
    for phase in traffic.heaviest_phases(_MOST_PHASES):
        groups, first = traffic.groups_in(phase), traffic.phase_starts[phase]
        of_member = gets[first + groups.owner]
        is_pair = traffic.pattern[first : first + len(groups)] == Pattern.PAIR
        of_member[groups.starts[:-1][is_pair]] = 0  # the senders
        most_first = np.sort(np.bincount(groups.members, of_member, traffic.world_size))[::-1]
        link_time[phase] = max(link_time[phase], (most_first / fastest_first).max())
    return link_time
