"""The cells in which a placement's loads and latencies are added up.

There is a row with a cell for each link. For scoring, the phases take turns on one row. For
annealing, where a move changes all phases at once, each phase has its own. Where calls have
latencies, each group also has two cells: its time on links of its own, and its latency.

    | phase 0: link 0, 1, ... | phase 1: link 0, 1, ... | alone: group 0, 1, ... | latency: ... |
"""

from __future__ import annotations

import numpy as np

from placer.core.arrays import Ints, ints
from placer.cost.collectives.flow_maker import FlowMaker
from placer.cost.collectives.rulebook import Rulebook
from placer.cost.traffic import Traffic
from placer.network.flow_table import FlowTable
from placer.network.flows import Cells
from placer.network.network import Network
from placer.network.routing import Routing


class Ledger:
    """Joins the Collectives to the Network: what `flow_maker` writes is routed into `cells`."""

    def __init__(
        self, traffic: Traffic, network: Network, rulebook: Rulebook, has_moves: bool
    ) -> None:
        self.traffic = traffic
        self.network = network
        self.has_latency = rulebook.has_latency
        rows = traffic.phase_count if has_moves else 1
        groups_with_cells = len(traffic.groups) if self.has_latency else 0
        self.first_own_cell = rows * network.link_count
        self.first_latency_cell = self.first_own_cell + groups_with_cells
        self.cells = Cells.blank(self.first_latency_cell + groups_with_cells)

        row_length = network.link_count if has_moves else 0
        self.flow_maker = FlowMaker(traffic, network, rulebook, self.first_own_cell, has_moves)
        # `route()` adds these flows to the cells. `Moves` writes there only what a move changes.
        self.routed = FlowTable() if has_moves else self.flow_maker.flows
        routing = Routing(network, self.routed, self.cells, ints(traffic.phase * row_length))
        self.route = routing.route
        self.hashing = routing.hashing
        # The placement whose flows are made. Callers write into it.
        self.device_of: Ints = np.asarray(self.flow_maker.device_of)
