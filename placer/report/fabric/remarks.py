"""What a row of the summary says of a fabric: the faulty cables at its link, and crossed rails."""

from collections.abc import Sequence

from placer.network.wiring import Link
from placer.placement import Placement
from placer.program import Op
from placer.report.fabric.crossings import Crossings, crossing_remark
from placer.report.fabric.limits import LinkFaults, fault_remarks


class Remarks:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._faults = LinkFaults(placement.network)
        self._crossings = Crossings(placement) if placement.network.is_railed else None

    def about(self, ops: Sequence[Op], busiest: int, link: Link) -> tuple[Link, list[str]]:
        """The ops' busiest link, by its own name where that matters, and the remarks."""
        remarks = fault_remarks(self._faults.at(busiest))
        if remarks or busiest >= self._placement.network.first_uplink:
            link = link._replace(medium=link.name)
        if self._crossings and (share := self._crossings.share(ops, self._placement.device_of)):
            remarks.append(crossing_remark(share))
        return link, remarks
