"""The cheapest choice of a rung on each ladder that no test refutes.

Whatever refutes a choice refutes every choice below it too. So the cheapest open choice is tested,
and if it is refuted, it is first raised as far as it stays so. Any choice that is left is then
higher than that on some ladder, which gives one new open choice for each:

    pp ↑ ░░░░░░░│
       │ ░░░░░░░│               ░ refuted by one test of the corner x
       ○────────x
       │ ░░░░░░░│               ○ open, in place of ●
       ●────────○───> dp

The cheapest open choice is a true bound at every moment, so the work can stop when it is spent.
"""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import le

_MOST_CHOICES = 1500
# The steps that are tried for raising all ladders at once, as shares of the choice's time
_STEPS = [2.0**-power for power in range(12, -3, -1)]

Choice = tuple[int, ...]
Test = Callable[[Sequence[int]], bool]  # False refutes a choice


def cheapest_unrefuted(
    ladders: list[list[float]],
    price: Callable[[Choice], float],
    tests: list[Test],
    is_spent: Callable[[], bool],
) -> float:
    """`ladders` have the seconds of their rungs. The cheaper `tests` come first."""
    lowest = (0,) * len(ladders)
    open_choices, seen = [(price(lowest), lowest)], {lowest}
    corners: list[Choice] = []
    while True:
        seconds, choice = heapq.heappop(open_choices)
        if is_spent() or len(seen) > _MOST_CHOICES:
            return seconds
        corner = next((each for each in reversed(corners) if all(map(le, choice, each))), None)
        if corner is None:
            refuter = next((test for test in tests if not test(choice)), None)
            if refuter is None:
                return seconds
            corner = _raised(choice, ladders, refuter)
            corners.append(corner)
        for position, rung in enumerate(corner):
            higher = (*choice[:position], rung + 1, *choice[position + 1 :])
            if rung + 1 < len(ladders[position]) and higher not in seen:
                seen.add(higher)
                heapq.heappush(open_choices, (price(higher), higher))


def lowest_alone(ladders: list[list[float]], position: int, test: Test) -> int:
    """The lowest rung of one ladder that is not refuted, however high the others stand."""
    choice = [len(ladder) - 1 for ladder in ladders]
    choice[position] = -1
    _raise_one(choice, position, len(ladders[position]) - 2, test)
    return choice[position] + 1


def _raised(choice: Choice, ladders: list[list[float]], test: Test) -> Choice:
    """A refuted choice that is as high as can be: first by like seconds on all, then one by one."""
    seconds = [ladder[rung] for ladder, rung in zip(ladders, choice, strict=True)]
    total = sum(seconds)

    def stepped(share: float) -> list[int]:
        pairs = zip(ladders, seconds, strict=True)
        return [bisect_right(ladder, own + share * total) - 1 for ladder, own in pairs]

    refuted_steps = bisect_right(_STEPS, False, key=lambda share: test(stepped(share)))
    corner = stepped(_STEPS[refuted_steps - 1]) if refuted_steps else list(choice)
    for position in sorted(range(len(ladders)), key=lambda each: ladders[each][-1]):
        _raise_one(corner, position, len(ladders[position]) - 1, test)
    return tuple(corner)


def _raise_one(choice: list[int], position: int, top: int, test: Test) -> None:
    """Raise one rung, up to `top`, while the choice is refuted. Mostly it is all or nothing."""
    refuted, allowed = choice[position], top + 1
    guesses = [refuted + 1, top]
    while allowed - refuted > 1:
        choice[position] = guesses.pop() if guesses else (refuted + allowed) // 2
        if test(choice):
            allowed = choice[position]
        else:
            refuted = choice[position]
    choice[position] = refuted
