"""Which ranks are to blame for the smooth time. The mover picks those more often."""

from __future__ import annotations

import numpy as np

from placer.core.arrays import Flags, Ints, Reals
from placer.cost.model import CostModel


class Strain:
    def __init__(self, model: CostModel, is_loose: Flags) -> None:
        self._phase_count, self._groups = model.traffic.phase_count, model.traffic.groups
        self._cable_count, self._cables_above = model.tree.cable_count, model.tree.cables_above
        self._is_loose = is_loose
        devices_below = np.bincount(self._cables_above.ravel(), minlength=self._cable_count + 1)
        self._share_of_cable = 1 / np.maximum(devices_below, 1)

    def of_ranks(self, of_cells: Reals, device_of: Ints) -> Reals:
        """A cable's strain is divided among the devices below it, and a group's among its members.

        `of_cells` has each cell's part in the smooth time. A pinned rank gets none.
        """
        link_cells = 2 * self._cable_count * self._phase_count
        of_links = of_cells[:link_cells].reshape(self._phase_count, -1).sum(axis=0)
        no_cable = 0.0  # stands last
        of_cables = np.append(of_links[::2] + of_links[1::2], no_cable) * self._share_of_cable
        strain = sum(of_cables[self._cables_above[device_of]].T, np.zeros(len(device_of)))
        if len(of_cells) > link_cells:
            groups = self._groups
            alone, latency = of_cells[link_cells:].reshape(2, -1)
            of_members = ((alone + latency) / groups.sizes)[groups.owner]
            strain += np.bincount(groups.members, of_members, len(device_of))
        return np.asarray(strain * self._is_loose)
