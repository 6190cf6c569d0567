"""From a table of flows to loads on links, by whichever stages a network needs.

flows ──> NicChooser ──┬──> Router        hosts' own links, and a tree of switches
          (on rails)   ├──> PathRouter    a graph of switches
                       └──> _Hashing      what collisions depend on
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from placer.core.arrays import Ints, ints
from placer.network.flow_table import FlowTable
from placer.network.flows import ON_HOSTS, Cells, Leg
from placer.network.network import Network
from placer.network.router import Router

if TYPE_CHECKING:
    from placer.network.collisions import Busiest

_Stage = Callable[[], None]


class Routing:
    """`route()` adds the flows to `cells`, each in the row of its group."""

    def __init__(
        self, network: Network, flows: FlowTable, cells: Cells, row_of_group: Ints
    ) -> None:
        stages: list[_Stage] = []
        if network.is_railed:
            from placer.network.rails import NicChooser

            given, flows = flows, FlowTable()
            stages.append(NicChooser(network, given, flows).choose)
        stages += _routers(network, flows, cells, row_of_group)
        self.hashing = None
        if network.is_hashed:
            self.hashing = Hashing(network, flows, len(row_of_group), len(cells.amount))
            stages.append(self.hashing.add)
        self.route = _in_turn(stages)


def pair_router(network: Network) -> Callable[[int, int], dict[int, float]]:
    """Gives the links from one device to another, each with its share of the bytes."""
    flows, cells = FlowTable(), Cells.blank(network.link_count)
    routing = Routing(network, flows, cells, row_of_group=ints([0]))

    def links_between(source: int, target: int) -> dict[int, float]:
        flows.replace([(Leg.PAIR, source, target, 0, 1)])
        routing.route()
        links = cells.touched[: cells.touched_count[0]]
        shares = dict(zip(links.tolist(), cells.amount[links].tolist(), strict=True))
        cells.clear()
        return shares

    return links_between


class Hashing:
    """Adds up the squares of a phase's flows, by routing those as the flows themselves are."""

    def __init__(
        self, network: Network, flows: FlowTable, group_count: int, cell_count: int
    ) -> None:
        self._network = network
        self._flows, self._squares = flows, FlowTable()
        self._may_collide = ints([leg not in ON_HOSTS for leg in Leg])
        one_row = np.zeros(group_count, np.int32)
        self._cells = self._certain_cells = Cells.blank(cell_count)
        self._stages = _routers(network, self._squares, self._cells, one_row)
        if network.backbone.paths:  # in a tree a flow is certain to take each of its links
            self._certain_cells = Cells.blank(cell_count)
            self._stages.append(
                _path_router(network, self._squares, self._certain_cells, one_row, True)
            )

    def add(self) -> None:
        self._squares.replace_with_squares(self._flows, self._may_collide)
        for stage in self._stages:
            stage()

    def clear(self) -> None:
        self._cells.clear()
        self._certain_cells.clear()

    def busiest(self, loads: Cells) -> Busiest:
        """Of the links above the NICs, given the cells that the flows themselves went to."""
        from placer.network.collisions import Busiest, Moments, expected_busiest

        network = self._network
        touched = np.sort(loads.touched[: loads.touched_count[0]])
        links = touched[(touched >= network.first_uplink) & (touched < network.link_count)]
        if not len(links):
            return Busiest(0, -1)
        sums = (each.amount[links] for each in (loads, self._cells, self._certain_cells))
        cables = network.parallel_cables[(links - network.first_uplink) // 2]
        busiest = expected_busiest(Moments(*sums), cables, network.seconds_per_byte[links])
        return busiest._replace(link=int(links[busiest.link]))


def _routers(network: Network, flows: FlowTable, cells: Cells, row_of_group: Ints) -> list[_Stage]:
    stages: list[_Stage] = [Router(network, flows, cells, row_of_group).route]
    if network.backbone.paths:
        stages.append(_path_router(network, flows, cells, row_of_group, False))
    return stages


def _path_router(
    network: Network, flows: FlowTable, cells: Cells, row_of_group: Ints, squares_shares: bool
) -> _Stage:
    from placer.network.fabric.paths import PathRouter

    assert network.backbone.paths
    devices, rows = network.devices, ints(row_of_group + network.first_uplink)
    return PathRouter(
        network.backbone.paths,
        devices.attachment,
        devices.domain,
        flows,
        cells,
        rows,
        squares_shares,
    ).route


def _in_turn(stages: list[_Stage]) -> _Stage:
    if len(stages) == 1:
        return stages[0]

    def route() -> None:
        for stage in stages:
            stage()

    return route
