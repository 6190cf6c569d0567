"""How much of a job's traffic changes rails, for which it must climb above the leaves.

The network itself is asked, so that its choice of NICs counts: the traffic is routed over a
stand-in that has one switch for each rail. All that reaches an uplink there has left its rail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from placer.core.arrays import Groups, Ints, different, ints
from placer.cost.lowering import traffic_of
from placer.cost.model import CostModel
from placer.network.backbone import Backbone
from placer.network.fabric.units import commonest
from placer.network.network import Network
from placer.placement import Placement
from placer.program import Op


class Crossings:
    """For a placement whose network has rails."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        devices = placement.network.devices
        # A miswired NIC is on the rail of its leaf.
        self._rail = commonest(devices.rail, devices.attachment)

    def share(self, ops: Sequence[Op], device_of: Ints) -> float:
        """Of the bytes that these ops send through NICs, the share that crosses rails."""
        program = self._placement.program
        if not any(self._may_cross(program.groups_of(op), device_of) for op in ops):
            return 0
        network, traffic = self._by_rail, traffic_of(program, ops)
        if not traffic.volume.any():
            return 0
        timer = CostModel(traffic, network, self._placement.model.rulebook).timer
        phases = range(traffic.phase_count)
        seconds = np.sum([timer.link_seconds(ints(device_of), phase) for phase in phases], axis=0)
        nics = different(network.devices.nic)
        sent = (seconds[nics] / network.seconds_per_byte[nics]).sum()
        crossed = seconds[network.first_uplink :: 2].sum()
        return min(float(crossed / sent), 1) if sent else 0

    def _may_cross(self, groups: Groups, device_of: Ints) -> bool:
        on_several_rails = groups.distinct(self._rail[device_of]) > 1
        domains = groups.distinct(self._placement.network.devices.domain[device_of])
        return bool((on_several_rails & (domains > 1)).any())

    @cached_property
    def _by_rail(self) -> Network:
        """Its uplinks carry a byte a second."""
        count = self._rail.max() + 1
        rails = Backbone(
            bandwidth=np.ones(count),
            cables=np.ones(count, np.int32),
            lower=[f"rail {rail}" for rail in range(count)],
            upper=[],
            uplinks=ints(2 * self._rail[:, np.newaxis]),
        )
        return replace(self._placement.network.on(rails), is_hashed=False)


def crossing_remark(share: float) -> str:
    return f"{percent(share)} of its bytes between hosts cross rails"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
