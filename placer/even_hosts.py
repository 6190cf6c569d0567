"""`--ranks-per-host`: a plan with equally many ranks on each host that it uses.

Kubernetes gives all the pods of a job the same number of GPUs, and one line of srun starts the same
number of tasks everywhere. Both choose a host's GPUs themselves, so the plan takes the first ones.
"""

from collections import Counter
from collections.abc import Callable

from placer.cluster import Cluster
from placer.cluster.assembly.selection import as_launched
from placer.core.errors import InputError
from placer.placement import Placement
from placer.program import Program


def place_evenly(
    program: Program, cluster: Cluster, per_host: int, place: Callable[[Cluster], Placement]
) -> Placement:
    """`place` plans the program on a cluster. It first has all the hosts that are large enough."""
    if per_host < 1 or program.world_size % per_host:
        raise InputError(
            f"--ranks-per-host {per_host} does not divide the program's {program.world_size} "
            "ranks; give a number that does"
        )
    needed = program.world_size // per_host
    large_enough = _hosts_with(cluster, per_host)
    if len(large_enough) < needed:
        raise InputError(
            f"--ranks-per-host {per_host} needs {needed} hosts with that many free devices, and "
            f"the cluster has {len(large_enough)}; {_what_would_do(program.world_size, cluster)}"
        )
    _check_pins(program, cluster, per_host)

    def place_on(hosts: list[str]) -> Placement:
        return place(as_launched(cluster, dict.fromkeys(hosts, per_host), keep_order=True))

    placement = place_on(large_enough)
    ranks_on = Counter(seat.host for seat in placement.ranks)
    if len(ranks_on) == needed:
        return placement
    # It left some hosts partly empty. On just enough hosts it cannot.
    pinned = {placement.ranks[rank].host for rank in program.pins()}
    fullest_first = sorted(ranks_on, key=lambda host: (host not in pinned, -ranks_on[host]))
    return place_on(fullest_first[:needed])


def _check_pins(program: Program, cluster: Cluster, per_host: int) -> None:
    """Refuse pins that only this option rules out. The planner would call their devices missing."""
    pinned_hosts = {host for host, _ in program.pins().values()}
    free_on = {
        host.name: cluster.free_devices(host)
        for host in cluster.usable_hosts()
        if host.name in pinned_hosts
    }
    if len(free_on) * per_host > program.world_size:
        raise InputError(
            f"--ranks-per-host {per_host} uses {program.world_size // per_host} of the hosts, and "
            f"ranks are pinned to {len(free_on)}; pin them to fewer"
        )
    for rank, (host, device) in program.pins().items():
        free = free_on.get(host, ())
        if device in free and (len(free) < per_host or device not in free[:per_host]):
            raise InputError(
                f"pin.{rank}: --ranks-per-host {per_host} takes the first {per_host} free devices "
                f"of hosts that have so many, which leaves out {host}:{device}; pin it elsewhere"
            )


def _what_would_do(ranks: int, cluster: Cluster) -> str:
    most = max((len(cluster.free_devices(host)) for host in cluster.usable_hosts()), default=0)
    numbers = [
        str(number)
        for number in range(most, 0, -1)
        if ranks % number == 0 and len(_hosts_with(cluster, number)) >= ranks // number
    ]
    if not numbers:
        return "no number would do, so free more devices"
    return f"it has enough for {' or '.join(numbers[:3])}"


def _hosts_with(cluster: Cluster, devices: int) -> list[str]:
    return [
        host.name
        for host in cluster.usable_hosts()
        if len(cluster.free_devices(host)) >= devices
        or not cluster.machine_of(host).gpus  # as many CPU workers as are needed
    ]
