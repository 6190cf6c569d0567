"""Which NIC a flow takes, where a domain's NICs hang from different switches. Compiled.

Collectives say what goes from one domain to another. This turns that into flows from NIC to NIC,
as NCCL would:

- A ring or a tree has a channel through each of a part's NICs, and the channels of two parts meet
  in order. Parts on the same rails stay on them. Others cross:

      host a   0  1  2  3        host a   0  1
               |  |  |  |                  \\  \\
      host b   0  1  2  3        host b      2  3

- A send, and each pair of an all-to-all, leaves by the NIC on its *receiver's* rail, if that is the
  NIC of a member on the sender's host that NVLink reaches. NCCL calls this PXN. Otherwise it leaves
  by the sender's own NIC, and crosses to the receiver's rail above the leaves.
"""

from typing import Any

import cython
import numpy as np
from cython.cimports.placer.network.flow_table import FlowTable, append

from placer.network.flows import Leg
from placer.network.network import Network

Void: Any = cython.typedef(cython.void)
Ints: Any = cython.typedef(cython.int[::1])  # type: ignore[misc]
Reals: Any = cython.typedef(cython.double[::1])  # type: ignore[misc]
Masks: Any = cython.typedef(cython.ulonglong[::1])  # type: ignore[misc]

PAIR = cython.declare(cython.int, Leg.PAIR)
SWITCHES = cython.declare(cython.int, Leg.SWITCHES)
SWITCHES_BOTH_WAYS = cython.declare(cython.int, Leg.SWITCHES_BOTH_WAYS)
EXCHANGE_PART = cython.declare(cython.int, Leg.EXCHANGE_PART)
EXCHANGE_SENDERS = cython.declare(cython.int, Leg.EXCHANGE_SENDERS)
EXCHANGE_RECEIVERS = cython.declare(cython.int, Leg.EXCHANGE_RECEIVERS)
EXCHANGE = cython.declare(cython.int, Leg.EXCHANGE)
MEMBER = cython.declare(cython.int, Leg.MEMBER)
OUT_OF_NIC = cython.declare(cython.int, Leg.OUT_OF_NIC)

NONE = cython.declare(cython.int, -1)


@cython.final
@cython.cclass
class NicChooser:
    """Copies the flows of `given` into `flows`, each on its NICs."""

    given: FlowTable
    flows: FlowTable
    group: cython.long  # of the given flow at hand
    # The devices
    host: Ints
    index: Ints
    domain: Ints
    nic: Ints
    rail: Ints
    attachment: Ints
    nvlink_peers: Masks  # a bit for each GPU of its host
    # The members of one group. Each domain has a linked list of them, in the order of their NICs.
    group_of_members: cython.long
    domains: Ints
    domain_count: cython.int
    first_in: Ints  # for each domain
    nics_in: Ints
    next_member: Ints  # for each device
    listed_in: Ints  # for each device, the last listing that had it, since it may come twice
    listing: cython.int
    # For an all-to-all
    members_on_rail: Ints
    relay_on: Ints  # for each host, its member on the present rail
    is_split: Ints  # for each domain, whether its flows on that rail have several attachments
    more_sent: Ints  # for each device, how many more flows leave its NIC than are its own

    def __init__(self, network: Network, given: FlowTable, flows: FlowTable) -> None:
        devices = network.devices
        self.host, self.index, self.domain = devices.host, devices.index, devices.domain
        self.nic, self.rail, self.attachment = devices.nic, devices.rail, devices.attachment
        self.nvlink_peers = network.nvlink_peers
        self.given, self.flows = given, flows

        domains = devices.domain.max() + 1
        self.group_of_members = NONE
        self.domains, self.nics_in, self.is_split = np.zeros((3, domains), np.int32)
        self.first_in = np.full(domains, NONE, np.int32)
        self.next_member, self.listed_in, self.more_sent = np.zeros((3, len(network)), np.int32)
        self.members_on_rail = np.zeros(devices.rail.max() + 1, np.int32)
        self.relay_on = np.full(devices.host.max() + 1, NONE, np.int32)

    def choose(self) -> None:
        self.flows.count = 0
        for number in range(self.given.count):
            flow = self.given.rows[number]
            leg, source, target, amount = flow.leg, flow.source, flow.target, flow.amount
            self.group = flow.group
            if leg == MEMBER:
                if target == 0:
                    self._forget_members()
                self._add_member(source)
            elif leg == SWITCHES or leg == SWITCHES_BOTH_WAYS:  # noqa: SIM109 (it compiles better)
                self._add_channels(leg, self.domain[source], self.domain[target], amount)
            elif leg == PAIR:
                self._add_send(source, target, amount)
            elif leg == EXCHANGE:
                self._add_exchange(amount)
            elif leg != EXCHANGE_PART:
                append(self.flows, leg, source, target, self.group, amount)

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _forget_members(self) -> Void:
        for part in range(self.domain_count):
            self.first_in[self.domains[part]] = NONE
            self.nics_in[self.domains[part]] = 0
        self.domain_count = 0
        self.listing += 1
        self.group_of_members = self.group

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _add_member(self, device: cython.int) -> Void:
        """The lists run from the last NIC to the first, since members mostly come in order."""
        domain = self.domain[device]
        before: cython.int = NONE
        after: cython.int = self.first_in[domain]
        if after == NONE:
            self.domains[self.domain_count] = domain
            self.domain_count += 1
        elif self.listed_in[device] == self.listing:
            return
        self.listed_in[device] = self.listing
        while after != NONE and self.nic[after] > self.nic[device]:
            before, after = after, self.next_member[after]
        if after == NONE or self.nic[after] != self.nic[device]:
            self.nics_in[domain] += 1
        self.next_member[device] = after
        if before == NONE:
            self.first_in[domain] = device
        else:
            self.next_member[before] = device

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_channels(
        self, leg: cython.int, one: cython.int, other: cython.int, amount: cython.double
    ) -> cython.int:
        """From the m NICs in one domain to the n in another, in m x n equal pieces, in order."""
        source, target = self.first_in[one], self.first_in[other]
        from_each, to_each = self.nics_in[other], self.nics_in[one]
        piece = amount / (from_each * to_each)
        left_at_source, left_at_target = from_each, to_each
        while source != NONE:
            pieces = min(left_at_source, left_at_target)
            append(self.flows, leg, source, target, self.group, piece * pieces)
            left_at_source -= pieces
            left_at_target -= pieces
            if not left_at_source:
                source, left_at_source = self._member_at_next_nic(source), from_each
            if not left_at_target:
                target, left_at_target = self._member_at_next_nic(target), to_each
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _member_at_next_nic(self, device: cython.int) -> cython.int:
        member: cython.int = self.next_member[device]
        while member != NONE and self.nic[member] == self.nic[device]:
            member = self.next_member[member]
        return member

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=False)
    def _add_send(
        self, source: cython.int, target: cython.int, amount: cython.double
    ) -> cython.int:
        """The members, if any came, are those on the sender's host."""
        leaves = self.domain[source] != self.domain[target]
        if leaves and self.group_of_members == self.group:
            relay: cython.int = self.first_in[self.domain[source]]
            while relay != NONE and not self._can_relay(source, relay, self.rail[target]):
                relay = self.next_member[relay]
            if relay != NONE:
                append(self.flows, PAIR, source, relay, self.group, amount)
                source = relay
        append(self.flows, PAIR, source, target, self.group, amount)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _can_relay(self, sender: cython.int, relay: cython.int, rail: cython.int) -> cython.bint:
        """`relay` is on the sender's host."""
        if self.rail[sender] == rail or self.rail[relay] != rail or not self.nvlink_peers[sender]:
            return False
        return bool(self.nvlink_peers[sender] >> self.index[relay] & 1)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _add_exchange(self, amount: cython.double) -> cython.int:
        """An exchange for each rail, from all members to those on it.

        What a domain sends to itself stays inside it, so that is taken off again.
        """
        for part in range(self.domain_count):
            member: cython.int = self.first_in[self.domains[part]]
            while member != NONE:
                self.members_on_rail[self.rail[member]] += 1
                member = self.next_member[member]
        for rail in range(len(self.members_on_rail)):
            if not self.members_on_rail[rail]:
                continue
            for part in range(self.domain_count):
                self._join_exchange(self.domains[part], rail, True)
            append(self.flows, EXCHANGE, 0, 0, self.group, amount)
            for part in range(self.domain_count):
                if self.is_split[self.domains[part]]:
                    self._join_exchange(self.domains[part], rail, False)
                    append(self.flows, EXCHANGE, 0, 0, self.group, -amount)
            self.members_on_rail[rail] = 0
        for part in range(self.domain_count):
            member = self.first_in[self.domains[part]]
            while member != NONE:
                if self.more_sent[member]:
                    append(
                        self.flows,
                        OUT_OF_NIC,
                        member,
                        0,
                        self.group,
                        amount * self.more_sent[member],
                    )
                    self.more_sent[member] = 0
                member = self.next_member[member]
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def _join_exchange(
        self, domain: cython.int, rail: cython.int, is_first_time: cython.bint
    ) -> cython.int:
        """Write a domain's receivers on a rail, and its senders, each at the NIC that it takes."""
        receivers: cython.int = 0
        last: cython.int = NONE  # the device of the last flow that was written
        is_split: cython.bint = False
        member: cython.int = self.first_in[domain]
        while member != NONE:
            if self.rail[member] == rail:
                self.relay_on[self.host[member]] = member
                append(self.flows, EXCHANGE_RECEIVERS, member, 1, self.group, 0)
                is_split |= last != NONE and self.attachment[last] != self.attachment[member]
                last = member
                receivers += 1
            member = self.next_member[member]

        senders: cython.int = 0  # that follow each other at the attachment of `last`
        member = self.first_in[domain]
        while member != NONE:
            sender: cython.int = self._sender_for(member, rail)
            if is_first_time and sender != member:
                self.more_sent[sender] += self.members_on_rail[rail] - receivers
                self.more_sent[member] -= self.members_on_rail[rail] - receivers
            if last != NONE and self.attachment[last] != self.attachment[sender]:
                is_split = True
                if senders:
                    append(self.flows, EXCHANGE_SENDERS, last, senders, self.group, 0)
                senders = 0
            last = sender
            senders += 1
            member = self.next_member[member]
        self.is_split[domain] = is_split and receivers > 0

        member = self.first_in[domain]
        while member != NONE:
            self.relay_on[self.host[member]] = NONE
            member = self.next_member[member]
        append(self.flows, EXCHANGE_SENDERS, last, senders, self.group, 0)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def _sender_for(self, member: cython.int, rail: cython.int) -> cython.int:
        relay: cython.int = self.relay_on[self.host[member]]
        return relay if relay != NONE and self._can_relay(member, relay, rail) else member
