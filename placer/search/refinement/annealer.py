"""Simulated annealing on the links' loads. Compiled.

A cell holds one link's time in one phase, or one group's latency. A term is a set of cells of which
only the largest counts toward the step: all links of a phase, or all its latencies.

Most moves leave every term's largest cell as it is, so the true time cannot tell good moves from
bad. The annealer lowers a smooth time instead, in which each term counts as the 4-norm of how far
its cells stand above a floor:

    cell 0  ██████|████      excess 4
    cell 1  ██████|███       excess 3      power = 4⁴ + 3⁴ = 337
    cell 2  ████  |          none          norm  = 337^¼   = 4.28
                floor

Relieving cell 1 lowers the norm, though not the largest cell. The result of a run is the placement
with the least true time among those that were checked on the way.

Only +, *, / and sqrt decide anything, since they round alike on every machine.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.math import sqrt

from placer.core.arrays import offsets, run_lengths
from placer.cost.moves import Moves
from placer.cost.time import Peaks, Terms
from placer.search.problem import Problem
from placer.search.refinement.strain import Strain

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Longs: Any = cython.typedef(cython.long[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

# The units of work that any move takes, beside those for the members and cells that it touches.
MOVE_WORK = cython.declare(cython.int, 16)
# The mover is steered anew after this much work, or after this much for each cell if that is more.
STEERING_WORK = cython.declare(cython.long, 60_000)
STEERING_WORK_PER_CELL = cython.declare(cython.long, 16)
# A relative difference this small may be rounding alone.
ROUNDING = cython.declare(cython.double, 1e-9)


@cython.final
@cython.cclass
class Annealer:
    """Anneals placements of one job on one network, by the moves of one `Mover`."""

    ledger: Any
    moves: Any
    peaks: Any
    mover: Any
    strain: Any
    random_state: cython.uint
    unpaid_work: Longs  # as in `Rulebook`
    # The pending change: what the last move adds to each cell, and the cells that it has touched
    change: Reals
    is_touched: Ints
    touched: Ints
    touched_count: Ints  # its one entry says how much of `touched` is in use
    # For each cell
    term_of_cell: Ints
    seconds_per_amount: Reals  # turns its change into a time
    seconds: Reals
    run_starts: Ints  # of the runs of cells that have the same term
    strain_of_cell: Reals  # its part in the smooth time
    # For each term
    time_elsewhere: Reals  # the term takes this long whatever its cells hold
    weight: Reals  # what a second of it adds to the step
    floor: Reals
    power: Reals  # the sum of the fourth powers of its cells' excess over the floor
    pending_power: Reals  # the same, with the pending change
    highest_power: Reals  # since the last recount
    norm: Reals  # the fourth root of the power
    peak: Reals  # its true time, at the last recount

    def __init__(self, problem: Problem, mover: Any, time_elsewhere: Any, weights: Any) -> None:
        """`time_elsewhere` is each phase's time on links that `problem` leaves out."""
        model = problem.model
        self.mover = mover
        self.unpaid_work = model.rulebook.unpaid_work
        self.strain = Strain(model, problem.rules.pins < 0)
        self.ledger = model.ledger_for_moves()
        self.moves = Moves(self.ledger, mover.ranks, mover.targets)
        self.change, self.is_touched, self.touched, self.touched_count = self.ledger.cells

        terms = Terms(self.ledger)
        self.term_of_cell = terms.term_of_cell
        self.seconds_per_amount = terms.seconds_per_amount
        self.seconds, self.strain_of_cell = np.zeros((2, len(self.change)))
        self.run_starts = offsets(run_lengths(terms.term_of_cell))

        no_latency = np.zeros(terms.phase_count)
        self.time_elsewhere = np.concatenate((time_elsewhere, no_latency))
        self.weight = weights
        self.power, self.pending_power, self.highest_power, self.norm = np.zeros((4, terms.count))
        self.peaks = Peaks(model.schedule)
        self.peak = self.peaks.values

    def run(self, start: Any, floors: Reals, heat: cython.double, work: cython.long) -> Any:
        """The fastest placement met on the way from `start`.

        floors: for each term, the time below which its cells are ignored.
        heat: how readily moves for the worse are accepted at first. At 1, a move that adds one
            cell's share of the smooth time passes half of the time. It falls to 0 over the run.
        work: the length of the run, in units of about ten nanoseconds.
        """
        placement = self.ledger.device_of
        best = start.copy()
        best_seconds = self._begin(start, floors)
        first_temperature = heat * self._share_of_one_cell()

        device_of: Ints = placement
        moved_ranks: Ints = self.mover.ranks
        origins: Ints = self.mover.origins
        last_shape: Ints = self.mover.last_shape
        drawing_work: Ints = self.mover.last_work
        moves_of_shape: Reals = self.mover.menu.moves
        work_of_shape: Reals = self.mover.menu.work
        effect_of_shape: Reals = self.mover.menu.effect
        propose = self.mover.propose
        make_pending = self.moves.move  # also moves the ranks in `placement`
        work_done: cython.long = 0
        next_recount: cython.long = 0
        next_steering: cython.long = 0
        is_accepted: cython.bint = False
        has_changed: cython.bint = False  # since the last recount
        moved_count: cython.int
        members_visited: cython.int
        while work_done < work:
            if work_done >= next_steering:
                self._steer()
                next_steering += max(STEERING_WORK, STEERING_WORK_PER_CELL * len(self.seconds))
            moved_count = propose(is_accepted)
            members_visited = make_pending(moved_count) if moved_count else 0
            move_work = MOVE_WORK + self.touched_count[0] // 2 + 2 * members_visited
            move_work += drawing_work[0] // 2
            work_done += move_work
            if self.unpaid_work[0] > 0:
                work_done += self.unpaid_work[0]
                self.unpaid_work[0] = 0
            moves_of_shape[last_shape[0]] += 1
            work_of_shape[last_shape[0]] += move_work

            share_left = 1 - cython.cast(cython.double, work_done) / work
            temperature = first_temperature * share_left * share_left
            allowed_rise = temperature * self._random_exponential()
            rise = self._pending_rise() if moved_count else 0.0
            is_accepted = moved_count > 0 and rise <= allowed_rise
            if is_accepted:
                self.moves.keep()
                effect_of_shape[last_shape[0]] += abs(rise)
                self._keep_pending()
                has_changed = True
            else:
                for i in range(moved_count):
                    device_of[moved_ranks[i]] = origins[i]
            self._clear_pending()

            # The true time takes a look at every cell, so it is checked only now and then.
            is_due = work_done >= next_recount or work_done >= work
            if has_changed and (is_due or self._has_drifted()):
                seconds = self._recount()
                if seconds <= best_seconds * (1 + ROUNDING):
                    best[:] = placement
                    best_seconds = min(seconds, best_seconds)
                next_recount = work_done + 2 * len(self.seconds)
                has_changed = False
        return best

    @cython.cfunc
    def _begin(self, start: Any, floors: Reals) -> cython.double:
        """Fill the cells for the placement `start`, and return its true time."""
        self.floor = floors
        self.random_state = 1
        self.mover.begin(start)
        self.seconds[:] = 0
        self.moves.begin(start)
        self._keep_pending()
        self._clear_pending()
        return self._recount()

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _pending_rise(self) -> cython.double:
        """How much the pending change would raise the smooth time."""
        for term in range(len(self.power)):
            self.pending_power[term] = self.power[term]
        for i in range(self.touched_count[0]):
            cell = self.touched[i]
            if not self.change[cell]:  # as for most members of a large group, which stay put
                continue
            term = self.term_of_cell[cell]
            before = self.seconds[cell] - self.floor[term]
            after = before + self.change[cell] * self.seconds_per_amount[cell]
            self.pending_power[term] += _fourth_power(after) - _fourth_power(before)
        rise = 0.0
        for term in range(len(self.power)):
            if self.pending_power[term] != self.power[term]:
                rise += self.weight[term] * (
                    _fourth_root(self.pending_power[term]) - self.norm[term]
                )
        return rise

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _keep_pending(self) -> Void:
        """Add the pending change to the cells, and take over the powers of `_pending_rise`."""
        for i in range(self.touched_count[0]):
            cell = self.touched[i]
            self.seconds[cell] += self.change[cell] * self.seconds_per_amount[cell]
        for term in range(len(self.power)):
            self.power[term] = self.pending_power[term]
            self.norm[term] = _fourth_root(self.power[term])
            self.highest_power[term] = max(self.highest_power[term], self.power[term])

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _clear_pending(self) -> Void:
        for i in range(self.touched_count[0]):
            cell = self.touched[i]
            self.change[cell] = 0
            self.is_touched[cell] = 0
        self.touched_count[0] = 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _has_drifted(self) -> cython.bint:
        """Whether a power has shrunk so far that the rounding errors of its former size show."""
        for term in range(len(self.power)):
            if self.power[term] < self.highest_power[term] * ROUNDING:
                return True
        return False

    @cython.cfunc
    def _share_of_one_cell(self) -> cython.double:
        """The part of the smooth time that is due to one cell above the floor in each term."""
        cells_above: Ints = np.zeros(len(self.norm), np.int32)
        for cell in range(len(self.seconds)):
            term = self.term_of_cell[cell]
            if self.seconds[cell] > self.floor[term] * (1 + ROUNDING):
                cells_above[term] += 1
        share = 0.0
        for term in range(len(self.norm)):
            share += self.weight[term] * self.norm[term] / max(cells_above[term], 1)
        return share

    @cython.cfunc
    def _recount(self) -> cython.double:
        """Work out each term afresh from its cells, and return the true time."""
        self.power[:] = 0
        self.peak[:] = self.time_elsewhere
        for run in range(len(self.run_starts) - 1):
            self._count_in(self.run_starts[run], self.run_starts[run + 1])
        for term in range(len(self.power)):
            self.norm[term] = _fourth_root(self.power[term])
            self.highest_power[term] = self.power[term]
        seconds: cython.double = self.peaks.step_seconds()
        return seconds

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _count_in(self, first: cython.int, end: cython.int) -> Void:
        """Add a run of cells to their term."""
        term = self.term_of_cell[first]
        power, peak, floor = self.power[term], self.peak[term], self.floor[term]
        for cell in range(first, end):
            power += _fourth_power(self.seconds[cell] - floor)
            peak = max(peak, self.seconds[cell])
        self.power[term], self.peak[term] = power, peak

    @cython.cfunc
    def _steer(self) -> None:
        """Tell the mover which shapes of move pay, and which ranks are under strain."""
        self.mover.menu.revise()
        for cell in range(len(self.seconds)):
            term = self.term_of_cell[cell]
            power = _fourth_power(self.seconds[cell] - self.floor[term])
            if power > 0 and self.power[term] > 0:
                power *= self.weight[term] * self.norm[term] / self.power[term]
            self.strain_of_cell[cell] = power
        of_ranks = self.strain.of_ranks(np.asarray(self.strain_of_cell), self.ledger.device_of)
        np.cumsum(of_ranks, out=np.asarray(self.mover.strain_so_far))

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _random_exponential(self) -> cython.double:
        """About -log2 of a uniform random number: above 1 half of the time, above 2 a quarter.

        Logarithms differ between machines, so this one runs straight between the powers of 2.
        """
        self.random_state = self.random_state * 1664525 + 1013904223  # linear congruential
        uniform = (self.random_state + 1.0) / 4294967296.0  # of 2**32 states
        doublings = 0.0
        while uniform < 0.5:
            uniform *= 2
            doublings += 1
        return doublings + 2 * (1 - uniform)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _fourth_power(excess: cython.double) -> cython.double:
    """0 for a negative excess."""
    square = max(excess, 0.0) * excess
    return square * square


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _fourth_root(power: cython.double) -> cython.double:
    """0 for a power that rounding has made negative."""
    root: cython.double = sqrt(sqrt(max(power, 0.0)))
    return root
