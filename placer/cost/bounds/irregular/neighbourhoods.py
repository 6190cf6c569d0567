"""A bound on irregular sends, from the best company that the worst-off rank could have. Compiled.

Whatever a domain's ranks get from ranks elsewhere comes through their NICs. Take any rank, and the
set that grows from it by adding the senders to members that are in its domain. All other senders to
that set are outside the domain. So the phase takes at least as long as the best such set needs, on
each member's NIC and on all of them together. Branch and bound finds that set, for the busiest
ranks first. The same holds with senders and receivers exchanged.
"""

from typing import Any

import cython
import numpy as np

from placer.core.arrays import Groups

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]

OPEN = cython.declare(cython.int, 0)
INSIDE = cython.declare(cython.int, 1)
OUTSIDE = cython.declare(cython.int, 2)

# A search that finds nothing proves its limit. Limits rise by this, so the work can stop at any.
GROWTH = cython.declare(cython.double, 1.08)
DEEPEST = cython.declare(cython.int, 2000)


@cython.final
@cython.cclass
class Neighbourhoods:
    """`senders` lists those of each rank, the heaviest first, and `volume` has each entry's bytes.

    A domain has at most `capacity` ranks, a NIC the rate `nic`, and all its NICs `outward`.
    """

    senders: Ints
    starts: Ints
    volume: Reals
    capacity: cython.int
    nic: cython.double
    outward: cython.double
    # The set that is being grown
    state: Ints
    members: Ints
    member_count: cython.int
    # Scratch for `_least_seconds`
    pull: Reals  # what each open rank sends to members
    pulling: Ints
    strongest: Reals
    next_rank: cython.int  # the open rank that sends most, or -1
    # The search
    limit: cython.double  # only faster sets are of interest
    proven: cython.double
    work_left = cython.declare(cython.long, visibility="readonly")

    def __init__(
        self, senders: Groups, volume: Reals, capacity: int, nic: float, outward: float
    ) -> None:
        self.senders, self.starts, self.volume = senders.members, senders.starts, volume
        self.capacity, self.nic, self.outward = capacity, nic, outward
        self.state, self.members, self.pulling = np.zeros((3, len(senders)), np.int32)
        self.pull, self.strongest = np.zeros(len(senders)), np.zeros(capacity + 1)

    def least_seconds(self, ranks: Ints, known: cython.double, work: cython.long) -> float:
        """The most that the given ranks prove, in turn, or `known` if that is more."""
        self.proven, self.work_left = known, work
        for number in range(len(ranks)):
            rank = ranks[number]
            self.state[rank], self.members[0], self.member_count = INSIDE, rank, 1
            while True:
                self.limit = limit = self.proven * GROWTH if self.proven else np.inf
                self._search(0)
                if self.work_left < 0:
                    return float(self.proven)
                self.proven = max(self.proven, self.limit)
                if self.limit < limit:
                    break
            self.state[rank] = OPEN
        return float(self.proven)

    @cython.cfunc
    @cython.exceptval(check=False)
    def _search(self, depth: cython.int) -> Void:
        """Lower `limit` to the time of the best set, or until it is no more than is proven."""
        if depth > DEEPEST:
            self.work_left = -1
        if self.limit <= self.proven or self.work_left < 0:
            return
        seconds = self._least_seconds()
        rank: cython.int = self.next_rank
        if seconds >= self.limit:
            return
        if rank < 0 or self.member_count == self.capacity:
            self.limit = seconds
            return
        self.state[rank], self.members[self.member_count] = INSIDE, rank
        self.member_count += 1
        self._search(depth + 1)
        self.member_count -= 1
        self.state[rank] = OUTSIDE
        self._search(depth + 1)
        self.state[rank] = OPEN

    @cython.cfunc
    @cython.exceptval(check=False)
    def _least_seconds(self) -> cython.double:
        """Of any set that can still come of this one. The free seats go to the heaviest senders."""
        seats: cython.int = self.capacity - self.member_count
        total: cython.double = 0
        busiest: cython.double = 0
        pulling_count: cython.int = 0
        for number in range(self.member_count):
            member = self.members[number]
            own: cython.double = 0
            seats_left: cython.int = seats
            for entry in range(self.starts[member], self.starts[member + 1]):
                sender, volume = self.senders[entry], self.volume[entry]
                if self.state[sender] == OUTSIDE:
                    own += volume
                    total += volume
                elif self.state[sender] == OPEN:
                    if not self.pull[sender]:
                        self.pulling[pulling_count] = sender
                        pulling_count += 1
                    self.pull[sender] += volume
                    seats_left -= 1
                    if seats_left < 0:
                        own += volume
            busiest = max(busiest, own)
            self.work_left -= 1 + self.starts[member + 1] - self.starts[member]
        total += self._pull_of_unseated(pulling_count, seats)
        seconds: cython.double = max(busiest / self.nic, total / self.outward)
        return seconds

    @cython.cfunc
    @cython.exceptval(check=False)
    def _pull_of_unseated(self, pulling_count: cython.int, seats: cython.int) -> cython.double:
        """It also clears `pull`, and sets `next_rank`."""
        unseated: cython.double = 0
        most: cython.double = 0
        self.next_rank = -1
        for seat in range(seats):
            self.strongest[seat] = 0
        for number in range(pulling_count):
            sender = self.pulling[number]
            pull: cython.double = self.pull[sender]
            self.pull[sender] = 0
            if pull > most:
                most, self.next_rank = pull, sender
            # Insert it among the strongest, which are in falling order. The last drops out.
            place: cython.int = seats
            while place and self.strongest[place - 1] < pull:
                self.strongest[place] = self.strongest[place - 1]
                place -= 1
            self.strongest[place] = pull
            unseated += self.strongest[seats]
            self.work_left -= 1 + seats - place
        return unseated
