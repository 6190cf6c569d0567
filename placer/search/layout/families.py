"""The families of groups that carry most of a job's bytes.

A phase may hold the ops of several meshes, and each mesh wants a nesting of its own. So a family is
the groups of one op, and of any other that has the same. A phase of many ops, as in a trace that
lists each group's calls, is one family.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from placer.core.arrays import Groups, ints, offsets
from placer.cost.traffic import Pattern, Traffic

_MOST_PHASES = 8
_MOST_FAMILIES = 12
_MOST_FAMILIES_OF_A_PHASE = 4


class Family(NamedTuple):
    groups: Groups
    pattern: Pattern  # of its first group
    bytes: float  # that all its groups send in a step


def heaviest_families(traffic: Traffic) -> list[Family]:
    """The heaviest first."""
    families: dict[tuple[bytes, bytes], Family] = {}
    for first, end in _spans(traffic):
        groups = traffic.groups.between(first, end)
        content = groups.members.tobytes(), groups.starts.tobytes()
        family = families.get(content, Family(groups, Pattern(traffic.pattern[first]), 0))
        sent = float(traffic.group_bytes[first:end].cumsum()[-1])  # adds alike on every machine
        families[content] = family._replace(bytes=family.bytes + sent)
    return sorted(families.values(), key=lambda family: -family.bytes)[:_MOST_FAMILIES]


def _spans(traffic: Traffic) -> Iterator[tuple[int, int]]:
    """Where the groups of each family begin and end."""
    batch_starts = offsets(ints([batch.group_count for batch in traffic.batches]))
    for phase in traffic.heaviest_phases(_MOST_PHASES):
        first, end = traffic.phase_starts[phase : phase + 2].tolist()
        inner_starts = batch_starts[(first < batch_starts) & (batch_starts < end)].tolist()
        if len(inner_starts) >= _MOST_FAMILIES_OF_A_PHASE:
            inner_starts = []
        yield from pairwise([first, *inner_starts, end])
