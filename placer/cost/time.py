"""The Time contract: from loads on links, and latencies, to seconds. Compiled.

A phase lasts as long as its busiest link takes, in either direction, plus the latency of its
slowest group. A group that cannot fill its links, as with a protocol for small calls, counts as a
link of its own. Phases follow each other, so a step is their sum:

    phase 0  ██████████░░          █ the busiest link: load / bandwidth
    phase 1              ████░     ░ the longest latency
             └───── step ─────┘

Where flows collide, the Network says how long the busiest cable is expected to take.
Where the program gives its compute, the `Schedule` says how much of each phase that hides.
"""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.libc.math import sqrt
from cython.cimports.placer.cost.alike import Fingerprints

from placer.core import arrays
from placer.cost.ledger import Ledger
from placer.cost.schedule import Schedule

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
IntTable: Any = cython.typedef(cython.int[:, ::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]
Masks: Any = cython.typedef(cython.ulonglong[::1])  # type: ignore[misc]

SLOT_BITS = cython.declare(cython.int, 14)  # of the table of phases that were timed before


@cython.ccall
@cython.exceptval(check=False)
def phase_seconds(link_time: cython.double, latency: cython.double) -> cython.double:
    return link_time + latency


@cython.final
@cython.cclass
class Clock:
    """Adds phases up to the time that they are exposed for in a step."""

    stretch: Reals
    window: Ints
    drag: Reals
    hiding_seconds: Reals
    hiding_left: Reals
    seconds: cython.double

    def __init__(self, schedule: Schedule) -> None:
        self.stretch, self.window = schedule.stretch, schedule.window
        self.hiding_seconds, self.drag = schedule.hiding_seconds, schedule.drag
        self.hiding_left = schedule.hiding_seconds.copy()

    def step_seconds(self, link_time: Reals, latency: Reals) -> float:
        """From each phase's busiest link and longest latency."""
        self.start(0)
        for phase in range(len(link_time)):
            self.add(phase, phase_seconds(link_time[phase], latency[phase]))
        return float(self.seconds)

    @cython.cfunc
    @cython.exceptval(check=False)
    def start(self, seconds: cython.double) -> Void:
        self.seconds = seconds
        for window in range(len(self.hiding_left)):
            self.hiding_left[window] = self.hiding_seconds[window]

    @cython.cfunc
    @cython.exceptval(check=False)
    def add(self, phase: cython.int, seconds: cython.double) -> Void:
        seconds *= self.stretch[phase]
        window = self.window[phase]
        if window >= 0:
            hidden = min(seconds, self.hiding_left[window])
            self.hiding_left[window] -= hidden
            seconds -= hidden * (1 - self.drag[window])
        self.seconds += seconds


class PhaseTimes(NamedTuple):
    """One entry of each array for each phase."""

    link_time: arrays.Reals  # of the busiest link
    latency: arrays.Reals
    local_time: arrays.Reals  # of the busiest link that is no uplink
    usual_uplink_time: arrays.Reals  # a mean over the uplinks that leans toward the busiest
    uplink_bytes: arrays.Reals
    busiest_link: arrays.Ints


class StepTimes(NamedTuple):
    """One entry of each array for each placement."""

    seconds: arrays.Reals
    uplink_bytes: arrays.Reals


class GroupLoads(NamedTuple):
    """One entry of each array for each cell that a group adds to."""

    group: arrays.Ints
    cell: arrays.Ints
    amount: arrays.Reals


class Terms:
    """What a step's time is made of, for the annealer. Each term is the largest of some cells.

    The first terms are the phases' link times. Their latencies follow, if the ledger has any.
    """

    def __init__(self, ledger: Ledger) -> None:
        """`ledger` has a row for each phase."""
        traffic, network = ledger.traffic, ledger.network
        self.phase_count, self.link_count = traffic.phase_count, network.link_count
        self.count = self.phase_count
        self.term_of_cell = np.repeat(np.arange(self.phase_count, dtype=np.int32), self.link_count)
        self.seconds_per_amount = np.tile(network.seconds_per_byte, self.phase_count)
        if ledger.has_latency:
            self.count += self.phase_count
            own_terms = np.concatenate((traffic.phase, self.phase_count + traffic.phase))
            self.term_of_cell = np.append(self.term_of_cell, own_terms)
            self.seconds_per_amount = np.append(self.seconds_per_amount, np.ones(len(own_terms)))


@cython.final
@cython.cclass
class Peaks:
    """The value of each of the `Terms`. The annealer writes them, and asks for the step's time."""

    values = cython.declare(Reals, visibility="readonly")
    link_time: Reals
    latency: Reals
    clock: Clock

    def __init__(self, schedule: Schedule) -> None:
        values = np.zeros(2 * len(schedule.stretch))
        self.values = values
        self.link_time, self.latency = np.split(values, 2)
        self.clock = Clock(schedule)

    def step_seconds(self) -> float:
        return self.clock.step_seconds(self.link_time, self.latency)


@cython.final
@cython.cclass
class Timer:
    """Times placements of one job on one network, a phase at a time."""

    ledger: Any
    schedule: Any
    clock: Clock
    write_batches: Any
    route: Any
    hashing: Any  # None unless flows collide
    loads: Any
    device_of: Ints
    phase_starts: Ints
    seconds_per_byte: Reals
    first_uplink: cython.int
    first_own_cell: cython.int
    first_latency_cell: cython.int
    cells: Reals
    is_touched: Ints
    touched: Ints
    touched_count: Ints
    # The figures of the phase that was timed last
    link_time: cython.double
    latency: cython.double
    local_time: cython.double
    uplink_norm: cython.double
    busiest_link: cython.int
    uplink_bytes: cython.double

    def __init__(self, ledger: Ledger, schedule: Schedule) -> None:
        """The phases of `ledger` share one row."""
        self.ledger = ledger
        self.schedule, self.clock = schedule, Clock(schedule)
        self.write_batches, self.route = ledger.flow_maker.write_batches, ledger.route
        self.hashing, self.loads = ledger.hashing, ledger.cells
        self.device_of = ledger.device_of
        self.phase_starts = ledger.traffic.phase_starts
        self.seconds_per_byte = ledger.network.seconds_per_byte
        self.first_uplink = ledger.network.first_uplink
        self.first_own_cell = ledger.first_own_cell
        self.first_latency_cell = ledger.first_latency_cell
        self.cells, self.is_touched, self.touched, self.touched_count = ledger.cells

    def phases(self, device_of: Ints) -> Any:
        """The `PhaseTimes` of one placement."""
        self.device_of[:] = device_of
        uplinks = max(len(self.seconds_per_byte) - self.first_uplink, 1)
        count = len(self.phase_starts) - 1
        times = PhaseTimes._make([*np.zeros((5, count)), np.zeros(count, np.int32)])
        for phase in range(count):
            self._time_phase(phase)
            times.link_time[phase] = self.link_time
            times.latency[phase] = self.latency
            times.local_time[phase] = self.local_time
            times.usual_uplink_time[phase] = self.uplink_norm / sqrt(sqrt(uplinks))
            times.uplink_bytes[phase] = self.uplink_bytes
            times.busiest_link[phase] = self.busiest_link
        return times

    def steps(self, placements: IntTable, limit: cython.double, tolerance: cython.double) -> Any:
        """The `StepTimes` of many placements.

        One that passes `limit`, or `tolerance` times an earlier one, is given up. It gets a time of
        infinity. A phase with the same loads as before is not timed again.
        """
        result = StepTimes(self.schedule.lag(np.asarray(placements)), np.zeros(len(placements)))
        seconds: Reals = result.seconds
        uplink_bytes: Reals = result.uplink_bytes
        infinity: cython.double = np.inf
        fingerprints: Fingerprints = Fingerprints(self.ledger)
        known: Masks = np.zeros(1 << SLOT_BITS, np.ulonglong)
        known_seconds: Reals = np.empty(len(known))
        known_bytes: Reals = np.empty(len(known))
        for number in range(len(placements)):
            for rank in range(len(self.device_of)):
                self.device_of[rank] = placements[number, rank]
            self.clock.start(seconds[number])
            for phase in range(len(self.phase_starts) - 1):
                fingerprint = fingerprints.of_phase(phase)
                slot: cython.int = fingerprint >> (64 - SLOT_BITS)
                if known[slot] != fingerprint or not fingerprint:
                    self._time_phase(phase)
                    known[slot], known_bytes[slot] = fingerprint, self.uplink_bytes
                    known_seconds[slot] = phase_seconds(self.link_time, self.latency)
                self.clock.add(phase, known_seconds[slot])
                seconds[number] = self.clock.seconds
                uplink_bytes[number] += known_bytes[slot]
                if seconds[number] > limit:
                    seconds[number] = infinity
                    break
            if seconds[number] * tolerance < limit:
                limit = seconds[number] * tolerance
        return result

    def link_seconds(self, device_of: Ints, phase: cython.int) -> Any:
        """How long each link is busy in one phase."""
        self.device_of[:] = device_of
        self.write_batches(self.phase_starts[phase], self.phase_starts[phase + 1], self.route)
        seconds = np.multiply(self.cells[: self.first_own_cell], self.seconds_per_byte)
        self._clear()
        return seconds

    def group_loads(self, device_of: Ints, first: cython.int, end: cython.int) -> Any:
        """The `GroupLoads` of the groups from `first` up to `end`."""
        self.device_of[:] = device_of
        cells: Ints = np.empty(0, np.int32)
        amounts: Reals = np.empty(0)
        cell_counts: Ints = np.empty(end - first, np.int32)
        count: cython.long = 0
        for group in range(first, end):
            self.write_batches(group, group + 1, self.route)
            cell_counts[group - first] = self.touched_count[0]
            if count + self.touched_count[0] > len(cells):
                room = 2 * (count + self.touched_count[0])
                cells, amounts = np.resize(cells, room), np.resize(amounts, room)
            for i in range(self.touched_count[0]):
                cells[count], amounts[count] = self.touched[i], self.cells[self.touched[i]]
                count += 1
            self._clear()
        groups = np.repeat(np.arange(first, end, dtype=np.int32), cell_counts)
        return GroupLoads(groups, np.asarray(cells)[:count], np.asarray(amounts)[:count])

    @cython.cfunc
    def _time_phase(self, phase: cython.int) -> None:
        link_time: cython.double = 0
        busiest_link: cython.int = -1
        if self.hashing is not None:
            self.hashing.clear()
        self.write_batches(self.phase_starts[phase], self.phase_starts[phase + 1], self.route)
        if self.hashing is not None:
            link_time, busiest_link = self.hashing.busiest(self.loads)
        alone = latency = local_time = power_sum = uplink_bytes = 0.0
        for i in range(self.touched_count[0]):
            cell = self.touched[i]
            amount = self.cells[cell]
            self.cells[cell] = self.is_touched[cell] = 0
            if cell >= self.first_own_cell:
                if cell >= self.first_latency_cell:
                    latency = max(latency, amount)
                else:
                    alone = max(alone, amount)
                continue
            seconds = amount * self.seconds_per_byte[cell]
            if seconds > link_time:
                link_time, busiest_link = seconds, cell
            if cell < self.first_uplink:
                local_time = max(local_time, seconds)
            else:
                uplink_bytes += amount / 2  # what goes up one uplink comes down another
                power_sum += (seconds * seconds) * (seconds * seconds)
        self.touched_count[0] = 0
        self.link_time, self.local_time = max(link_time, alone), max(local_time, alone)
        self.latency = latency
        self.uplink_norm = sqrt(sqrt(power_sum))
        self.busiest_link, self.uplink_bytes = busiest_link, uplink_bytes

    @cython.cfunc
    def _clear(self) -> None:
        for i in range(self.touched_count[0]):
            self.cells[self.touched[i]] = self.is_touched[self.touched[i]] = 0
        self.touched_count[0] = 0
