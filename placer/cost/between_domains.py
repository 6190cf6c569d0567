"""The cost of a placement on the switches alone, with each domain's ranks as one block.

Swapping the blocks of two like domains changes no port's or NIC's load, and no ring's order. Only
the uplinks see it, so this model prices such swaps exactly, and a hundred times more cheaply.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from placer.core.arrays import Groups, Ints, ints, likeness, offsets, pair_labels, summed
from placer.cost.collectives.rulebook import Rulebook
from placer.cost.model import CostModel
from placer.cost.traffic import Pattern, Traffic
from placer.network.flows import Leg


def between_domains(
    model: CostModel, device_of: Ints, block_of_device: Ints, representatives: Ints
) -> CostModel:
    """A model whose ranks are the blocks, and whose devices are the representatives' domains."""
    network = model.network.between_domains(representatives)
    traffic = _block_traffic(model, device_of, block_of_device)
    schedule = replace(model.schedule, pace=None)  # like domains have like GPUs
    return CostModel(traffic, network, Rulebook.for_bandwidth_alone(network), schedule)


def _block_traffic(model: CostModel, device_of: Ints, block_of_device: Ints) -> Traffic:
    """The flows between blocks as pairs and all-to-alls, with like ones of a phase added up."""
    traffic, flows = model.traffic, model.flows_between(device_of, block_of_device)
    hops = np.flatnonzero(flows.leg == Leg.PAIR)
    pairs = Groups.of_rows(np.stack((flows.source[hops], flows.target[hops]), axis=1))

    # An exchange's parts come just before it. They are sorted, so that like exchanges look alike.
    exchanges = np.flatnonzero(flows.leg == Leg.EXCHANGE)
    parts = np.flatnonzero(flows.leg == Leg.EXCHANGE_PART)
    exchange_of_part = np.searchsorted(exchanges, parts)
    parts = parts[np.lexsort((flows.source[parts], exchange_of_part))]
    part_counts = np.bincount(exchange_of_part, minlength=len(exchanges))
    exchanging = Groups(flows.source[parts], offsets(part_counts))
    members_in_part = flows.target[parts]

    groups = Groups.joined([pairs, exchanging])
    flow_of_group = np.concatenate((hops, exchanges))
    heads = ints(np.concatenate((np.ones(len(pairs.members)), members_in_part)))
    phase = traffic.phase[flows.group[flow_of_group]]

    # Even numbers tell pairs apart, and odd ones exchanges.
    pair_identity = 2 * pair_labels(pairs.members[::2], pairs.members[1::2])
    exchange_identity = 2 * likeness(exchanging.sizes, exchanging.members, members_in_part) + 1
    identity = np.concatenate((pair_identity, exchange_identity))
    distinct, volume = summed(pair_labels(phase, identity), flows.amount[flow_of_group])
    leaves_its_block = groups.sizes[distinct] > 1
    kept, volume = distinct[leaves_its_block], volume[leaves_its_block]
    return Traffic(
        world_size=int(block_of_device[device_of].max()) + 1,
        groups=groups.select(kept),
        phase_starts=offsets(np.bincount(phase[kept], minlength=traffic.phase_count)),
        pattern=ints(np.where(kept < len(pairs), Pattern.PAIR, Pattern.ALL_TO_ALL)),
        volume=volume,
        workload=np.zeros(len(kept), np.int32),
        sends_before=np.zeros(len(kept), np.int32),
        origin=ints(np.arange(len(kept))),
        heads=heads[groups.entries(kept)],
    )
