"""One job's traffic on one network, priced by the three contracts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from placer.cluster.hardware.speeds import Speeds, speed_of
from placer.core.arrays import Flags, Ints, ints
from placer.cost.collectives.algorithms import Shape
from placer.cost.collectives.rulebook import Rulebook
from placer.cost.compute.pacing import schedule_of, work_times
from placer.cost.ledger import Ledger
from placer.cost.lowering import traffic_of
from placer.cost.schedule import Schedule
from placer.cost.score import TIE, Score
from placer.cost.time import PhaseTimes, StepTimes, Timer
from placer.cost.traffic import Traffic
from placer.network.flows import Flows
from placer.network.network import Network
from placer.network.tree import Tree
from placer.program import Program

_REMEMBERED_PLACEMENTS = 16
_COST_OF_RAILS = 3
_COST_WITH_COLLISIONS = 6
_COST_ON_LARGE_GRAPH = 10


class CostModel:
    """Prices placements. A placement is an array of each rank's device."""

    def __init__(
        self,
        traffic: Traffic,
        network: Network,
        rulebook: Rulebook | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        self.traffic = traffic
        self.network = network
        self.rulebook = rulebook or Rulebook(network)
        self.schedule = schedule or Schedule.without_compute(traffic.phase_count)

    @classmethod
    def of(
        cls,
        program: Program,
        network: Network,
        speeds: Speeds = speed_of,
        rulebook: Rulebook | None = None,
    ) -> CostModel:
        """The model of a whole step, or of its communication if its compute cannot be timed."""
        times = work_times(program, network, speeds)
        traffic = traffic_of(program, is_scheduled=times is not None)
        return cls(traffic, network, rulebook, schedule_of(times, traffic) if times else None)

    @cached_property
    def tree(self) -> Tree:
        pace = self.schedule.pace
        return Tree(self.network, pace.kind_of_device if pace else None)

    @cached_property
    def simplified(self) -> CostModel:
        """The model to anneal on. It is this one, unless its network is too costly for that."""
        return self._on(self.network.simplified)

    @cached_property
    def flattened(self) -> CostModel:
        """The model on a plain tree, with no rails, paths or collisions."""
        return self._on(self.network.flattened)

    @property
    def is_flat(self) -> bool:
        """Whether `flattened` would leave nothing out."""
        return self.network.is_plain_tree

    @property
    def pricing_cost(self) -> int:
        """About how many times as long a price takes as with `flattened`."""
        if self.is_flat:
            return 1
        if self.network.is_large_graph:
            return _COST_ON_LARGE_GRAPH
        return _COST_WITH_COLLISIONS if self.network.is_hashed else _COST_OF_RAILS

    def only_adds_collisions_to(self, other: CostModel) -> bool:
        has_same_links = self.network.seconds_per_byte is other.network.seconds_per_byte
        return has_same_links and self.rulebook is other.rulebook and self.network.is_hashed

    @cached_property
    def timer(self) -> Timer:
        return Timer(self._ledger, self.schedule)

    def score(self, device_of: Ints) -> Score:
        device_of = ints(device_of)
        if self.is_flat:
            return Score(device_of, self.timer.phases(device_of), self.schedule)
        return Score(device_of, self._remembered_phases(device_of.tobytes()), self.schedule)

    def time_all(self, placements: Ints) -> StepTimes:
        """The time of each row. One that cannot tie for the fastest may get infinity."""
        times: StepTimes = self.timer.steps(ints(placements), math.inf, TIE)
        return times

    def are_within(self, placements: Ints, seconds: float) -> Flags:
        """For each row, whether it takes at most `seconds`."""
        times: StepTimes = self.timer.steps(ints(placements), seconds, math.inf)
        return times.seconds <= seconds

    def hosts_busier_than(self, device_of: Ints, phase: int, seconds: float) -> Flags:
        """For each host, whether one of its links is busy for longer than `seconds` in a phase."""
        links = np.flatnonzero(self.timer.link_seconds(device_of, phase) > seconds)
        hosts = self.network.devices.host
        is_busier = np.zeros(hosts.max() + 1, bool)
        is_busier[hosts[self.network.device_beside(links)]] = True
        return is_busier

    def flows_between(self, device_of: Ints, block_of_device: Ints) -> Flows:
        """The flows of a placement that leave a block of devices, as in `BlockFlows`."""
        from placer.cost.blocks import BlockFlows

        maker = self._ledger.flow_maker
        self._ledger.device_of[:] = device_of
        between = BlockFlows(maker.flows, ints(block_of_device), self.traffic.phase)
        maker.write_batches(0, len(self.traffic.groups), between.take)
        flows: Flows = between.kept.read()
        return flows

    def with_traffic(self, traffic: Traffic, schedule: Schedule | None = None) -> CostModel:
        """The model of other traffic on the same network."""
        other = CostModel(traffic, self.network, self.rulebook, schedule)
        other.tree = self.tree
        return other

    def shape_of(self, group: int, device_of: Ints) -> Shape:
        """How one group lies under a placement. Only a rulebook that has choices knows shapes."""
        self.timer.group_loads(device_of, group, group + 1)
        maker = self._ledger.flow_maker
        workload = self.traffic.workloads[self.traffic.workload[group]]
        return self.rulebook.shape(workload, maker.part_count, maker.limits)

    def of_phases(self, phases: Ints) -> CostModel:
        return self.with_traffic(self.traffic.of_phases(phases), self.schedule.of_phases(phases))

    def ledger_for_moves(self) -> Ledger:
        return Ledger(self.traffic, self.network, self.rulebook, has_moves=True)

    @cached_property
    def _remembered_phases(self) -> Callable[[bytes], PhaseTimes]:
        """A price on a fabric is costly, and searches and doubts ask for the same ones again."""
        timer = self.timer

        @lru_cache(maxsize=_REMEMBERED_PLACEMENTS)
        def phases(placement: bytes) -> PhaseTimes:
            times: PhaseTimes = timer.phases(np.frombuffer(placement, np.int32).copy())
            return times

        return phases

    def _on(self, network: Network) -> CostModel:
        if network is self.network:
            return self
        return CostModel(self.traffic, network, self.rulebook, self.schedule)

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self.traffic, self.network, self.rulebook, has_moves=False)
