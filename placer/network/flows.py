"""What goes into the router, and what comes out: tables that compiled code fills and reads.

A flow is a number of bytes on one leg. Most are plain pairs. The other legs let a collective say in
one row what would take many pairs:

    source ──PORT── its domain          a ring's or an all-to-all's part inside a domain
    source ──NIC─── (the switches)      a member's share of what leaves and enters its domain
    its NIC ─SWITCHES─> target's NIC    a hop from one domain to another
"""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from placer.core.arrays import Ints, Reals

# The struct `Flow` of flow_table.pxd. `group` says whose flow it is.
FLOW = np.dtype(
    [(name, np.int32) for name in ("leg", "source", "target", "group")] + [("amount", float)]
)
Flows: TypeAlias = "np.recarray[Any, np.dtype[np.record]]"


class Leg(IntEnum):
    """The stretch of the network that a flow's bytes cover."""

    PAIR = 0  # all the way from the source to the target
    PORT = 1  # each way between the source and the others of its domain, if it is not routed
    NIC = 2  # each way between the source and the switches
    SWITCHES = 3  # from the source's NIC to the target's
    SWITCHES_BOTH_WAYS = 4  # and as many bytes back
    EXCHANGE_PART = 5  # `target` members in the source's domain join the next EXCHANGE
    EXCHANGE = 6  # between every two of those members, on the switches only
    HOST_CABLE = 7  # each way on cable `target` of the source's wiring, for routes added up ahead
    OFF_NETWORK = 8  # no bytes but a group's own figure, such as its latency, for cell `target`
    # The rest concern rails. A group's members come before its other flows.
    MEMBER = 9  # no bytes: the source is member number `target`, and its NIC may carry some
    OUT_OF_NIC = 10  # from the source to the switches
    EXCHANGE_SENDERS = 11  # as EXCHANGE_PART, at the source's NIC, but they only send
    EXCHANGE_RECEIVERS = 12  # or only receive


# The legs that reach no switch
ON_HOSTS = (Leg.PORT, Leg.NIC, Leg.HOST_CABLE, Leg.OFF_NETWORK)


def separate_legs(is_railed: bool) -> list[Leg]:
    """The legs on which a flow takes the same links whatever flows come before or after it."""
    if is_railed:  # the group's members decide on the NICs
        return list(ON_HOSTS)
    return [*ON_HOSTS, Leg.PAIR, Leg.SWITCHES, Leg.SWITCHES_BOTH_WAYS]


class Cells(NamedTuple):
    """Sums that the router adds to, with a list of those that it has touched.

    Whoever reads the touched cells sets them back to zero, so the work grows with the flows and not
    with the network.
    """

    amount: Reals
    is_touched: Ints
    touched: Ints
    touched_count: Ints  # one number, in an array so that several compiled classes share it

    @classmethod
    def blank(cls, count: int) -> Cells:
        # The router writes one entry past the touched ones before it knows that a cell is new.
        is_touched, touched = np.zeros((2, count + 1), np.int32)
        return cls(np.zeros(count), is_touched, touched, np.zeros(1, np.int32))

    def clear(self) -> None:
        touched = self.touched[: self.touched_count[0]]
        self.amount[touched] = self.is_touched[touched] = self.touched_count[0] = 0
