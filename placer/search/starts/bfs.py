"""The plain greedy, which is both a start and the strategy `bfs`. Compiled.

It walks the process graph breadth first, island by island, heaviest neighbour first. Each rank gets
the free device with the most bandwidth to those of its neighbours that are already placed.
"""

from typing import Any

import cython
import numpy as np

from placer.core import arrays
from placer.core.arrays import Groups, ints, offsets, unused
from placer.network.tree import Tree
from placer.search.layout.arcs import Arcs
from placer.search.problem import Problem
from placer.search.starts.interface import Context, Proposals

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

_MOST_RANKS = 256  # as a start; for larger jobs the others are far better
# Devices are looked for only around this many of a rank's neighbours.
MOST_NEIGHBOURS = cython.declare(cython.int, 8)
NONE = cython.declare(cython.int, -1)


def propose(context: Context) -> Proposals:
    problem = context.problem
    if problem.traffic.world_size > _MOST_RANKS:
        return Proposals([])
    return Proposals([problem.score(breadth_first(problem))])


def breadth_first(problem: Problem) -> arrays.Ints:
    """A placement that keeps the pins. The other rules are the caller's."""
    pins = problem.rules.pins
    arcs = Arcs.of(problem.traffic.edges)
    volume_of_rank = np.bincount(arcs.source, arcs.weight, len(pins))
    heaviest_first = arcs.take(np.lexsort((arcs.target, -arcs.weight, arcs.source)))
    starts: Ints = offsets(np.bincount(arcs.source, minlength=len(pins)))
    neighbours: Ints = ints(heaviest_first.target)
    volumes: Reals = heaviest_first.weight.astype(float)
    # An island is entered at a pinned rank if it has one, and else at its busiest.
    order: Ints = _walk(starts, neighbours, ints(np.lexsort((-volume_of_rank, pins < 0))))

    free_devices: _FreeDevices = _FreeDevices(problem.tree, pins)
    device_of: Ints = pins.astype(np.int32)
    for turn in range(len(order)):
        rank = order[turn]
        if device_of[rank] >= 0:
            continue
        for arc in range(starts[rank], starts[rank + 1]):
            if device_of[neighbours[arc]] >= 0:
                free_devices.add_partner(device_of[neighbours[arc]], volumes[arc])
        device_of[rank] = free_devices.take_nearest()
    return np.asarray(device_of)


def _walk(starts: Ints, neighbours: Ints, roots: Ints) -> Any:
    """Each rank once, breadth first from each of `roots` in turn."""
    is_reached: Ints = np.zeros(len(roots), np.int32)
    queue: Ints = np.zeros(len(roots), np.int32)
    reached: cython.int = 0
    done: cython.int = 0
    for turn in range(len(roots)):
        if not is_reached[roots[turn]]:
            is_reached[roots[turn]], queue[reached] = 1, roots[turn]
            reached += 1
        while done < reached:
            for arc in range(starts[queue[done]], starts[queue[done] + 1]):
                if not is_reached[neighbours[arc]]:
                    is_reached[neighbours[arc]], queue[reached] = 1, neighbours[arc]
                    reached += 1
            done += 1
    return queue


@cython.final
@cython.cclass
class _FreeDevices:
    """Hands out the devices of a tree, without weighing all of them for each rank."""

    bandwidth: Any
    host: Ints
    host_starts: Ints
    is_free: Ints
    # The whole cluster is node 0. Each node has a span of `fastest_first`, with its devices.
    nodes_above: IntTable  # [tier, device]
    fastest_first: Ints
    next_entry: Ints  # for each node; the devices before it are taken
    end_entry: Ints
    # For the rank at hand: its placed neighbours' devices, and the bytes to each
    partners: Ints
    volumes: Reals
    partner_count: cython.int
    turn: cython.int
    weighed_in: Ints  # for each device, the last turn in which it was a candidate
    nearest: cython.int
    closeness_of_nearest: cython.double

    def __init__(self, tree: Tree, pins: arrays.Ints) -> None:
        self.bandwidth = tree.bandwidth
        self.host, self.host_starts = tree.host, offsets(np.bincount(tree.host))
        self.is_free = ints(np.bincount(unused(len(tree), pins), minlength=len(tree)))
        self.partners, self.weighed_in = np.zeros((2, len(tree)), np.int32)
        self.volumes = np.zeros(len(tree))

        slowness = tree.nic_slowness if tree.tiers else tree.port_slowness
        by_speed = np.lexsort((tree.port_slowness, slowness))
        tiers = np.stack([np.zeros_like(tree.host), tree.domain, *tree.switch_tiers])
        first_node_of_tier = offsets(tiers.max(axis=1) + 1)[: len(tiers)]
        nodes_above = ints(tiers + first_node_of_tier[:, np.newaxis])
        entries = Groups.by_label(nodes_above[:, by_speed].ravel())
        self.nodes_above = nodes_above
        self.fastest_first = ints(by_speed[entries.members % len(tree)])
        self.next_entry, self.end_entry = entries.starts.copy(), entries.starts[1:]

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_partner(self, device: cython.int, volume: cython.double) -> Void:
        """Partners come heaviest first."""
        self.partners[self.partner_count], self.volumes[self.partner_count] = device, volume
        self.partner_count += 1

    @cython.cfunc
    def take_nearest(self) -> cython.int:
        """Take the free device with the most bandwidth to the partners, weighted by their bytes.

        The candidates are those on a partner's host, and the fastest below each node above it.
        With no partner, take the fastest free device of all.
        """
        self.turn += 1
        self.nearest, self.closeness_of_nearest = self._fastest_below(0), -1
        for number in range(min(self.partner_count, MOST_NEIGHBOURS)):
            partner = self.partners[number]
            host = self.host[partner]
            for device in range(self.host_starts[host], self.host_starts[host + 1]):
                self._weigh(device)
            for tier in range(len(self.nodes_above)):
                self._weigh(self._fastest_below(self.nodes_above[tier, partner]))
        self.is_free[self.nearest] = False
        self.partner_count = 0
        return self.nearest

    @cython.cfunc
    def _weigh(self, device: cython.int) -> None:
        """Of equally near devices, the first is taken."""
        if device == NONE or not self.is_free[device] or self.weighed_in[device] == self.turn:
            return
        self.weighed_in[device] = self.turn
        closeness: cython.double = 0
        for number in range(self.partner_count):
            rate: cython.double = self.bandwidth(device, self.partners[number])
            closeness += self.volumes[number] * rate
        is_as_near = closeness == self.closeness_of_nearest
        if closeness > self.closeness_of_nearest or (is_as_near and device < self.nearest):
            self.nearest, self.closeness_of_nearest = device, closeness

    @cython.cfunc
    @cython.exceptval(check=False)
    def _fastest_below(self, node: cython.int) -> cython.int:
        while self.next_entry[node] < self.end_entry[node]:
            device: cython.int = self.fastest_first[self.next_entry[node]]
            if self.is_free[device]:
                return device
            self.next_entry[node] += 1
        return NONE
