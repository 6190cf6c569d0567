"""Whether pieces that may not be divided go into bins of one size. Compiled."""

from typing import Any

import cython
import numpy as np

Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]

MOST_STEPS = cython.declare(cython.int, 4000)


@cython.final
@cython.cclass
class Packer:
    """Remembers its answers. `work` counts the bins that it has tried."""

    work = cython.declare(cython.long, visibility="readonly")
    known: Any
    pieces: Ints
    space: Ints  # left in each bin
    steps_left: cython.int

    def __init__(self) -> None:
        self.known = {}

    def may_fit(self, pieces: list[int], bins: int, size: int, overflow: int) -> bool:
        """False only if no packing overfills the bins by `overflow` or less, all together.

        Where the search is too long, the pieces get the benefit of the doubt.
        """
        pieces = sorted(pieces, reverse=True)
        question = (*pieces, bins, size, overflow)
        if question not in self.known:
            self.pieces = np.array(pieces, np.int32)
            self.space = np.full(bins, size, np.int32)
            self.steps_left = MOST_STEPS
            self.known[question] = self._place(0, overflow)
        return bool(self.known[question])

    @cython.cfunc
    @cython.exceptval(check=False)
    def _place(self, number: cython.int, overflow: cython.int) -> cython.bint:
        self.steps_left -= 1
        if number == len(self.pieces) or self.steps_left < 0:
            return True
        self.work += len(self.space)
        piece: cython.int = self.pieces[number]
        for chosen in range(len(self.space)):
            space: cython.int = self.space[chosen]
            excess: cython.int = max(piece - space, 0)
            if excess > overflow or self._has_earlier_twin(chosen):
                continue
            self.space[chosen] = space - piece + excess
            fits = self._place(number + 1, overflow - excess)
            self.space[chosen] = space
            if fits:
                return True
        return False

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _has_earlier_twin(self, chosen: cython.int) -> cython.bint:
        earlier: cython.int = 0
        while self.space[earlier] != self.space[chosen]:
            earlier += 1
        return earlier < chosen
