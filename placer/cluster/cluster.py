"""The Cluster type, which every source ends in."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from graphlib import TopologicalSorter

import msgspec
from msgspec.structs import replace

from placer.cluster.assumptions import Assumption, Topic
from placer.cluster.parts import Cable, Host, Machine, Measurement, Nic, Switch

DEFAULT_OVERSUBSCRIPTION = 2.0


class Cluster(msgspec.Struct, frozen=True, kw_only=True):
    """Hosts in their default order, their machines, and the switches above them.

    Sources build one with keywords. `Cluster.load` checks it and fills in what it leaves out, and
    `assumptions` says what was filled in.
    """

    machines: dict[str, Machine]
    hosts: tuple[Host, ...]
    switches: tuple[Switch, ...] = ()
    oversubscription: float | None = None  # where a user gave it
    routing: str | None = None  # one of ROUTINGS; None is adaptive
    partition: str | None = None  # Slurm's, in which the free hosts were found
    measured: tuple[Measurement, ...] = ()
    # Errors call it by its key in the file.
    assumptions: tuple[Assumption, ...] = msgspec.field(default=(), name="assumed")

    @property
    def assumed(self) -> tuple[str, ...]:
        """The assumptions as short sentences."""
        return tuple(map(str, self.assumptions))

    def machine_of(self, host: Host) -> Machine:
        return self.machines[host.machine or ""]

    def free_devices(self, host: Host) -> Sequence[int]:
        """A host's usable devices, in their default order."""
        return range(self.machine_of(host).gpus) if host.free is None else host.free

    def usable_hosts(self) -> list[Host]:
        """The hosts that have free devices."""
        return [host for host in self.hosts if host.is_usable()]

    def without_hosts(self, names: Collection[str]) -> Cluster:
        """This cluster with nothing free on the named hosts, which still count toward uplinks."""
        hosts = (replace(host, free=()) if host.name in names else host for host in self.hosts)
        return replace(self, hosts=tuple(hosts))

    def assuming(self, *more: Assumption) -> Cluster:
        """This cluster with more assumptions on its list, each of them once."""
        return replace(self, assumptions=tuple(dict.fromkeys(self.assumptions + more)))

    def settling(self, topics: Collection[Topic], machines: Collection[str] = ()) -> Cluster:
        """This cluster without the assumptions that a measurement of these topics replaces.

        One that names a machine goes only if that is among `machines`, and one that leaves other
        topics in doubt stays.
        """
        kept = tuple(
            each
            for each in self.assumptions
            if not each.kind.topics
            or not set(each.kind.topics) <= set(topics)
            or each.machine not in (None, *machines)
        )
        return replace(self, assumptions=kept)

    def assumptions_about(self, topic: Topic, machine: str | None = None) -> list[Assumption]:
        """What was assumed on a topic: anywhere, or what may concern the machine of that name."""
        return [each for each in self.assumptions if each.is_about(topic, machine)]

    @property
    def is_fabric(self) -> bool:
        """Whether its network is more than a tree in which each host hangs from one switch."""
        has_trunks = any(switch.parents or switch.peers for switch in self.switches)
        return has_trunks or any(host.cables for host in self.hosts)

    def cabled_nics(self, host: Host) -> list[tuple[Nic, Cable]]:
        """Each of a host's `cables` with its NIC. A NIC may have several, or none."""
        nics = self.machine_of(host).nics
        if not any(cable.nic for cable in host.cables):
            return list(zip(nics, host.cables, strict=False))
        named = {nic.name: nic for nic in nics}
        return [(named[cable.nic or ""], cable) for cable in host.cables]

    def switches_top_down(self) -> list[Switch]:
        """The switches, each after its parents."""
        named = {switch.name: switch for switch in self.switches}
        # Most switches share their tuple of trunks with others, so each tuple is one step between.
        above: dict[str | int, list[str | int]] = {}
        for name, switch in named.items():
            above[name] = [switch.parent] if switch.parent else []
            if switch.parents:
                above[name].append(id(switch.parents))
                if id(switch.parents) not in above:
                    above[id(switch.parents)] = [trunk.switch for trunk in switch.parents]
        order = TopologicalSorter(above).static_order()
        return [named[name] for name in order if isinstance(name, str)]

    @property
    def uplink_ratio(self) -> float:
        """The NIC bandwidth below a switch over its uplink's, where that is not known."""
        return self.oversubscription or DEFAULT_OVERSUBSCRIPTION

    def uplinks(self) -> dict[str, float]:
        """Bytes per second from each switch to its one `parent`, or to the non-blocking top.

        The top joins the roots and the hosts that have no switch, so a lone root has no uplink.
        An unknown uplink is the NIC bandwidth of all hosts below it over `oversubscription`. With
        no NIC below it nothing can load it, and it is infinite. A switch that trunks lead to or
        from is no such root, unless it has an `uplink`.
        """
        on_trunks = self._switches_on_trunks()
        roots = [switch for switch in self.switches if not switch.parent and not switch.parents]
        top_is_used = len(roots) > 1 or any(not (host.switch or host.cables) for host in self.hosts)
        with_uplink = [
            switch
            for switch in self.switches
            if switch.parent or (top_is_used and (switch.uplink or switch.name not in on_trunks))
        ]
        are_known = all(switch.uplink for switch in with_uplink)
        below = Counter() if are_known else self._nic_rate_below()
        return {
            switch.name: float(switch.uplink or below[switch.name] / self.uplink_ratio or math.inf)
            for switch in with_uplink
        }

    def assumed_uplinks(self) -> list[str]:
        """The switches whose uplink comes from `oversubscription`."""
        unknown = {switch.name for switch in self.switches if switch.uplink is None}
        return [
            name for name, rate in self.uplinks().items() if name in unknown and rate < math.inf
        ]

    def _switches_on_trunks(self) -> set[str]:
        with_trunks = [switch for switch in self.switches if switch.parents or switch.peers]
        # Most switches share their tuple of trunks with others, and each is looked at once.
        lists = {
            id(each): each for switch in with_trunks for each in (switch.parents, switch.peers)
        }
        far_ends = {trunk.switch for trunks in lists.values() for trunk in trunks}
        return far_ends | {switch.name for switch in with_trunks}

    def _nic_rate_below(self) -> Counter[str | None]:
        """For each switch, the summed bytes per second of all NICs below it."""
        host_rate = {
            name: round(sum(nic.bandwidth for nic in machine.nics))
            for name, machine in self.machines.items()
        }
        below: Counter[str | None] = Counter()
        cabled_alike: dict[object, list[Host]] = defaultdict(list)
        for host in self.hosts:
            if host.cables:
                cabled_alike[host.machine, id(host.cables)].append(host)
            else:
                below[host.switch] += host_rate[host.machine or ""]
        for hosts in cabled_alike.values():
            for nic, cable in self.cabled_nics(hosts[0]):
                below[cable.switch] += round(nic.bandwidth) * len(hosts)
        for switch in reversed(self.switches_top_down()):
            parents = switch.parent_names()
            for parent in parents:
                below[parent] += below[switch.name] // len(parents)
        return below
