"""Choosing which devices to use, and their order, so that tiles of ranks are seldom cut.

The ranks come as a row of nested tiles, and are given a row of devices. Devices stand in the order
of the tree. Each domain is rounded down to whole tiles, and what is left of it to whole tiles of
the next smaller size. Leftovers are used last, if at all. With tiles of 4 and 2, and domains a, b
and c of 7, 6 and 4 free devices:

    a a a a  b b b b  c c c c    a a  b b    a
    whole tiles of 4             of 2        of 1

Where there are more devices than ranks, a `Style` says which to leave out.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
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
    renumbered,
    run_lengths,
)
from placer.network.tree import Tree
from placer.search.layout.alignment import aligned
from placer.search.layout.shelving import Shelves

_ANY_SIZE = 1 << 30


class Prefer(Enum):
    """What counts first in choosing among devices."""

    WHOLE_TILES = auto()  # and then fast NICs
    FAST_NICS = auto()
    FAST_PORTS = auto()
    FAST_PEERS = auto()  # a fast link to some other usable GPU of the host, such as a bridge
    FAST_GPUS = auto()  # at the job's compute


class Style(NamedTuple):
    """The choices that no rule of thumb settles, so the search tries them."""

    domain_tile: int = _ANY_SIZE  # the largest tile that a domain is rounded down to
    leaf_tile: int = 1  # the largest tile whose ends the leaf switches' ends should meet
    spread: bool = False  # use no more of each domain than needed, to share fewer NICs
    prefer: Prefer = Prefer.WHOLE_TILES
    by_speed: bool = False  # the busiest tiles of ranks get the fastest devices
    is_shelved: bool = False  # tiles of any sizes are fitted into the domains, as whole blocks


class _Cut(NamedTuple):
    """The domains cut into tiles. One entry of each array for each device, in tree order."""

    leftover: Ints  # 0 in a tile of the largest size, 1 in one of the next size, and so on
    grade: Ints  # of the slowest device in its tile, since that holds the others up


class _Ranking(NamedTuple):
    """Each domain's devices from the best on. One entry of each array for each, in tree order."""

    place: Ints  # in its domain, from 0 for the best device
    domain_start: Ints  # where its domain's entries begin
    grade_at: Ints  # of the device that has this place


@dataclass(frozen=True, eq=False)
class _Choice:
    """At least as many devices as there are ranks. Those in tiles of the largest size are first."""

    devices: Ints
    whole_count: int


class Seating:
    """Orders the devices of one tree for one job, given each rank's pinned device or -1."""

    def __init__(self, tree: Tree, pins: Ints) -> None:
        self._tree, self._pins = tree, pins
        self._world_size = len(pins)
        self._leaf = _switch_above(tree, steps_up=1)
        self._pod = _switch_above(tree, steps_up=2)
        self.largest_domain = int(np.bincount(tree.domain).max())
        self.largest_leaf = int(np.bincount(self._leaf).max())
        self.has_spares = len(tree) > self._world_size

        self._grades = _grades(tree)
        # The kinds of speed in which this tree's devices differ
        self.preferences = [prefer for prefer, grade in self._grades.items() if grade.any()]
        self._grades[Prefer.WHOLE_TILES] = self._grades[Prefer.FAST_NICS]

        # Only with spares could a pinned device's surroundings go unused.
        favoured = pins[pins >= 0] if self.has_spares else ints([])
        self._in_order = _tree_order(tree, favoured)
        self._domain_sizes = run_lengths(tree.domain[self._in_order])
        self.has_equal_domains = not np.ptp(self._domain_sizes)
        # Taking one GPU from each NIC in turn leaves a partly used host the most NICs. On an
        # uneven host, it matters more that well-connected GPUs stay together.
        self._turn = occurrence(tree.nic[self._in_order])
        self._turn[tree.has_uneven_host[self._in_order]] = 0
        # Styles that are tried share most of their work.
        self._cached_row = cache(self._row)
        self._cached_choice = cache(self._choice)
        self._cached_ranking = cache(self._ranking)
        self._cached_alignment = cache(self._alignment)
        self._choices: dict[tuple[bytes, int], _Choice] = {}
        self.shelves = cache(self._shelves)

    def domain_tile(self, tile_sizes: list[int], style: Style) -> int:
        """The one of `tile_sizes` that domains are rounded down to."""
        most = min(style.domain_tile, self.largest_domain)
        return max((size for size in tile_sizes if size <= most), default=1)

    def devices(self, tile_sizes: list[int], style: Style) -> Ints:
        """The devices for a row of ranks that is made of nested tiles of the given sizes."""
        domain_tile = self.domain_tile(tile_sizes, style)
        leaf_tile = max((size for size in tile_sizes if size <= style.leaf_tile), default=1)
        row = self._cached_row(
            _dividing_sizes(domain_tile, tile_sizes),
            max(leaf_tile, domain_tile),
            style.spread,
            style.prefer,
        )
        if style.by_speed:
            return row[tiles_by(self._grades[style.prefer][row], domain_tile)]
        return row

    def device_sets(self, tile_sizes: list[int]) -> list[Ints]:
        """A few different sets of devices, for a method that orders the ranks itself."""
        styles = [Style(), Style(domain_tile=1, prefer=Prefer.FAST_NICS), Style(spread=True)]
        if Prefer.FAST_GPUS in self.preferences:
            styles.insert(0, Style(prefer=Prefer.FAST_GPUS))
        different = {}
        for style in styles:
            devices = np.sort(self.devices(tile_sizes, style))
            different[devices.tobytes()] = devices
        return list(different.values())

    def nodes_in_order(self, node_of_device: Ints, prefer: Prefer) -> Groups:
        """The devices of each domain or host: the fastest nodes first, and in each its best."""
        grade = self._grades[prefer][self._in_order]
        sizes = run_lengths(node_of_device[self._in_order])
        starts = offsets(sizes)
        best_first = np.lexsort((self._turn, grade, np.repeat(starts[:-1], sizes)))
        nodes = Groups(ints(self._in_order[best_first]), starts)
        return nodes.select(np.argsort(grade[best_first][starts[:-1]], kind="stable"))

    def _shelves(self, prefer: Prefer) -> Shelves:
        return Shelves(self.nodes_in_order(self._tree.domain, prefer), self._pins)

    def _row(self, sizes: tuple[int, ...], leaf_tile: int, spread: bool, prefer: Prefer) -> Ints:
        """A device for each rank. `sizes` are those of the tiles in a domain, the largest first."""
        choice = self._cached_choice(sizes, spread, prefer)
        if leaf_tile > sizes[0] and choice.whole_count:
            return self._cached_alignment(choice, leaf_tile)
        return choice.devices[: self._world_size]

    def _choice(self, sizes: tuple[int, ...], spread: bool, prefer: Prefer) -> _Choice:
        """Equal choices are one object, so that they are aligned once."""
        most_per_domain = self._even_share(sizes[0]) if spread else self.largest_domain
        cut = self._cut(sizes, most_per_domain, prefer)
        if prefer is Prefer.WHOLE_TILES:
            flaw = pair_labels(cut.leftover, cut.grade)
        else:
            flaw = pair_labels(cut.grade, cut.leftover)

        # If the best devices are more than enough, all are kept, for the leaves to choose among.
        chosen = np.flatnonzero(flaw == flaw.min())
        if len(chosen) < self._world_size:
            chosen = np.sort(np.argsort(flaw, kind="stable")[: self._world_size])
        leftover = cut.leftover[chosen]
        devices = ints(self._in_order[chosen[np.argsort(leftover, kind="stable")]])
        choice = _Choice(devices, int(np.count_nonzero(leftover == 0)))
        return self._choices.setdefault((devices.tobytes(), choice.whole_count), choice)

    def _alignment(self, choice: _Choice, leaf_tile: int) -> Ints:
        whole, leftovers = np.split(choice.devices, [choice.whole_count])
        spare = len(choice.devices) - self._world_size
        order = aligned(self._leaf.take(whole), self._pod.take(whole), leaf_tile, spare)
        return np.concatenate((whole.take(order), leftovers))[: self._world_size]

    def _ranking(self, prefer: Prefer) -> _Ranking:
        domain_sizes = self._domain_sizes
        grade = self._grades[prefer][self._in_order]
        domain_start = np.repeat(offsets(domain_sizes)[:-1], domain_sizes)
        best_first = np.lexsort((self._turn, grade, domain_start))
        place = np.empty_like(domain_start)
        place[best_first] = ramps(domain_sizes)
        return _Ranking(place, domain_start, grade[best_first])

    def _cut(self, sizes: tuple[int, ...], most_per_domain: int, prefer: Prefer) -> _Cut:
        """Cut each domain into tiles, from its best devices on.

        Devices past `most_per_domain` are in no tile, and count as the very last leftovers.
        """
        place, domain_start, grade_at = self._cached_ranking(prefer)
        usable = ints(np.minimum(self._domain_sizes, most_per_domain))
        leftover = np.zeros(len(place), np.int32)
        for size in sizes:
            in_whole_tiles = usable - usable % size
            leftover += place >= np.repeat(in_whole_tiles, self._domain_sizes)

        tile_size = ints([*sizes, 1]).take(leftover)
        last_of_tile = place - place % tile_size + tile_size - 1
        return _Cut(leftover, grade_at.take(domain_start + last_of_tile))

    def _even_share(self, tile: int) -> int:
        """The fewest devices from each domain, in whole tiles, that seat every rank."""
        in_whole_tiles = self._domain_sizes - self._domain_sizes % tile
        for share in range(tile, self.largest_domain + 1, tile):
            if np.minimum(in_whole_tiles, share).sum() >= self._world_size:
                return share
        return self.largest_domain


def tiles_by(key: Ints | Reals, tile: int) -> Ints:
    """The places of a row, with its whole tiles in the order of their largest keys.

    >>> tiles_by(np.array([9, 1, 2, 3, 0]), tile=2).tolist()
    [2, 3, 0, 1, 4]
    """
    places = np.arange(len(key))
    whole_count = len(key) - len(key) % tile
    tiles = places[:whole_count].reshape(-1, tile)
    order = np.argsort(key[tiles].max(axis=1), kind="stable")
    return np.concatenate((tiles[order].ravel(), places[whole_count:]))


def _dividing_sizes(largest: int, tile_sizes: list[int]) -> tuple[int, ...]:
    """`largest`, then each smaller tile size that divides the one before it, down to 1."""
    sizes = [largest]
    for size in sorted({1, *tile_sizes}, reverse=True):
        if size < sizes[-1] and sizes[-1] % size == 0:
            sizes.append(size)
    return tuple(sizes)


def _switch_above(tree: Tree, steps_up: int) -> Ints:
    """Each device's switch in the lowest tier, or the second lowest. 0 if there is no such tier."""
    if steps_up > len(tree.switch_tiers):
        return np.zeros(len(tree), np.int32)
    return tree.switch_tiers[-steps_up]


def _tree_order(tree: Tree, favoured: Ints) -> Ints:
    """All devices, depth first. Nodes with a `favoured` device come first, then the fullest."""
    keys = []  # the most significant first
    for node in tree.tiers:
        merit = np.bincount(node)
        merit[node[favoured]] += len(tree)
        keys += [-merit[node], node]
    keys.append(tree.place_on_host)
    return np.lexsort(keys[::-1])


def _grades(tree: Tree) -> dict[Prefer, Ints]:
    """For each kind of speed, each device's grade: 0 for the fastest, and higher for slower."""
    port = renumbered(-tree.reach)
    is_one_domain = tree.domain.min() == tree.domain.max()  # so that no NIC is used
    nic = renumbered(-tree.nic_share)
    if is_one_domain:
        nic[:] = 0
    elif tree.is_off_its_rail.any():
        nic = renumbered(pair_labels(nic, ints(tree.is_off_its_rail)))
    return {
        Prefer.FAST_NICS: pair_labels(nic, port),
        Prefer.FAST_PORTS: pair_labels(port, nic),
        Prefer.FAST_PEERS: renumbered(-tree.best_peer_bandwidth),
        Prefer.FAST_GPUS: pair_labels(tree.compute_grade, nic * tree.compute_grade.any()),
    }
