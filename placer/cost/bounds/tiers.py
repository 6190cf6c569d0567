"""The nodes of a network that traffic has to leave, tier by tier, and the best that each offers.

The lowest tier is the domains. Each node above is a set of domains, with links that all bytes
between it and the other domains must cross:

- In a tree, that is a switch and its uplink.
- On rails, a domain hangs from several leaves. Those that share a domain are one node, and their
  uplinks count as one link, which is the most that any choice of NICs could make of them.
- In a graph of switches, it is a set of switches that has all the leaves of its domains and no
  other domain's. The links are all the cables with one end in the set.

Nodes that are alike, down to their domains, are of one *kind*, and are looked at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, likeness, offsets, pair_labels, renumbered
from placer.network.network import Network
from placer.network.wiring import Wiring
from placer.program.tiles import Tiles

_TINY = 1e-30  # keeps the rate of a link that never limits finite
_MOST_DOMAIN_KINDS = 64  # beyond this, rates are rounded up to make fewer
_BITS_OF_ROUNDED_RATES = (6, 3, 1)  # tried in turn
_MOST_GRAPH_TIERS = 2


class Domains(NamedTuple):
    """One entry of each array for each kind. A rate is the best of the domain's devices."""

    capacity: Ints  # devices
    port: Reals  # bytes per second
    nic: Reals
    outward: Reals  # over all its NICs
    nic_count: Ints
    number: Ints  # of such domains


class Switches(NamedTuple):
    """A tier above the domains. One entry of each array for each kind of node."""

    capacity: Ints  # devices
    outward: Reals  # bytes per second, each way
    number: Ints  # of such nodes
    children: Groups  # the kinds of the tier below that it has
    child_counts: Ints  # for each entry of those


class _Nodes(NamedTuple):
    of_domain: Ints
    outward: Reals  # of each node


def kinds_of_domain(network: Network) -> tuple[Domains, Ints]:
    """The kinds, and each domain's kind."""
    devices = network.devices
    capacity = np.bincount(devices.domain)
    nic_rate = _rates_of_cables(network)[devices.nic // 2]
    best_port, best_nic = np.zeros((2, len(capacity)))
    np.maximum.at(best_port, devices.domain, network.per_device(Wiring.reach))
    np.maximum.at(best_nic, devices.domain, nic_rate)
    part_of_nic = 1 / np.bincount(devices.nic)[devices.nic]
    nic_count = np.bincount(devices.domain, part_of_nic).round()
    outward = np.bincount(devices.domain, nic_rate * part_of_nic)

    table = np.array([capacity, nic_count, best_port, best_nic, outward], float)[:, capacity > 0]
    rates = table[2:]  # a view
    kind = _kinds_of_columns(table)
    for bits in _BITS_OF_ROUNDED_RATES:
        if kind.max() >= _MOST_DOMAIN_KINDS:
            rates[:] = _rounded_up(rates, bits)
            kind = _kinds_of_columns(table)
    sizes, nics, port, nic, all_nics = np.ascontiguousarray(table[:, _examples(kind)])
    return Domains(ints(sizes), port, nic, all_nics, ints(nics), ints(np.bincount(kind))), kind


def _rounded_up(rates: Reals, significant_bits: int) -> Reals:
    fraction, exponent = np.frexp(rates)
    whole = np.ceil(fraction * 2**significant_bits)
    return np.asarray(np.ldexp(whole, exponent - significant_bits))


def tiers_of_switches(network: Network, domains: Domains, kind_of_domain: Ints) -> list[Switches]:
    """From the leaves up. A tier that divides the domains as the one below does is kept too."""
    labels = network.devices.domain
    domain = ints(np.cumsum(np.bincount(labels) > 0) - 1)[labels]
    find_nodes = _nodes_of_graph if network.backbone.paths else _nodes_of_tree
    tiers: list[Switches] = []
    child_of_domain, kind_of_child = ints(np.arange(len(kind_of_domain))), kind_of_domain
    for nodes in find_nodes(network, domain):
        parent = nodes.of_domain[_examples(child_of_domain)]
        is_nested = (parent[child_of_domain] == nodes.of_domain).all()
        if len(nodes.outward) > 1 and is_nested:
            below = tiers[-1] if tiers else domains
            tier, kind_of_child = _tier(nodes.outward, parent, kind_of_child, below.capacity)
            tiers.append(tier)
            child_of_domain = nodes.of_domain
    return tiers


def _tier(
    outward: Reals, parent: Ints, kind_of_child: Ints, capacity_below: Ints
) -> tuple[Switches, Ints]:
    """The tier, and the kind of each of its nodes."""
    _, first, counts = np.unique(
        pair_labels(parent, kind_of_child), return_index=True, return_counts=True
    )
    children = Groups(kind_of_child[first], offsets(np.bincount(parent[first])))
    kind = likeness(children.sizes, children.members, counts, renumbered(outward)[children.owner])
    examples = _examples(kind)
    child_counts = ints(counts[children.entries(examples)])
    number = ints(np.bincount(kind))
    capacity = ints(np.bincount(parent, capacity_below[kind_of_child]))[examples]
    tier = Switches(capacity, outward[examples], number, children.select(examples), child_counts)
    return tier, kind


def _nodes_of_tree(network: Network, domain: Ints) -> Iterator[_Nodes]:
    """A domain whose branch is too short for a depth is a node of its own there, with no limit."""
    uplinks, rates = network.devices.uplinks, _rates_of_cables(network, network.first_uplink)
    if not network.is_railed:  # any device of a domain speaks for all
        uplinks, domain = uplinks[_examples(domain)], ints(np.arange(domain.max() + 1))
    rates = np.append(rates, np.full(domain.max() + 1, 1 / _TINY))
    for uplink in uplinks.T[::-1]:
        bundle = np.where(uplink < 0, len(rates) - 1 - domain, (uplink - network.first_uplink) // 2)
        node_of_domain, node_of_bundle = _joined(domain, bundle, len(rates))
        is_used = node_of_bundle >= 0
        outward = np.bincount(node_of_bundle[is_used], rates[is_used]).astype(float)
        yield _Nodes(node_of_domain, outward)


def _nodes_of_graph(network: Network, domain: Ints) -> Iterator[_Nodes]:
    """The sets of switches are first the domains' leaves, and then those with their parents."""
    assert network.fabric
    graph, rates = network.fabric.graph, _rates_of_cables(network, network.first_uplink)
    lower, upper = graph.bundles.lower, graph.bundles.upper
    leaves = network.fabric.attachments.select(network.devices.attachment)
    node_of_domain, node_of_switch = _joined(domain[leaves.owner], leaves.members, len(graph.names))
    for _ in range(_MOST_GRAPH_TIERS):
        leaves_its_set = node_of_switch[lower] != node_of_switch[upper]
        outward = np.zeros(node_of_domain.max() + 1)
        for node in (node_of_switch[lower], node_of_switch[upper]):
            counts = leaves_its_set & (node >= 0)
            outward += np.bincount(node[counts], rates[counts], len(outward))
        yield _Nodes(node_of_domain, outward)

        inside = np.flatnonzero(node_of_switch >= 0)
        leads_up = (node_of_switch[lower] >= 0) & ~graph.bundles.is_sideways
        nodes = node_of_switch[np.concatenate((inside, lower[leads_up]))]
        switches = np.concatenate((inside, upper[leads_up]))
        larger_node, node_of_switch = _joined(nodes, switches, len(graph.names))
        node_of_domain = larger_node[node_of_domain]


def _rates_of_cables(network: Network, first_link: int = 0) -> Reals:
    """Of the faster direction, since other jobs may have taken more of one."""
    there, back = network.seconds_per_byte[first_link:].reshape(-1, 2).T
    return np.asarray(1 / np.maximum(np.minimum(there, back), _TINY))


def _joined(owner: Ints, owned: Ints, count: int) -> tuple[Ints, Ints]:
    """Owners that share one of `count` things are one node. Each owner's node, and each thing's.

    A thing that nobody has gets -1.
    """
    one_owner = np.full(count, -1)
    one_owner[owned] = owner
    sharers = Groups.of_rows(np.stack((one_owner[owned], owner), axis=1))
    node = Tiles.single_ranks(int(owner.max()) + 1, [sharers]).joined(0).tile_of_rank()
    return node, np.where(one_owner < 0, -1, node[one_owner])


def _kinds_of_columns(table: Reals) -> Ints:
    kind = np.zeros(table.shape[1], np.int32)
    for row in table[(table != table[:, :1]).any(axis=1)]:
        kind = renumbered(pair_labels(kind, renumbered(row)))
    return kind


def _examples(labels: Ints) -> Ints:
    """For each label from 0 to the highest, a position that has it."""
    examples = np.zeros(labels.max() + 1, np.int32)
    examples[labels] = np.arange(len(labels))
    return examples
