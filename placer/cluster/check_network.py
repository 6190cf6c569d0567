"""The rules that a cluster's switches, trunks and cables must keep."""

from collections.abc import Iterable
from graphlib import CycleError

from placer.cluster.cluster import Cluster
from placer.cluster.name_lists import check_trunk_count
from placer.cluster.parts import Host
from placer.core.errors import InputError, check_limit, choose_from, located

MOST_LEVELS = 32  # of switches


def check_switches(cluster: Cluster) -> None:
    """Every host must have its machine."""
    trunks = sum(len(switch.parents) + len(switch.peers) for switch in cluster.switches)
    check_trunk_count(trunks + sum(len(host.cables) for host in cluster.hosts))
    known = dict.fromkeys(switch.name for switch in cluster.switches)

    def check_known(names: Iterable[str]) -> None:
        for name in names:
            if name not in known:
                raise InputError(f"{name!r} is not in `switches`; {choose_from(name, known)}")

    checked_parents = set()  # most switches share theirs with others
    for switch in cluster.switches:
        with located(f"switch {switch.name!r}"):
            if (switch.parent, id(switch.parents)) not in checked_parents:
                checked_parents.add((switch.parent, id(switch.parents)))
                check_known(switch.parent_names())
            peers = [trunk.switch for trunk in switch.peers]
            check_known(peers)
            if switch.name in peers:
                raise InputError("peers: it lists itself; list only other switches")
            if switch.parents and (switch.parent or switch.uplink):
                raise InputError("`parents` has the rates; leave out `parent` and `uplink`")
    # One host stands for all that are attached alike, which keeps large clusters quick.
    one_of_each_kind = {(h.machine, h.switch, id(h.cables)): h for h in reversed(cluster.hosts)}
    for host in reversed(one_of_each_kind.values()):
        with located(f"host {host.name!r}"):
            check_known([] if host.switch is None else [host.switch])
            check_known(cable.switch for cable in host.cables)
            _check_nics_of_cables(cluster, host)
    _check_levels(cluster)


def _check_nics_of_cables(cluster: Cluster, host: Host) -> None:
    if not host.cables:
        return
    nics = [nic.name for nic in cluster.machine_of(host).nics]
    if not nics:
        raise InputError(f"cables: machine {host.machine!r} has no `nics`; list them")
    named = [cable.nic for cable in host.cables if cable.nic]
    if not named and len(host.cables) != len(nics):
        raise InputError(
            f"cables: {len(host.cables)} listed for {len(nics)} NICs; list one for each, or give "
            "each cable its `nic`"
        )
    if named and len(named) < len(host.cables):
        raise InputError("cables: some name their `nic` and some do not; name all, or none")
    for name in named:
        if name not in nics:
            raise InputError(f"cables: the machine has no NIC {name!r}; {choose_from(name, nics)}")


def _check_levels(cluster: Cluster) -> None:
    try:
        top_down = cluster.switches_top_down()
    except CycleError as error:
        cycle = [name for name in error.args[1][:-1] if isinstance(name, str)]
        raise InputError(
            f"switches: the parents form a cycle, {' > '.join([*cycle, cycle[0]]):.200}; "
            "remove the parent of the top switch"
        ) from None
    levels: dict[str, int] = {}
    level_below: dict[tuple[str | None, int], int] = {}
    for switch in top_down:
        parents = switch.parent, id(switch.parents)
        if parents not in level_below:
            above = [levels[name] for name in switch.parent_names()]
            level_below[parents] = 1 + max(above, default=0)
        levels[switch.name] = level_below[parents]
    deepest = max(levels.values(), default=0)
    check_limit(deepest, MOST_LEVELS, "levels of switches", "check their parents")
