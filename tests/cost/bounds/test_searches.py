"""The two searches that the competition rests on, against brute force."""

import itertools
import math
import random
from operator import le

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from placer.cost.bounds.competition.frontier import cheapest_unrefuted, lowest_alone
from placer.cost.bounds.competition.packing import Packer


@given(st.integers(0, 10**9))
def test_the_frontier_finds_the_cheapest_allowed_choice_and_never_passes_it(seed):
    rng = random.Random(seed)
    ladders = [sorted(rng.sample(range(1, 99), rng.randint(1, 9))) for _ in range(3)]
    allowed = [[rng.randrange(len(ladder)) for ladder in ladders] for _ in range(4)]

    def price(choice):
        return sum(ladder[rung] for ladder, rung in zip(ladders, choice, strict=True))

    def is_allowed(choice):
        return any(all(map(le, each, choice)) for each in allowed)

    least = min(map(price, allowed))
    assert cheapest_unrefuted(ladders, price, [is_allowed], lambda: False) == least
    assert cheapest_unrefuted(ladders, price, [is_allowed], lambda: rng.random() < 0.3) <= least
    assert lowest_alone(ladders, 1, is_allowed) == min(each[1] for each in allowed)


@given(st.lists(st.integers(1, 7), min_size=1, max_size=6), st.integers(1, 3), st.integers(0, 3))
def test_pieces_fit_if_some_packing_overflows_little_enough(pieces, bins, overflow):
    size = max(math.ceil(sum(pieces) / bins), *pieces)
    packings = itertools.product(range(bins), repeat=len(pieces))
    least = min(np.maximum(np.bincount(each, pieces) - size, 0).sum() for each in packings)
    assert Packer().may_fit(pieces, bins, size, overflow) == (least <= overflow)
