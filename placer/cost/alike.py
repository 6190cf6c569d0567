"""Telling when two placements give a phase the same loads. Compiled.

Groups that send alike may trade places, and inside one domain a group's members may too. So of the
40,320 placements of eight ranks on one host, only 105 differ for a phase of four all-reduces:

    ranks      0 1   2 3   4 5   6 7
    devices    0 1   2 3   4 5   6 7      has the same loads as
    devices    5 4   0 1   7 6   2 3
"""

from typing import Any

import cython
import numpy as np

from placer.core.arrays import Ints, likeness, ramps, renumbered
from placer.cost.ledger import Ledger
from placer.cost.traffic import Pattern


class Fingerprints:
    """Numbers of 64 bits that differ for different loads, except by a negligible chance."""

    def __init__(self, ledger: Ledger) -> None:
        traffic, network = ledger.traffic, ledger.network
        groups = traffic.groups
        self.device_of, self.phase_starts = ledger.device_of, traffic.phase_starts
        self.members, self.starts = groups.members, groups.starts

        kind = np.arange(len(groups))
        if not network.is_railed and not traffic.sends_before.any():  # else sends affect each other
            traits = traffic.phase, traffic.pattern, traffic.workload, renumbered(traffic.volume)
            kind = likeness(groups.sizes, traffic.heads, *(each[groups.owner] for each in traits))
        has_order = (traffic.pattern == Pattern.PAIR) | (np.ptp(network.devices.domain) > 0)
        place = np.where(has_order[groups.owner], ramps(groups.sizes), 0)

        self.of_device = _random_numbers(np.arange(len(network)), stream=0)
        self.of_place = _random_numbers(place, stream=1) | 1
        self.of_kind = _random_numbers(kind, stream=2)

    def of_phase(self, phase: cython.int) -> cython.ulonglong:
        """Under the ledger's placement. It is a sum, so the order of the groups does not count."""
        total: cython.ulonglong = 0
        for group in range(self.phase_starts[phase], self.phase_starts[phase + 1]):
            of_group: cython.ulonglong = self.of_kind[group]
            for entry in range(self.starts[group], self.starts[group + 1]):
                device = self.device_of[self.members[entry]]
                of_group += self.of_place[entry] * self.of_device[device]
            total += _scrambled(of_group)
        return total


def _random_numbers(labels: Ints, stream: int) -> Any:
    """The same number for the same label and stream."""
    numbers = [_scrambled(3 * label + stream + 1) for label in labels.tolist()]
    return np.array(numbers, np.ulonglong)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _scrambled(number: cython.ulonglong) -> cython.ulonglong:
    """Multiplying carries low bits up, and shifting brings high ones down."""
    odd: cython.ulonglong = 0x9E3779B97F4A7C15
    number *= odd
    number = (number ^ (number >> 32)) * odd
    return number ^ (number >> 29)
