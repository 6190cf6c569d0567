"""What a start is: a function from a `Context` to `Proposals`.

A start only has to think of placements. The search repairs those that break a rule, compares them
with all others, and refines the best. The simplest one:

    def propose(context: Context) -> Proposals:
        backwards = np.arange(context.problem.traffic.world_size)[::-1]
        return Proposals([context.problem.score(backwards)])

A start decides for itself whether it suits the problem, and proposes nothing if not. Its result may
depend on the context alone, and never on the clock, so that every host finds the same plan.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from placer.cost.score import Score
from placer.search.effort import CHEAP_GRAPH, CHEAP_REPAIR, Effort
from placer.search.layout.axes import Axes
from placer.search.layout.nesting import Nesting
from placer.search.layout.seating import Seating
from placer.search.problem import Problem


class Context(NamedTuple):
    """All that a start is given."""

    problem: Problem  # the traffic, the tree and the rules; it also scores placements
    effort: Effort  # how much work the user asked for
    bound_seconds: float  # no placement is faster, so a start that gets here can stop
    seed: int  # for any random choice
    axes: Axes  # the meshes that the ranks form, if any
    seating: Seating  # chooses devices and puts them in a row
    nesting: Nesting = ()  # the best order of the axes that an earlier start has found

    @property
    def is_for_graphs(self) -> bool:
        """Whether to try starts on the process graph. On a mesh they seldom beat tiling."""
        ranks = self.problem.traffic.world_size
        if self.problem.rules.contiguous and ranks > CHEAP_REPAIR:
            return False  # little of them would outlast the repair
        is_cheap = ranks <= CHEAP_GRAPH and bool(self.effort.passes)
        return is_cheap or not self.axes.is_mesh


class Proposals(NamedTuple):
    """All that a start gives back."""

    # Each has a device of its own for every rank, but may break the rules.
    placements: list[Score]
    # Whether they are built so that a group has the same GPU positions on each of its hosts.
    # If not, the search tries to bring that about at its end.
    have_straight_rails: bool = False
    # An order of the axes that has proved good. Later starts get it, and rails are sorted by it.
    nesting: Nesting | None = None


Start = Callable[[Context], Proposals]
