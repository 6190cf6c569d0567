"""A step's traffic as flat arrays: phases, their groups, and the calls that each group makes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Groups, Ints, Reals, ints, pair_labels, ramps, summed

# In the process graph, how many others a member of an all-to-all has an edge to, at most.
_FAN_OUT = 7


class Pattern(IntEnum):
    """Who sends to whom in a group."""

    RING = 0  # each member to the next
    ALL_TO_ALL = 1  # each member to each other one
    PAIR = 2  # the first of two members to the second


class Call(NamedTuple):
    """One op of the program, as the group with its largest tensor makes it."""

    position: int  # among the program's ops
    op: str
    size: float  # bytes of the whole tensor
    repeats: float  # per step, without the share that the op says is hidden


class Batch(NamedTuple):
    """Groups that stand together in one phase, and the calls that all of them make."""

    group_count: int
    calls: tuple[Call, ...]


class Workload(NamedTuple):
    """The calls of a batch, as those of its groups make them that are alike in size."""

    calls: tuple[Call, ...]
    members: int  # of the op's own group; a pair may be only a part of that
    scale: float  # of each call's size, rounded down by a few percent at most


class Timing(NamedTuple):
    """When in a step a phase runs."""

    is_in_passes: bool = False  # for each microbatch, and not once at the end
    is_in_prefill: bool = False
    behind: str | None = None  # the window of compute that can hide it


class Edges(NamedTuple):
    """The process graph. One entry of each array for each two ranks that exchange bytes."""

    low: Ints
    high: Ints
    volume: Reals  # bytes per step, both ways together


@dataclass(frozen=True, eq=False, repr=False)
class Traffic:
    """The groups of all phases in a row. Each has two or more members.

    The groups of a phase run at the same time, and phases run one after another.
    """

    world_size: int
    groups: Groups
    phase_starts: Ints  # each phase's first group, then the number of groups
    # One entry for each group
    pattern: Ints
    volume: Reals  # bytes per step on each hop of a ring, or from one member to another
    workload: Ints  # its place in `workloads`
    sends_before: Ints  # for a pair in a long chain of sends, how many pairs of it come earlier
    origin: Ints  # a label, shared by the pairs that come from one of an op's own groups
    # For each member, how many ranks it stands for: 1, except in traffic between domains
    heads: Ints
    workloads: tuple[Workload, ...] = ()
    batches: tuple[Batch, ...] = ()  # all groups, in order; empty for a part of the phases
    timings: tuple[Timing, ...] = ()  # of each phase; empty for a part of them

    @property
    def phase_count(self) -> int:
        return len(self.phase_starts) - 1

    @cached_property
    def phase(self) -> Ints:
        """Each group's phase."""
        return ints(np.repeat(np.arange(self.phase_count), np.diff(self.phase_starts)))

    @cached_property
    def group_bytes(self) -> Reals:
        """All the bytes that each group sends."""
        sizes = self.groups.sizes.astype(float)
        hops = by_pattern(self.pattern, ring=sizes, all_to_all=sizes * (sizes - 1), pair=1)
        return self.volume * hops

    @cached_property
    def phase_bytes(self) -> Reals:
        """All the bytes that each phase sends."""
        return np.bincount(self.phase, self.group_bytes, self.phase_count).astype(float)

    def heaviest_phases(self, count: int) -> list[int]:
        return [int(phase) for phase in np.argsort(-self.phase_bytes, kind="stable")[:count]]

    def groups_in(self, phase: int) -> Groups:
        return self.groups.between(self.phase_starts[phase], self.phase_starts[phase + 1])

    def of_phases(self, chosen: Ints) -> Traffic:
        """The traffic of the chosen phases alone."""
        groups_by_phase = Groups(ints(np.arange(len(self.groups))), self.phase_starts)
        chosen_groups = groups_by_phase.select(ints(chosen))
        kept = chosen_groups.members
        return replace(
            self,
            groups=self.groups.select(kept),
            phase_starts=chosen_groups.starts,
            pattern=self.pattern[kept],
            volume=self.volume[kept],
            workload=self.workload[kept],
            sends_before=self.sends_before[kept],
            origin=self.origin[kept],
            heads=self.heads[self.groups.entries(kept)],
            batches=(),
            timings=(),
        )

    @cached_property
    def edges(self) -> Edges:
        """Who sends how much to whom, if rings follow the order of their members.

        A wide all-to-all is no clique here: each member's bytes go to a few evenly spaced others.
        """
        owner, sizes = self.groups.owner, self.groups.sizes
        is_all_to_all = self.pattern == Pattern.ALL_TO_ALL
        fan_out = np.where(is_all_to_all, np.minimum(sizes - 1, _FAN_OUT), 1)
        volume = self.volume * np.where(is_all_to_all, (sizes - 1) / fan_out, 1)

        # `source` and `target` are entries of `groups.members`, one pair for each edge.
        position = ramps(sizes)
        only_receives = (self.pattern[owner] == Pattern.PAIR) & (position > 0)
        partners = np.where(only_receives, 0, fan_out[owner])
        source = np.repeat(np.arange(len(owner)), partners)
        group = owner[source]
        distance = 1 + ramps(partners) * (sizes[group] - 1) // fan_out[group]
        target = self.groups.starts[group] + (position[source] + distance) % sizes[group]

        low, high = np.sort(self.groups.members[np.stack((source, target))], axis=0)
        first, total = summed(pair_labels(low, high), volume[group])
        has_bytes = total > 0
        return Edges(low[first[has_bytes]], high[first[has_bytes]], total[has_bytes])


def by_pattern(
    pattern: Ints, ring: Reals | float, all_to_all: Reals | Ints | float, pair: Reals | float
) -> Reals:
    """For each group, the figure that is given for its pattern."""
    of_others = np.where(pattern == int(Pattern.ALL_TO_ALL), all_to_all, pair)
    return np.where(pattern == int(Pattern.RING), ring, of_others)
