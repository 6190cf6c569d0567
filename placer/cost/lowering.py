"""From a program's ops to its Traffic.

Ops that share no rank run at the same time, as one phase. Phases that differ only in scale load the
same links in the same proportion, so they are priced as one: a trace of thousands of ops usually
leaves a handful. Each call is still listed with its own size.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from placer.core.arrays import (
    Groups,
    Ints,
    Reals,
    ints,
    occurrence,
    offsets,
    pair_labels,
    ramps,
    run_lengths,
)
from placer.core.errors import check_limit
from placer.cost.collectives.patterns import CROWD, pattern_of, share_of_tensor
from placer.cost.traffic import Batch, Call, Pattern, Timing, Traffic, Workload
from placer.program import Op, Program
from placer.program.compute import PASSES
from placer.program.op import MAX_MEMBERS

# Groups whose tensors differ in size share a workload if they round to the same of these steps.
_STEPS_PER_DOUBLING = 8
# Less of a call counts as none, since dividing by its bytes could overflow.
_LEAST_REPEATS = 1e-30


def traffic_of(
    program: Program, ops: Sequence[Op] | None = None, *, is_scheduled: bool = False
) -> Traffic:
    """The traffic of a program, or of some of its ops.

    If it `is_scheduled` beside the program's compute, an op with a window counts in full.
    """
    ops = program.ops if ops is None else ops
    lowering = _Lowering(program, is_scheduled)
    merged: dict[Hashable, list[_Draft]] = {}
    members = 0
    for phase in lowering.phases(ops):
        earlier = merged.setdefault(_proportions(phase), phase)
        if earlier is phase:
            members += sum(len(draft.layout.groups.members) for draft in phase)
            what = "members of groups in the program's phases"
            check_limit(members, MAX_MEMBERS, what, "leave out the lightest ops")
        else:
            for twin, draft in zip(earlier, phase, strict=True):
                twin.absorb(draft)
    return _joined(program.world_size, list(merged.values()))


def phases(program: Program, ops: Sequence[Op]) -> list[list[int]]:
    """Ops by position. Each joins the first phase after every earlier op that shares a rank."""
    first_open_phase = np.zeros(program.world_size, np.int32)
    positions_by_phase: dict[int, list[int]] = {}
    for position, op in enumerate(ops):
        if op.op == "recv":  # its send carries the bytes
            continue
        ranks = program.groups_of(op).members
        phase = int(first_open_phase[ranks].max(initial=0))
        first_open_phase[ranks] = phase + 1
        positions_by_phase.setdefault(phase, []).append(position)
    return list(positions_by_phase.values())


class _Layout(NamedTuple):
    """The groups in which an op's bytes move."""

    identity: int  # shared by layouts with the same pattern and groups
    pattern: Pattern
    groups: Groups
    origin: Ints  # for each group, the one of the op's own groups that it comes from
    sends_before: Ints


def traffic_in_turn(program: Program) -> Traffic:
    """The traffic in which each op is a phase of its own, so that each has its own time."""
    lowering = _Lowering(program, is_scheduled=False)
    drafts = [phase for op in program.ops for phase in lowering.phases([op])]
    return _joined(program.world_size, drafts)


@dataclass
class _Draft:
    """A batch that later phases may still add calls to."""

    layout: _Layout
    is_all_reduce: bool
    members: Ints  # for each group, of the op's own group
    sizes: Reals  # of the first call's tensors: one for each group, or one for all
    volume: Reals
    calls: list[Call]
    timing: Timing

    def absorb(self, other: _Draft) -> None:
        self.volume = self.volume + other.volume
        self.calls += other.calls


class _Lowering:
    """Turns ops into drafts, working out each distinct layout once."""

    def __init__(self, program: Program, is_scheduled: bool) -> None:
        self._program = program
        self._is_scheduled = is_scheduled
        self._layouts: dict[Hashable, _Layout] = {}
        self._identities: dict[Hashable, int] = {}

    def phases(self, ops: Sequence[Op]) -> Iterator[list[_Draft]]:
        """Ops that could run together still make two phases if their timings differ."""
        for positions in phases(self._program, ops):
            by_timing: dict[Timing, list[_Draft]] = {}
            lowered = (self._draft(ops[position], position) for position in positions)
            for draft in sorted(filter(None, lowered), key=lambda draft: draft.layout.identity):
                by_timing.setdefault(draft.timing, []).append(draft)
            yield from by_timing.values()

    def _draft(self, op: Op, position: int) -> _Draft | None:
        """None for an op that takes no time: it is never exposed, or no group has two members."""
        timing = Timing()
        if self._is_scheduled:
            timing = Timing(op.during in PASSES, op.during == "prefill", op.behind)
        repeats = op.count * (op.exposed if timing.behind is None else 1)
        if repeats < _LEAST_REPEATS:
            return None
        listed = self._program.groups_of(op)
        layout = self._layout(op, listed)
        if not len(layout.groups):
            return None
        sizes = np.array(op.sizes(self._program.batch), float)
        if len(sizes) > 1:
            sizes = sizes[layout.origin]
        members = listed.sizes[layout.origin]
        volume = sizes * repeats * share_of_tensor(op.op, members.astype(float))
        call = Call(position, op.op, float(sizes.max()), repeats)
        return _Draft(layout, op.op == "all_reduce", members, sizes, volume, [call], timing)

    def _layout(self, op: Op, listed: Groups) -> _Layout:
        pattern = pattern_of(op.op, largest_group=listed.sizes.max(initial=0))
        partners = (op.op, op.shift, op.wrap, op.root_position) if pattern is Pattern.PAIR else None
        key = listed, pattern, partners
        if key not in self._layouts:
            if pattern is Pattern.PAIR:
                groups, origin = _pairs(op, listed)
            else:
                origin = np.flatnonzero(listed.sizes > 1)
                groups = listed.select(origin)
            content = pattern, groups.members.tobytes(), groups.starts.tobytes()
            identity = self._identities.setdefault(content, len(self._identities))
            sends_before = np.zeros(len(groups), np.int32)
            if op.op == "send" and abs(op.shift) == 1:
                sends_before = np.where(listed.sizes[origin] > CROWD, occurrence(origin), 0)
            self._layouts[key] = _Layout(identity, pattern, groups, origin, sends_before)
        return self._layouts[key]


def _pairs(op: Op, groups: Groups) -> tuple[Groups, Ints]:
    """The senders and receivers of an op that goes by pairs, and the group of each pair."""
    position = ramps(groups.sizes)
    size = groups.sizes[groups.owner]
    if op.op != "send":
        partner = np.full_like(position, op.root_position)
    elif op.wrap:
        partner = (position + op.shift) % size
    else:
        partner = position + op.shift
    entry = np.flatnonzero((partner >= 0) & (partner < size) & (partner != position))
    partner_entry = entry - position[entry] + partner[entry]
    is_from_root = op.op in ("scatter", "broadcast")
    ends = (partner_entry, entry) if is_from_root else (entry, partner_entry)
    return Groups.of_rows(groups.members[np.stack(ends, axis=1)]), groups.owner[entry]


def _proportions(phase: list[_Draft]) -> Hashable:
    """What two phases have in common if one is a multiple of the other."""

    def relative(amounts: Reals) -> bytes:
        return bytes((amounts / (amounts.max() or 1)).astype(np.float32).tobytes())

    kinds = tuple((draft.layout.identity, draft.is_all_reduce, draft.members[0]) for draft in phase)
    volumes = relative(np.concatenate([draft.volume for draft in phase]))
    repeats = relative(np.array([draft.calls[0].repeats for draft in phase]))
    return kinds, volumes, repeats, phase[0].timing


def _workloads(draft: _Draft, known: list[Workload]) -> Ints:
    """Each group's place in `known`, to which the draft's workloads are added."""
    calls, first = tuple(draft.calls), len(known)
    if len(draft.sizes) == 1 and not np.ptp(draft.members):
        known.append(Workload(calls, int(draft.members[0]), 1.0))
        return np.full(len(draft.members), first)
    relative = np.broadcast_to(draft.sizes / (draft.sizes.max() or 1), draft.members.shape)
    fraction, exponent = np.frexp(relative)
    steps = 2 * _STEPS_PER_DOUBLING  # fractions lie between 1/2 and 1
    scale = np.ldexp(np.floor(fraction * steps) / steps, exponent)
    labels = pair_labels(draft.members, np.unique(scale, return_inverse=True)[1])
    _, examples, places = np.unique(labels, return_index=True, return_inverse=True)
    known += [Workload(calls, int(draft.members[each]), float(scale[each])) for each in examples]
    return first + places


def _origins(layouts: list[_Layout]) -> Ints:
    """For each group, the position of the first that comes from the same one of an op's groups."""
    runs = ints(np.concatenate([[], *(run_lengths(layout.origin) for layout in layouts)]))
    return np.repeat(offsets(runs)[:-1], runs)


def _joined(world_size: int, drafts_by_phase: list[list[_Draft]]) -> Traffic:
    drafts = [draft for phase in drafts_by_phase for draft in phase]
    groups = Groups.joined([draft.layout.groups for draft in drafts])
    group_counts = ints([len(draft.layout.groups) for draft in drafts])
    phase_sizes = [sum(len(draft.layout.groups) for draft in phase) for phase in drafts_by_phase]
    workloads: list[Workload] = []
    workload = ints(np.concatenate([[], *(_workloads(draft, workloads) for draft in drafts)]))
    return Traffic(
        world_size=world_size,
        groups=groups,
        phase_starts=offsets(ints(phase_sizes)),
        pattern=np.repeat(ints([draft.layout.pattern for draft in drafts]), group_counts),
        volume=np.concatenate([[], *(draft.volume for draft in drafts)]),
        workload=workload,
        sends_before=ints(np.concatenate([[], *(draft.layout.sends_before for draft in drafts)])),
        origin=_origins([draft.layout for draft in drafts]),
        heads=np.ones(len(groups.members), np.int32),
        workloads=tuple(workloads),
        batches=tuple(Batch(len(draft.layout.groups), tuple(draft.calls)) for draft in drafts),
        timings=tuple(phase[0].timing for phase in drafts_by_phase),
    )
