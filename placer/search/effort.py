"""How much work each part of the search gets.

Budgets count work and never time, so that every host finds the same plan. They shrink as the best
placement nears the lower bound:

    gap between the best time and the bound    0.1%    1.5%    3%     6% or more
    share of a budget, at normal effort        0       1/4     1/2    1

Tiling counts its work in the group members that it scores. Annealing has units of its own, of about
ten nanoseconds.
"""

from __future__ import annotations

from typing import NamedTuple

from placer.search.problem import Problem

AT_BOUND = 0.001  # a relative gap this small ends the search
LARGE_JOB = 4096  # ranks; beyond this, moving single ranks of a mesh gains too little for its cost
# Beyond this a run on domains takes seconds, so one of full length that gains nothing is the last.
HUGE_JOB = 32_768
CHEAP_GRAPH = 1024  # ranks; up to here, starts that seldom win are worth a try
CHEAP_REPAIR = 256  # up to here, so is every repair of a start that breaks a rule

_TILING_OVERHEAD = 30_000  # the work of trying a tiling, beside scoring it
_MOST_TILINGS_PER_RANK = 8
# Tilings seldom suit irregular traffic, so it gets a part of the tries, and no more than a few.
_IRREGULAR_TILING_SHARE = 1 / 8
_MOST_IRREGULAR_TILINGS = 8

_FURTHER_RANK_RUN = 1 / 3  # of a run on ranks, after a search on the flattened tree

_PASS_WORK = 20_000_000  # of a pass of length 1
# With more ranks that may move than this, a pass grows in proportion, up to a limit.
_RANKS_BEFORE_GROWTH = 2048
_MOST_GROWTH = 3
_TRIAL_WORK_PER_RANK = 8_000  # in a pass of length 1
_SHORTEST_TRIAL = 700_000
_TRIAL_SHARE = 0.5  # of the work on ranks goes to trials at most
# Of one run on domains, for each domain
_SETTLED_WORK = 30_000  # by then they have settled, as well as a pass of length 1 asks
_USUAL_WORK = 6_000  # what a large job is given at least, before its budget shrinks
_HARMFUL_WORK = 2_000  # in a large job, less than this undoes more than it mends
_LEAST_WORK_PER_RANK = 2_000  # of the run on ranks, in a large job that is no mesh


class Effort(NamedTuple):
    """The budgets that one value of `--effort` stands for."""

    tiling_work: int
    least_tilings: int  # tries on top of that work, so that the largest jobs get some too
    tiling_patience: int  # after this many tries with no gain, tiling gives up
    passes: tuple[int, ...]  # of refinement: each one's relative length
    small_gap: float  # nearer than this to the lower bound, the budgets shrink in proportion
    least_domain_work: int = _USUAL_WORK  # for each domain of a large job
    rank_run_share: float = 1

    def after_flat_search(self, pricing_cost: int) -> Effort:
        """The budgets for going on with the true network. They do not grow with the job."""
        return self._replace(
            tiling_work=self.tiling_work // pricing_cost,
            least_tilings=0,
            least_domain_work=0,
            rank_run_share=_FURTHER_RANK_RUN,
        )

    def share(self, seconds: float, bound_seconds: float) -> float:
        """How much of a budget a placement of this time still deserves, from 0 to 1."""
        if bound_seconds == 0:
            return 1 if seconds > 0 else 0
        gap = seconds / bound_seconds - 1
        if gap <= AT_BOUND:
            return 0
        return min(gap / self.small_gap, 1)

    def tilings(self, problem: Problem, is_regular: bool) -> float:
        """How many tilings to try at most."""
        work_of_one = len(problem.traffic.groups.members) + _TILING_OVERHEAD
        tries = self.tiling_work / work_of_one + self.least_tilings
        if is_regular:
            return min(tries, _MOST_TILINGS_PER_RANK * problem.traffic.world_size)
        return min(tries * _IRREGULAR_TILING_SHARE, _MOST_IRREGULAR_TILINGS)


EFFORTS = {
    "fast": Effort(
        tiling_work=1_500_000, least_tilings=2, tiling_patience=50, passes=(), small_gap=0.1
    ),
    "normal": Effort(
        tiling_work=10_000_000, least_tilings=100, tiling_patience=60, passes=(1,), small_gap=0.06
    ),
    "thorough": Effort(
        tiling_work=100_000_000,
        least_tilings=400,
        tiling_patience=2000,
        passes=(1, 2, 3, 4, 6, 6, 8, 10, 10),
        small_gap=0.01,
    ),
}


class _Needs(NamedTuple):
    """How much annealing one kind of traffic needs."""

    ranks_for_full_pass: int  # with fewer that may move, a pass is shorter in proportion
    domain_share: float  # of a pass goes to each run on domains


# Only a mesh has a start near the best. For other traffic, more rests on moving single ranks.
_MESH = _Needs(ranks_for_full_pass=60, domain_share=0.2)
_NO_MESH = _Needs(ranks_for_full_pass=30, domain_share=0.08)


class PassBudget(NamedTuple):
    """The annealing work of one pass: runs on domains, trials on ranks, and a last run on ranks."""

    domain_run: float
    shortest_domain_run: float  # a shorter one is skipped
    longest_rank_run: float
    is_shared: bool  # whether the runs on domains take their work from the run on ranks
    trial: float  # the work of a short run on ranks, which is enough to tell if a start is good

    @classmethod
    def of(
        cls, problem: Problem, effort: Effort, is_mesh: bool, length: int, share: float
    ) -> PassBudget:
        """`length` is one of `Effort.passes`, and `share` comes from `Effort.share`."""
        ranks = problem.traffic.world_size
        loose_ranks = int((problem.rules.pins < 0).sum())
        domains = int(problem.tree.domain.max()) + 1
        needs = _MESH if is_mesh else _NO_MESH
        growth = min(max(loose_ranks / _RANKS_BEFORE_GROWTH, 1), _MOST_GROWTH)
        work = _PASS_WORK * length * min(loose_ranks / needs.ranks_for_full_pass, growth)
        trial = length * max(_TRIAL_WORK_PER_RANK * loose_ranks, _SHORTEST_TRIAL)
        domain_run = min(work * needs.domain_share, _SETTLED_WORK * length * domains)

        if ranks <= LARGE_JOB or problem.rules.has_pins:
            return cls(
                domain_run=share * domain_run,
                shortest_domain_run=0,
                longest_rank_run=share * work,
                is_shared=True,
                trial=trial,
            )
        rank_run = 0 if is_mesh else max(work, _LEAST_WORK_PER_RANK * ranks)
        return cls(
            domain_run=share * max(domain_run, effort.least_domain_work * domains),
            shortest_domain_run=_HARMFUL_WORK * domains,
            longest_rank_run=share * rank_run,
            is_shared=False,
            trial=trial,
        )

    def rank_run(self, spent_on_domains: float) -> float:
        if self.is_shared:
            return self.longest_rank_run - spent_on_domains
        return self.longest_rank_run

    def trial_count(self, work_on_ranks: float) -> int:
        return int(work_on_ranks * _TRIAL_SHARE / self.trial)
