"""What each cable carried in each round, and so its rate.

Nothing here assumes that flows share a link fairly, which TCP's do not. Two things hold anyway: the
flows on a full link add up to its rate, and each flow crosses some link that is full. So a cable's
rate is the level at which its loads top out, and a cluster explains a flow as far as the fullest
link on its way is full.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from placer.core.arrays import Flags, Groups, Ints, Reals
from placer.measure.inference.interface import Flow
from placer.measure.inference.levels import ALIKE, ceiling, without_fluke
from placer.measure.inference.rounds import Rounds, Stage
from placer.network.network import Network
from placer.network.routing import pair_router

_FULL = 0.9  # of its rate, for a round to tell whether a cable limits


class Loads:
    """The rounds' flows on a network's links. A *crossing* is one flow on one link."""

    def __init__(self, network: Network, timed: Rounds) -> None:
        rounds = timed.done
        route_of = router_of(network)
        routes = [route_of(flow) for each in rounds for flow in each.flows]
        links = Groups.of_lists([links for links, _ in routes])
        round_of_flow = np.repeat(np.arange(len(rounds)), [len(each.flows) for each in rounds])
        self._rate = np.concatenate([np.zeros(0), *(each.rates for each in rounds)])

        # For each crossing
        self._flow, self._link = links.owner, links.members
        self._cable = self._link // 2
        self._round = round_of_flow[self._flow]
        shares = np.array([share for _, shares in routes for share in shares])

        self._load = np.zeros((len(rounds) + 1, network.link_count))  # [round, link]
        np.add.at(self._load, (self._round, self._link), self._rate[self._flow] * shares)
        self._cable_count = network.link_count // 2
        # The search chose its groups to fit its own rounds, so those count only for want of others.
        is_short = Stage.UPLINKS in timed.cut_short
        is_impartial = [is_short or each.stage is not Stage.SWITCHES for each in rounds]
        self._is_impartial = np.array([*is_impartial, True])

    def highest(self, is_timed_often: Flags) -> Reals:
        """The rate at which each cable's loads top out, in either direction. 0 if it had none."""
        loads = self._load[self._is_impartial].reshape(-1, self._cable_count, 2)
        samples = np.concatenate((loads[:, :, 0], loads[:, :, 1]))
        return ceiling(np.where(is_timed_often, without_fluke(samples), samples))

    def highest_each_way(self) -> Reals:
        """[cable, direction], or 0 where a single sample is all that there is."""
        loads = self._load[self._is_impartial]
        return np.where((loads > 0).sum(axis=0) > 1, ceiling(loads), 0).reshape(-1, 2)

    def are_dead(self) -> Flags:
        """For each cable, whether flows were sent over it and all of them failed."""
        tried = np.bincount(self._cable, minlength=self._cable_count) > 0
        return tried & ~self._load.any(axis=0).reshape(-1, 2).any(axis=1)

    def are_limiting(self, rates: Reals, tier: Ints) -> Flags:
        """For each cable, whether it held flows back that lower tiers had room for."""
        fullness = self._fullness(rates)
        is_telling = (fullness >= _FULL) & self._is_impartial[self._round]
        is_limiting = np.zeros(self._cable_count, bool)
        fullest_below = np.zeros(len(self._rate))  # for each flow
        for level in np.unique(tier).tolist():
            here = tier[self._cable] == level
            telling = here & is_telling
            cables, below = self._cable[telling], fullest_below[self._flow[telling]]
            sums = np.bincount(cables, below, self._cable_count)
            is_limiting |= sums < ALIKE * np.bincount(cables, minlength=self._cable_count)
            kept = here & is_limiting[self._cable]
            np.maximum.at(fullest_below, self._flow[kept], fullness[kept])
        return is_limiting

    def error(self, rates: Reals) -> float:
        """The mean of how far each flow's fullest link is from being just full."""
        fullest = np.zeros(len(self._rate))
        np.maximum.at(fullest, self._flow, self._fullness(rates))
        misses = np.abs(fullest[self._rate > 0] - 1)
        return float(misses.mean()) if len(misses) else 0.0

    def _fullness(self, rates: Reals) -> Reals:
        """For each crossing, its link's load in that round over its rate."""
        return self._load[self._round, self._link] / np.where(rates, rates, np.inf)[self._cable]


def router_of(network: Network) -> Callable[[Flow], tuple[list[int], list[float]]]:
    """Gives a flow's links and its share of each, as the cost model routes it."""
    links_between = pair_router(network)
    devices_on = cache(network.devices_on)

    @cache
    def route_of(flow: Flow) -> tuple[list[int], list[float]]:
        shares = links_between(*(devices_on(end.host)[end.device] for end in flow))
        return list(shares), list(shares.values())

    return route_of
