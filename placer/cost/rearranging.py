"""Pricing many placements, of which most only hand an earlier one's blocks to other domains.

    domains    a: 0 1 2 3    b: 4 5 6 7    c: idle       priced in full
               a: idle       b: 0 1 2 3    c: 4 5 6 7    priced on the uplinks alone

The tilings of a large mesh are such placements. They differ in the order of the hosts, and seldom
in what shares one.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from placer.core.arrays import Groups, Ints, ints, likeness, offsets, ramps, run_lengths
from placer.cost.between_domains import between_domains
from placer.cost.blocks import keeps_blocks
from placer.cost.model import CostModel
from placer.cost.score import Score
from placer.network.network import Network

_FEWEST_MEMBERS = 4096  # of all groups; a smaller job is priced in full about as quickly


class Rearranging:
    """`score` gives what the model's own does, except that it names no busiest link."""

    def __init__(self, model: CostModel, known: Score) -> None:
        """`known` is any placement that has been priced."""
        self._model = model
        self._is_worthwhile = model.is_flat and len(model.traffic.groups.members) >= _FEWEST_MEMBERS
        self._originals = [_Original(model, known)] if self._is_worthwhile else []

    def score(self, device_of: Ints) -> Score:
        if not self._is_worthwhile:
            return self._model.score(device_of)
        device_of = ints(device_of)
        for original in self._originals:
            if original.has_blocks_of(device_of, self._seat):
                return original.rearranged(device_of)
        score = self._model.score(device_of)
        self._originals.append(_Original(self._model, score))
        return score

    @cached_property
    def _seat(self) -> Ints:
        return _seats(self._model.network)


class _Original:
    """A placement that was priced in full. One rank of each block, its leader, stands for it."""

    def __init__(self, model: CostModel, score: Score) -> None:
        self._model, self._score = model, score
        self._domain = model.network.devices.domain
        domain_of_rank = self._domain.take(score.device_of)
        self._leader_of_domain = np.full(self._domain.max() + 1, -1, np.int32)
        self._leader_of_domain[domain_of_rank] = np.arange(len(domain_of_rank), dtype=np.int32)
        self._leader_of_rank = self._leader_of_domain.take(domain_of_rank)
        self._leaders = self._leader_of_domain[self._leader_of_domain >= 0]

    def has_blocks_of(self, device_of: Ints, seat: Ints) -> bool:
        old = self._score.device_of
        if not keeps_blocks(old, device_of, self._leader_of_rank, self._domain, seat):
            return False
        blocks_in_domain = np.bincount(self._domain_of_block(device_of))
        return bool(blocks_in_domain.max() == 1)

    def rearranged(self, device_of: Ints) -> Score:
        """The score of a placement that has the same blocks."""
        inside = self._score.phases
        between = self._between_domains.score(self._domain_of_block(device_of)).phases
        phases = between._replace(
            link_time=np.maximum(inside.local_time, between.link_time),
            latency=inside.latency,
            local_time=inside.local_time,
            busiest_link=np.full_like(inside.busiest_link, -1),
        )
        return Score(device_of, phases, self._model.schedule)

    def _domain_of_block(self, device_of: Ints) -> Ints:
        return self._domain.take(device_of.take(self._leaders))

    @cached_property
    def _between_domains(self) -> CostModel:
        blocks_before_domain = offsets(ints(self._leader_of_domain >= 0))
        representatives = np.zeros_like(self._leader_of_domain)
        representatives[self._domain] = np.arange(len(self._domain), dtype=np.int32)
        block_of_device = blocks_before_domain.take(self._domain)
        return between_domains(self._model, self._score.device_of, block_of_device, representatives)


def _seats(network: Network) -> Ints:
    """A label that two devices share if they stand at the same place of two equal domains."""
    devices = network.devices
    host_sizes = run_lengths(devices.host)
    first_devices = offsets(host_sizes)[:-1]
    # Equal machines may still differ in their rates, where another job has a share of a link.
    first_links = devices.first_link[first_devices]
    rates = network.seconds_per_byte[first_links[0] : network.first_uplink].view(np.int32)
    kind_of_host = likeness(2 * np.diff(first_links, append=network.first_uplink), rates)
    traits = devices.wiring, devices.index, ramps(host_sizes), kind_of_host.repeat(host_sizes)

    domains = Groups.by_label(devices.domain)
    kind = likeness(domains.sizes, *(trait.take(domains.members) for trait in traits))
    first_seat_of_kind = np.zeros(kind.max() + 1, np.int32)
    first_seat_of_kind[kind] = domains.starts[:-1]
    seat = np.empty(len(network), np.int32)
    seat[domains.members] = first_seat_of_kind[kind].repeat(domains.sizes) + ramps(domains.sizes)
    return seat
