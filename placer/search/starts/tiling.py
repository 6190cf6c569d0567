"""The start for regular traffic: pair a row of ranks with a row of devices.

    ranks, by a nesting of the axes     [0  2][1  3] [4  6][5  7]
    devices, in a style of seating       a0 a1 a2 a3  b0 b1 b2 b3

Where tiles or domains differ in size, the row can also be shelved: each tile that fits a domain
goes there whole, and one with a pinned rank goes to that rank's domain.

A nesting and a style make a recipe. The search for a good one is best first, on the true cost: the
next recipe to try is always a small change to the most promising one that has any change left.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from functools import cached_property
from heapq import heappop, heappush
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from placer.core.arrays import Ints, Reals
from placer.cost.rearranging import Rearranging
from placer.cost.score import TIE, Score
from placer.program.tiles import WHOLE
from placer.search.constraints.pins import moved_to_pins
from placer.search.layout.nesting import Nesting, capped, reorderings
from placer.search.layout.seating import Prefer, Style, tiles_by
from placer.search.starts.interface import Context, Proposals
from placer.search.variety import unlike_inside_domains

_PROPOSED = 4  # of the fastest tilings, and as many of the most promising
_PROPOSED_FOR_REPAIR = 2  # if all break a rule
_REPEATS_PER_TRY = 3  # a recipe that repeats a placement is not scored, and costs a third
_MOST_LEAVES_PER_TILE = 4  # leaves are not aligned with tiles that span more of them
_UPLINK_TIE_BREAK = 1e-3  # of two tilings that are equally fast, prefer idler uplinks


class _Recipe(NamedTuple):
    nesting: Nesting
    style: Style


class _Promise(NamedTuple):
    """The least is the most promising."""

    breaks_rules: bool
    outlook: float  # a tiling's time, averaged with the time that refinement may bring it to


class _Tiling(NamedTuple):
    recipe: _Recipe
    score: Score
    promise: _Promise


class _Lead(NamedTuple):
    """A recipe that was tried, as an entry of the heap."""

    promise: _Promise
    number: int  # among equals, the earliest comes first
    changes: Iterator[_Recipe]  # those not yet looked at


def propose(context: Context) -> Proposals:
    """The fastest few tilings, and the most promising for each of a few ways to fill a domain."""
    tilings = _Tiler(context).search()
    scores = [tiling.score for tiling in tilings if not tiling.promise.breaks_rules]
    if not scores:
        scores = [tiling.score for tiling in tilings[:_PROPOSED_FOR_REPAIR]]
    fastest = sorted(scores, key=lambda score: score.seconds)[:_PROPOSED]
    promising = unlike_inside_domains(scores)[:_PROPOSED]
    placements = fastest + [score for score in promising if score not in fastest]
    return Proposals(placements, have_straight_rails=True, nesting=tilings[0].recipe.nesting)


class _Tiler:
    """Searches the tilings of one problem."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._problem, self._axes, self._seating = context.problem, context.axes, context.seating
        is_even = self._axes.is_mesh and self._seating.has_equal_domains
        self._may_shelve = self._problem.rules.has_pins or not is_even
        self._most_tries = context.effort.tilings(self._problem, self._axes.is_regular)
        self._pricing = Rearranging(self._problem.model, self._problem.default)
        self._tried: set[_Recipe] = set()
        self._by_checksum: dict[int, _Tiling] = {}  # many recipes give the same placement
        self._leads: list[_Lead] = []  # a heap
        self._lead_numbers = count()
        self._least_seconds = math.inf
        self._patience = context.effort.tiling_patience
        self._tries_at_last_gain = 0.0

    def search(self) -> list[_Tiling]:
        """The different tilings that were tried, the most promising first."""
        guesses = [self._axes.as_numbered(), self._axes.greedy()]
        if not self._axes.is_regular:  # it gets too few tries to reach this step by step
            guesses.append(self._axes.narrow_first(self._seating.largest_domain))
        for nesting in dict.fromkeys(guesses):
            tiling = self._try(_Recipe(nesting, Style()))
            if Prefer.FAST_GPUS in self._seating.preferences:  # too weighty to be left to chance
                self._try(_Recipe(nesting, Style(prefer=Prefer.FAST_GPUS)))
            if self._may_shelve:
                self._try(_Recipe(nesting, Style(is_shelved=True)))
            if tiling.promise.breaks_rules:
                kept_steps = self._axes.kept_together()
                if kept_steps:
                    self._try(_Recipe(kept_steps + nesting, Style()))
        while self._leads and self._has_tries_left():
            recipe = next(self._leads[0].changes, None)
            if recipe is None:
                heappop(self._leads)
            elif recipe not in self._tried:
                self._try(recipe)
        return sorted(self._by_checksum.values(), key=lambda tiling: tiling.promise)

    @property
    def _tries(self) -> float:
        return max(len(self._by_checksum), len(self._tried) / _REPEATS_PER_TRY)

    def _has_tries_left(self) -> bool:
        tries = self._tries
        share = self._context.effort.share(self._least_seconds, self._context.bound_seconds)
        is_patient = tries - self._tries_at_last_gain < self._patience
        return is_patient and tries < self._most_tries * share

    def _try(self, recipe: _Recipe) -> _Tiling:
        self._tried.add(recipe)
        device_of = self._placement(recipe)
        checksum = zlib.crc32(device_of.data)
        if checksum not in self._by_checksum:
            score = self._pricing.score(device_of)
            self._by_checksum[checksum] = _Tiling(recipe, score, self._promise(score))
        tiling = self._by_checksum[checksum]
        lead = _Lead(tiling.promise, next(self._lead_numbers), self._changes(recipe))
        heappush(self._leads, lead)
        if not tiling.promise.breaks_rules:
            if tiling.score.seconds * TIE < self._least_seconds:
                self._tries_at_last_gain = self._tries
            self._least_seconds = min(self._least_seconds, tiling.score.seconds)
        return tiling

    def _placement(self, recipe: _Recipe) -> Ints:
        if recipe.style.is_shelved:
            return self._shelved(recipe)
        tile_sizes = self._axes.tile_sizes(recipe.nesting)
        devices = self._seating.devices(tile_sizes, recipe.style)
        place_of_rank = self._axes.tiles(recipe.nesting).place_of_rank()
        if recipe.style.by_speed:
            tile = self._seating.domain_tile(tile_sizes, recipe.style)
            place_of_rank = self._busiest_tiles_first(place_of_rank, tile)
        if not self._problem.rules.has_pins:
            return devices.take(place_of_rank)
        place_of_rank = self._turned_to_first_pin(place_of_rank, devices, tile_sizes)
        return moved_to_pins(self._problem.rules.pins, self._problem.tree, devices[place_of_rank])

    def _shelved(self, recipe: _Recipe) -> Ints:
        """The blocks are the largest tiles that can all be seated whole."""
        nesting, style = recipe
        inner = capped(nesting, min(style.domain_tile, self._seating.largest_domain))
        outer = capped(nesting, self._seating.largest_leaf) + capped(nesting, WHOLE)
        row = np.argsort(self._axes.tiles(inner + outer).place_of_rank())
        stages = dict.fromkeys(self._axes.tiles(inner[:end]) for end in range(len(inner), 0, -1))
        if style.by_speed:
            block = self._axes.tiles(inner).tile_of_rank()[row]
            load_of_block = np.zeros(len(row))
            np.maximum.at(load_of_block, block, self._load[row])
            row = row[np.argsort(-load_of_block[block], kind="stable")]
        divisions = (tiles.tile_of_rank() for tiles in stages or [self._axes.tiles(())])
        return self._seating.shelves(style.prefer).seat(row, divisions)

    def _busiest_tiles_first(self, place_of_rank: Ints, tile: int) -> Ints:
        rank_at = np.argsort(place_of_rank)
        old_place_at = tiles_by(-self._load[rank_at], tile)
        new_place = np.argsort(old_place_at)
        return new_place[place_of_rank]

    def _turned_to_first_pin(self, place_of_rank: Ints, devices: Ints, sizes: list[int]) -> Ints:
        """The row, turned so that the first pinned rank meets its device, if that is in use."""
        pins = self._problem.rules.pins
        rank = int(np.argmax(pins >= 0))
        targets = np.flatnonzero(devices == pins[rank])
        if not len(targets):
            return place_of_rank
        return _turned(place_of_rank, sizes, int(place_of_rank[rank]), int(targets[0]))

    @cached_property
    def _load(self) -> Reals:
        """Each rank's bytes, rounded so that ranks of nearly the same load keep their order."""
        traffic = self._problem.traffic
        volume = traffic.volume[traffic.groups.owner]
        load = np.bincount(traffic.groups.members, volume, traffic.world_size)
        return np.round(np.log1p(load)).astype(float)

    def _promise(self, score: Score) -> _Promise:
        # Refinement evens the uplinks out, so their usual load counts as much as their worst.
        usual = score.phases.usual_uplink_time
        evened = np.maximum(score.phases.local_time, usual) + _UPLINK_TIE_BREAK * usual
        outlook = (score.seconds + score.seconds_with(evened)) / 2
        is_allowed = self._problem.rules.allow(self._problem.tree, score.device_of)
        return _Promise(breaks_rules=not is_allowed, outlook=outlook)

    def _changes(self, recipe: _Recipe) -> Iterator[_Recipe]:
        """The recipes near this one: first in other styles, then with other nestings."""
        tile_sizes = self._axes.tile_sizes(recipe.nesting)
        for style in self._other_styles(recipe.style, tile_sizes):
            yield _Recipe(recipe.nesting, style)
        # What changes the tiles of a leaf switch and below matters most.
        largest_inner = max(self._seating.largest_leaf, self._seating.largest_domain)
        inner_steps = len([size for size in tile_sizes if size <= largest_inner])
        for nesting in reorderings(recipe.nesting, inner_steps):
            yield _Recipe(nesting, recipe.style)

    def _other_styles(self, style: Style, tile_sizes: list[int]) -> Iterator[Style]:
        seating = self._seating
        in_domain = [size for size in tile_sizes if size <= seating.largest_domain]

        if self._may_shelve:
            yield Style(prefer=style.prefer, is_shelved=not style.is_shelved)
        if not style.is_shelved:
            yield style._replace(leaf_tile=1)
            for size in tile_sizes:
                if seating.largest_domain < size <= _MOST_LEAVES_PER_TILE * seating.largest_leaf:
                    yield style._replace(leaf_tile=size)
        for size in reversed(in_domain):
            yield style._replace(domain_tile=size)
        if seating.has_spares and not style.is_shelved:
            yield style._replace(spread=not style.spread)

        if seating.preferences:
            yield style._replace(prefer=Prefer.WHOLE_TILES)
        for prefer in seating.preferences:
            yield style._replace(prefer=prefer)
            if prefer is Prefer.FAST_PEERS:
                if len(in_domain) > 1:  # a fast link joins few GPUs: try the smallest tile above 1
                    yield style._replace(prefer=prefer, domain_tile=in_domain[1])
            elif self._load.min() < self._load.max():
                yield style._replace(prefer=prefer, by_speed=not style.by_speed)


def _turned(places: Ints, tile_sizes: list[int], source: int, target: int) -> Ints:
    """Places with `source` moved to `target`, by turning the tiles within each larger tile alike.

    A mesh looks the same from each of its ranks, so its groups stay as close as they were. Here the
    pairs stay pairs, as the first rank goes to place 3:

    >>> _turned(np.arange(6), [1, 2, 6], source=0, target=3).tolist()
    [3, 2, 5, 4, 1, 0]
    """
    for inner, outer in pairwise(sorted({*tile_sizes, len(places)})):
        if outer % inner == 0 and len(places) % outer == 0:
            # Which inner tile of its outer one each of the two is in
            source_tile, target_tile = source % outer // inner, target % outer // inner
            shift = (target_tile - source_tile) * inner
            outer_start = places - places % outer
            places = outer_start + (places + shift) % outer
    return places
